"""The gRPC services. Each module has register(server, daemon), which returns its service's name."""
