"""The log of deeds, and reports on it."""
