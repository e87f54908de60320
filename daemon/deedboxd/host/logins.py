"""Starts the programs that hold the user's keys and logins: ssh-keygen, gpg and gh.

They come from the system's folders, with fixed arguments, and with only those of the caller's variables
that lead to the user's agents and settings. A run chooses nothing but the bytes that are signed.
"""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping

from deedbox.api import SYSTEM_PATH
from deedboxd.errors import Refusal

# A person may have to type a passphrase, or touch a key.
_SECONDS = 120
_VARIABLES = (
    *("HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "GNUPGHOME", "GH_CONFIG_DIR"),
    *("SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY"),
)


def sign(entry: str, content: bytes, env: Mapping[str, str]) -> subprocess.CompletedProcess[bytes]:
    """Signs as git would, with the key of a profile's entry."""
    kind, _, key = entry.partition(":")
    if kind == "openpgp":
        return _run(["gpg", "--status-fd=2", "-bsau", key], content, env)
    # The namespace is part of what is signed, so the signature is good for git alone.
    command = ["ssh-keygen", "-Y", "sign", "-n", "git", "-f"]
    if os.path.isabs(key):
        return _run([*command, key], content, env)
    with tempfile.NamedTemporaryFile("w") as public_key:
        print(key, file=public_key, flush=True)
        return _run([*command, public_key.name], content, env)


def gh_token(env: Mapping[str, str]) -> str:
    done = _run(["gh", "auth", "token", "--hostname", "github.com"], b"", env, seconds=10)
    token = done.stdout.decode(errors="replace").strip()
    if done.returncode or not token:
        raise Refusal("gh has no login for github.com. Outside the sandbox, run: gh auth login")
    return token


def _run(
    argv: list[str], stdin: bytes, env: Mapping[str, str], seconds: float = _SECONDS
) -> subprocess.CompletedProcess[bytes]:
    program = shutil.which(argv[0], path=SYSTEM_PATH)
    if not program:
        raise Refusal(f"{argv[0]} is in none of {SYSTEM_PATH}")
    try:
        return subprocess.run(
            [program, *argv[1:]],
            input=stdin,
            capture_output=True,
            env={"PATH": SYSTEM_PATH} | {name: env[name] for name in _VARIABLES if name in env},
            cwd="/",
            start_new_session=True,
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise Refusal(f"{argv[0]} gave no answer within {seconds:g} seconds") from None
