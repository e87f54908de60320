"""The API over TCP: a few of its methods, behind mutual TLS, under profiles that the server chose.

Trusts: daemon.toml, and the name in a certificate that the listed authority signed. It trusts no request.
Guarantees: a method or a field of a Start that is not listed is refused. A caller cannot choose its mode or
another project, and sees only its own sessions and runs.
"""
