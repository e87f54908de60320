"""Stops a run's system calls, reads their arguments, and answers them. Begin with `seccomp`.

Trusts: the kernel's seccomp listener and /proc. A caller may change its memory, or die, at any moment.
Guarantees: a call that the filter stops goes no further until the warden answers it.
"""
