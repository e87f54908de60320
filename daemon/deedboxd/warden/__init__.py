"""A session's warden: the process that builds its sandboxes, and answers their system calls.

`zygote` forks it, `session` is its main loop, and `run` follows one run. `walls` is what holds against
hostile code, and `tripwires` what only stops a detour. `record` and `undo` keep what a run did, and
`network` and `layers` do the chores that enforce no wall. docs/audit.md gives the reading order.

Trusts: the daemon's orders (`protocol`), the kernel and bubblewrap. It trusts nothing that a run says or
makes.
Guarantees: if one of its threads fails, or it dies, every process of the session ends.
"""
