"""Profiles, trust and rule files, resolved to one effective policy."""
