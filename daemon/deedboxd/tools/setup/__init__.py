"""Writes a project's first profile, and imports those of other sandboxes."""
