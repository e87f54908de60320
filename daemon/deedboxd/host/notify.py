"""Runs `approvals.notify`, outside the sandbox. Nothing that a run chose is ever part of the command."""

import json
import os
import signal
import subprocess
from contextlib import suppress

from deedbox.api.folders import own_path


def notify(command: str, request: dict[str, object], seconds: float) -> str:
    """Gives the command the request on stdin, and returns why it failed, if it did."""
    try:
        process = subprocess.Popen(
            ["bash", "-c", command],
            stdin=subprocess.PIPE,
            cwd="/",
            env=os.environ | {"PATH": own_path()},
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
