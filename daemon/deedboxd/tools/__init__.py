"""What is built on runs: the agents' hooks, grants, CI, comparisons, reports and set-up.

Trusts: the layers below. Whatever comes from an agent, a project or the log is hostile text.
Guarantees: no wall is enforced here. A run's walls are its warden's.
"""
