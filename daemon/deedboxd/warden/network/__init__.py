"""What makes a session's network usable: servers, ports, DNS's transport, and relays.

Trusts: the gateway (`walls.gateway`), which calls it, and hands it only sockets that may be joined.
Guarantees: of its own accord it dials only the session's loopback and its neighbours. It gives no socket a
route.
"""
