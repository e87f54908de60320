"""Sends coding agents' commands through Deedbox: their hook protocols, and installing the hooks."""
