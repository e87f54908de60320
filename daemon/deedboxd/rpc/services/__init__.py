"""The gRPC services, one a module. `rpc.server` lists them."""
