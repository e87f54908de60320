"""Reads the subject of `deedbox why`. It looks at the disk, so inside the sandbox the client does this."""

import os
import re

_CLEAR_HOST = re.compile(r"\w+://\S+|[\w.-]+:\d+|[\d.]{7,}|\[?[\da-fA-F]*:[\da-fA-F:.]+(\](:\d+)?)?")


def kinds_of(subject: str, cwd: str, home: str) -> list[str]:
    """Every reading that the subject's form allows: `notes.md` could be a file or a host."""
    path = absolute(subject, cwd, home)
    if os.path.lexists(path):
        return ["path"]
    if _CLEAR_HOST.fullmatch(subject):
        return ["host"]
    if re.search(r"\s", subject):
        # `~/My Notes/new.txt` is a path, and `./deploy.sh a/b` a command.
        in_folder = "/" in subject and os.path.isdir(os.path.dirname(path))
        runs_file = os.path.isfile(absolute((subject.split() or [""])[0], cwd, home))
        return ["path"] if (in_folder or subject[0] in "/~") and not runs_file else ["command"]
    if "/" in subject or subject[0] in ".~":
        return ["path"]
    return ["host", "path"] if "." in subject else ["command"]


def absolute(subject: str, cwd: str, home: str) -> str:
    return os.path.join(cwd, re.sub(r"^~(?=/|$)", lambda _: home, subject))
