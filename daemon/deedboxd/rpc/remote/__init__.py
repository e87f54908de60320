"""The API over TCP: a few of its methods, behind mutual TLS, under profiles that the server chose."""
