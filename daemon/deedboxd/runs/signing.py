"""Signs a run's commits and tags with the user's key, which stays outside.

Git is pointed at a stub, which sends the object to a socket in the session's read-only /dev. The warden
lets only a run whose profile names a key connect to it. The key is the profile's, whatever the run asks for.
"""

import json
import os
import shlex
import sys
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from deedboxd.errors import Refusal
from deedboxd.host import logins
from deedboxd.policy.git import add_settings
from deedboxd.policy.mount_plan import Mount
from deedboxd.policy.profile import Profile
from deedboxd.policy.signing import MAX_OBJECT_BYTES, is_git_object
from deedboxd.runs import signing_stub
from deedboxd.runs.session_socket import serve
from deedboxd.runs.sessions import Session

_STUB = "/dev/deedbox/sign"

_signers: "WeakKeyDictionary[Session, _Signer]" = WeakKeyDictionary()
_starting = threading.Lock()


class Signing(NamedTuple):
    """What a run needs in order to sign through the daemon."""

    # Git's name for the key's kind.
    format: str
    stub: Mount
    socket: str

    def tell_git(self, env: dict[str, str]) -> None:
        add_settings(env, [(f"gpg.{self.format}.program", _STUB)])


def signing_for(session: Session, profile: Profile, env: Mapping[str, str], scratch: str) -> Signing | None:
    """Readies the session's signer, if the profile names a key. `scratch` is as the warden sees it."""
    if not profile.commands.signing:
        return None
    key = profile.commands.signing[-1].value
    with _starting:
        if session not in _signers:
            _signers[session] = _Signer(session)
        _signers[session].key_and_env = (key, env)
    start = [os.path.realpath(sys.executable), "-IS", "-c", Path(signing_stub.__file__).read_text()]
    stub = Mount("text", _STUB, False, os.fsencode(f'#!/bin/sh\nexec {shlex.join(start)} "$@"\n'))
    return Signing(key.partition(":")[0], stub, scratch + signing_stub.SOCKET)


class _Signer:
    def __init__(self, session: Session) -> None:
        # Those of the session's latest run that may sign.
        self.key_and_env: tuple[str, Mapping[str, str]] = ("", {})
        serve(session, signing_stub.SOCKET, MAX_OBJECT_BYTES, self._answer)

    def _answer(self, content: bytes) -> Iterator[bytes]:
        signature, messages = self._sign(content)
        yield json.dumps({"signature": signature, "messages": messages}).encode()

    def _sign(self, content: bytes) -> tuple[str, str]:
        if not is_git_object(content):
            return "", f"deedbox: only a commit or a tag of up to {MAX_OBJECT_BYTES >> 20} MiB is signed\n"
        key, env = self.key_and_env
        try:
            done = logins.sign(key, content, env)
        except Refusal as refusal:
            return "", f"deedbox: {refusal}\n"
        signature = b"" if done.returncode else done.stdout
        return signature.decode(errors="replace"), done.stderr.decode(errors="replace")
