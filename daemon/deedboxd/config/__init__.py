"""Reads profiles, trust records and the agents' rule files, and resolves them to one effective policy.

Trusts: the administrator's ceiling and the user's own files. A project's files may be a stranger's.
Guarantees: a project's profile widens nothing until it is trusted, no layer passes the ceiling, and a
profile or rule file that cannot be read is a refusal, never skipped.
"""
