"""The gRPC servers: `server` and `services` on the daemon's own socket, and `remote` over TCP.

Trusts: whoever can open the socket, which is the daemon's own user outside any sandbox.
Guarantees: a refusal reaches the caller with its cause, as text that is safe to print. Calls at once, and
the size of a message, are bounded.
"""
