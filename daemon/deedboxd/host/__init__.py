"""Looks at the host for the layers above: its disk, git, /proc, cgroups, systemd and kernel.

Trusts: the kernel and the system's own programs. It does not trust a project's files or git settings.
Guarantees: it reports facts and decides nothing. That is left to `policy`.
"""
