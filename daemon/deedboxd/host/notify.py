"""Runs `approvals.notify`, outside the sandbox. Nothing that a run chose is ever part of the command."""

import json
import os
import signal
import subprocess
import sysconfig
from contextlib import suppress

from deedboxd.host.repository import SYSTEM_PATH


def notify(command: str, request: dict[str, object], seconds: float) -> str:
    """Gives the command the request on stdin, and returns why it failed, if it did."""
    # The daemon's own PATH is its first caller's, and may lead into a project that runs can write.
    home = os.path.expanduser("~")
    path = ":".join((SYSTEM_PATH, sysconfig.get_path("scripts"), home + "/.local/bin", home + "/bin"))
    try:
        process = subprocess.Popen(
            ["bash", "-c", command],
            stdin=subprocess.PIPE,
            cwd="/",
            env=os.environ | {"PATH": path},
            start_new_session=True,
        )
    except OSError as error:
        return str(error.strerror)
    with process:
        try:
            process.communicate(json.dumps(request).encode() + b"\n", seconds)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            return ""
    if process.returncode == 127:
        return "it names a program that was not found: give the full path"
    return f"status {process.returncode}" if process.returncode else ""
