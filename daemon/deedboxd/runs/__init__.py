"""The daemon's side of a run: its launch, its session, its streams, its questions and its ending.

Begin with `running`, which follows one run from start to end, and `launching`, which makes its orders.

Trusts: the policy that `config` resolved, and what a warden reports. It does not trust a run's output.
Guarantees: a run is in the log before it starts, and is ended if its deeds cannot be stored. A question
that nobody answers is a no.
"""
