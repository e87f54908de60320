"""Sessions, launches and approvals."""
