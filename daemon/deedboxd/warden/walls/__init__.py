"""What holds against hostile code: namespaces, mounts, the seccomp filter, and the calls made for a run.

docs/audit.md gives the reading order, and docs/threat-model.md lists each wall with its test.

Trusts: the kernel, bubblewrap, and the judgements of `policy`. A run may be hostile, and may race.
Guarantees: no wall imports a tripwire, and if one cannot be set up, nothing runs.
"""
