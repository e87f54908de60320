"""The gRPC services, which `rpc.server` lists. They turn messages into calls of the layers below.

Trusts: that the caller is the daemon's own user. `rpc.remote` wraps the few methods that others may call.
Guarantees: they hold no policy of their own.
"""
