"""Writes a project's first profile, and imports those of other sandboxes.

Trusts: the user's own settings for package registries.
Guarantees: it overwrites no profile, and calls no host but those registries and the user's proxy.
"""
