"""The deedbox command: a module with a `main` for each subcommand, which `deedbox.entry` lists.

Trusts: the daemon. Commands, paths and hosts in its answers are hostile text.
Guarantees: what Deedbox itself prints has its control characters escaped (`api.text.printable`).
"""
