"""The daemon's side of a run: its launch, its session, its streams, its questions and its ending.

A request passes three modules in turn: `launching` prepares the run, `orders` makes the launch that its
warden is sent, and `running` follows it to its end.

Trusts: the policy that `config` resolved, and what a warden reports. It does not trust a run's output.
Guarantees: a run is in the log before it starts, and is ended if its deeds cannot be stored. A question
that nobody answers is a no.
"""
