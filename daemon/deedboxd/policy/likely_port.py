"""Guesses the port that a program wants of a name, so that a denied lookup can offer the right grant."""

import re
from collections.abc import Sequence

_USUAL_PORTS = {
    "ssh": 22, "scp": 22, "sftp": 22, "git": 9418, "psql": 5432, "pg_dump": 5432, "postgres": 5432,
    "postgresql": 5432, "mysql": 3306, "redis": 6379, "redis-cli": 6379, "mongodb": 27017,
}  # fmt: skip


def likely_port(name: str, argv: Sequence[str]) -> int | None:
    """A lookup has no port, but the grant needs one. The program's arguments usually tell."""
    text, host = " ".join(argv)[:65536].lower(), re.escape(name)
    program = argv[0].rpartition("/")[2] if argv else ""
    patterns = [rf"{host}:(\d+)", rf"/dev/tcp/{host}/(\d+)", rf"{host}['\"]?,? ?(\d+)\b"]
    if url := re.search(rf"\b([a-z]{{1,16}})://(?:[^/@ ]{{0,256}}@)?{host}(?![\w.:-])", text):
        return _USUAL_PORTS.get(url[1])
    if program in _USUAL_PORTS:
        patterns.append(r"(?: -p ?|\bport[= ])(\d+)")
    for pattern in patterns:
        if (match := re.search(pattern, text)) and len(match[1]) <= 5 and 0 < int(match[1]) < 65536:
            return int(match[1])
    return None if program == "git" else _USUAL_PORTS.get(program)
