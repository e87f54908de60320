"""Lends a login that an agent keeps in a file of the host, and keeps that file current when it is renewed.

Trusts: the files that the daemon names, which no run can write, and the server that renews the login.
Guarantees: a token is read when a request needs it, so a renewal outside holds inside at once. The refresh
token goes only into the `refresh_token` field of a request to the token endpoint. New tokens go into the
host's file, and the run gets placeholders.
"""

import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from typing import Any

from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.policy import jsonc
from deedboxd.policy.stored_login import Renewal, StoredLogin, apply_renewal, mark, renewal_request, tokens_in
from deedboxd.warden.walls.gateway.credentials import Token

_MAX_FILE_BYTES = 64 << 20


def tokens_for(logins: Iterable[StoredLogin], headers: list[tuple[bytes, bytes]]) -> Iterator[Token]:
    """The real token for each placeholder in the headers. After a logout there is none."""
    words = {word for _, value in headers for word in value.split()}
    for file, keys in (each for login in logins for each in login.files):
        marked = [word for word in words if mark(file).encode() in word]
        tokens = tokens_in(_document(file), keys) if marked else {}
        for key, real in tokens.items():
            if re.fullmatch("[!-~]+", real):
                ending = mark(file, key).encode()
                yield from (Token(word, real.encode()) for word in marked if word.endswith(ending))


def renewal_at(logins: Iterable[StoredLogin], url: str) -> Renewal | None:
    """Any other spelling of the endpoint gets no real token, and so none back."""
    return next((each.renewal for each in logins if each.renewal and each.renewal.url == url), None)


def request_to_renew(renewal: Renewal, body: bytes) -> bytes:
    """Raises Refusal where the new tokens could not be kept, since the old ones may end with the request."""
    if not os.access(os.path.dirname(os.path.realpath(renewal.file)), os.W_OK):
        raise Refusal(f"the login is not renewed, since {renewal.file} cannot be written")
    try:
        return renewal_request(body, renewal, _document(renewal.file))
    except (ValueError, RecursionError) as error:
        raise Refusal(str(error)) from None


def keep_renewed(renewal: Renewal, status: int, body: bytes) -> bytes:
    """Saves the server's answer, and returns the run's. Of an error, the run gets only OAuth's code."""
    try:
        answer = dict(json.loads(body))
        if status != 200:
            error = answer.get("error")
            code = error.get("code") if isinstance(error, dict) else error
            is_plain = re.fullmatch("[a-z_]{1,40}", str(code))
            return json.dumps({"error": code if is_plain else "failed"}).encode()
        document = _document(renewal.file)
        shown = apply_renewal(answer, renewal, document, time.time())
    except (ValueError, TypeError):
        raise Refusal(f"the login was not renewed: status {status}, with no tokens to keep") from None
    disk.replace(renewal.file, json.dumps(document, indent=2).encode(), 0o600)
    return json.dumps(shown).encode()


def _document(file: str) -> Any:
    try:
        return jsonc.load((disk.read(file, _MAX_FILE_BYTES) or b"").decode("utf-8-sig"))
    except (ValueError, RecursionError, Refusal):
        return None
