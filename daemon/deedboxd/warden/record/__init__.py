"""Says who did what in a run: each process's program and ancestors, and the deeds that go to the log.

Trusts: /proc, the arguments of an exec, which a race can falsify, and the daemon's answers to questions.
Guarantees: a question counts as allowed only if the daemon says so. It refuses and permits nothing itself.
"""
