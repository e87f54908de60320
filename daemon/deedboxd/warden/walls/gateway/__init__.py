"""A session's network: its namespace and the gateway."""
