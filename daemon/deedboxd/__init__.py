"""The Deedbox daemon, and the wardens that it starts. docs/audit.md gives the reading order.

A request flows one way through its packages: rpc, tools, runs, log, config, rules, host and policy. Each
imports only those after it. `warden` runs in processes of its own, and hears from the daemon only through
`protocol`. import-linter holds this order.

Trusts: the kernel, bubblewrap, its own installation, and its user's account outside the sandbox.
Guarantees: if a protection cannot be set up, or the log cannot be written, nothing runs.
"""
