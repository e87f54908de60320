"""The quick-starting path of runs and hooks, which imports neither grpcio nor protobuf.

Trusts: a daemon that runs as the same user.
Guarantees: the caller's environment goes to no other listener, and if the daemon cannot be reached, the
command is not run.
"""
