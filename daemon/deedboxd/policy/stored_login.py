"""A login that an agent keeps in a file: the placeholders for its tokens, and how OAuth renews them.

A placeholder ends with a mark that names the token's place and not its value. So it stays good when the
token is renewed, inside or outside.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qsl, urlencode

from msgspec import Struct

KeyPath = tuple[str, ...]

# Agents tell the kind of a token by its prefix, and read the claims of a JWT. Its signature is the secret.
_PUBLIC_START = re.compile(r"eyJ[\w-]*\.eyJ[\w-]*\.|sk-ant-[a-z]{3}\d\d-|gh[ou]_|github_pat_|")
_REQUEST_FIELDS = ("grant_type", "client_id", "client_secret", "scope")
_ANSWER_FIELDS = ("token_type", "expires_in", "scope")


class Renewal(Struct, frozen=True, forbid_unknown_fields=True):
    # The token endpoint's host and path.
    url: str
    file: str
    # The file's dotted key for each token.
    access_token: str
    refresh_token: str
    id_token: str = ""
    # Its keys for when the access token expires, in milliseconds, and for the time of the last renewal.
    expiry: str = ""
    time: str = ""

    def tokens(self) -> dict[str, str]:
        keys = {
            "access_token": self.access_token,
            "refresh_token": self.refresh_token,
            "id_token": self.id_token,
        }
        return {name: key for name, key in keys.items() if key}


class StoredLogin(Struct, frozen=True):
    """What the gateway needs in order to lend the login. It holds no secret."""

    # The entry of `network.credentials` whose hosts get the tokens.
    credential: str
    # Each file, with the dotted keys at or below which its tokens lie.
    files: tuple[tuple[str, tuple[str, ...]], ...]
    # With the whole path of its file.
    renewal: Renewal | None


def mark(file: str, key: KeyPath = ()) -> str:
    """The mark of a file is the start of those of its tokens."""
    return "deedbox" + _digest(file)[:13] + (_digest(key)[:16] if key else "")


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def placeholder(file: str, key: KeyPath, real: str) -> str:
    start: str = _PUBLIC_START.findall(real)[0]
    # An agent tells that a login was renewed by a token that differs.
    return start + _digest(real)[:6] + mark(file, key)


def dotted(key: str) -> KeyPath:
    return tuple(key.split("."))


def found_at(document: Any, key: KeyPath) -> Any:
    for name in key:
        document = document.get(name) if isinstance(document, dict) else None
    return document


def tokens_in(document: Any, keys: Iterable[str]) -> dict[KeyPath, str]:
    """Each text at or below the dotted keys."""
    found: dict[KeyPath, str] = {}
    waiting = list(map(dotted, keys))
    while waiting:
        key = waiting.pop()
        value = found_at(document, key)
        if isinstance(value, dict):
            waiting += ((*key, name) for name in value)
        elif value and isinstance(value, str):
            found[key] = value
    return found


def renewal_request(body: bytes, renewal: Renewal, document: Any) -> bytes:
    """The request with the file's refresh token. Raises ValueError for any other grant."""
    is_json = body.startswith(b"{")
    fields = json.loads(body) if is_json else dict(parse_qsl(body.decode()))
    if fields.get("grant_type") != "refresh_token":
        raise ValueError("only a login that you have is renewed. Log in outside the sandbox")
    token = found_at(document, dotted(renewal.refresh_token))
    if not isinstance(token, str):
        raise ValueError(f"{renewal.file} holds no login. Log in outside the sandbox")
    fields = {name: fields[name] for name in _REQUEST_FIELDS if name in fields} | {"refresh_token": token}
    return (json.dumps(fields) if is_json else urlencode(fields)).encode()


def apply_renewal(answer: dict[str, Any], renewal: Renewal, document: Any, now: float) -> dict[str, Any]:
    """Puts the server's new tokens into the file's document, and returns the answer that the run gets."""
    shown = {name: answer[name] for name in _ANSWER_FIELDS if name in answer}
    changes: dict[str, object] = {}
    for name, key in renewal.tokens().items():
        if isinstance(answer.get(name), str):
            changes[key] = answer[name]
            shown[name] = placeholder(renewal.file, dotted(key), answer[name])
    if renewal.expiry and isinstance(answer.get("expires_in"), int | float):
        changes[renewal.expiry] = int((now + answer["expires_in"]) * 1000)
    if renewal.time:
        changes[renewal.time] = datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    for key, value in changes.items():
        found_at(document, dotted(key)[:-1])[dotted(key)[-1]] = value
    return shown
