"""What a profile and the rules mean: may this file, host or command be used, and if not, why.

`terms` joins the judges into one `Policy`: `files`, `network` and `decide` (for commands).

Trusts: that its callers give it true facts, such as paths with their symlinks resolved.
Guarantees: nothing here does I/O or imports a layer above, so each decision can be tested as a function.
"""
