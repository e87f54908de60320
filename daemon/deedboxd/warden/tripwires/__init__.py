"""What stops an agent that takes another route, but not code that is written to get past.

Trusts: that a call's arguments stay as they were read, which a hostile run need not honour.
Guarantees: nothing against such a run. What gets past a tripwire is still inside every wall.
"""
