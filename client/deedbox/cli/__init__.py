"""The deedbox command: a module with a `main` for each subcommand, which `deedbox.entry` lists.

`run` and `hook` are in `deedbox.fast`.

Trusts: the daemon. Commands, paths and hosts in its answers are hostile text.
Guarantees: what Deedbox itself prints has its control characters escaped (`api.text.printable`).
"""
