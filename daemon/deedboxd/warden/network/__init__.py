"""What makes a session's network usable, and judges nothing: servers, ports, DNS's transport, and relays.

Trusts: the gateway (`walls.gateway`), which calls it, and hands it only sockets that may be joined.
Guarantees: it opens no connection to the host's network, and gives no socket a route.
"""
