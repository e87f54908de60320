"""Keeps real tokens out of the sandbox: a run holds a placeholder, and the gateway swaps the two.

Trusts: the caller's variables, and that `inspector` passes only the tokens that are meant for a host.
Guarantees: no variable of the run holds the real value, and it is put only into a header that carries
credentials. `Scrubber` is a tripwire: a server that transforms or slices an echoed token defeats it.
"""

import base64
import re
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from deedboxd.errors import Refusal
from deedboxd.policy.dotenv import credential_stand_in, stand_in
from deedboxd.policy.endpoints import host_port, parse_endpoint
from deedboxd.policy.git import add_settings
from deedboxd.policy.logins import login_for_request
from deedboxd.policy.profile import Credential, Login

MIN_LENGTH = 8
_MIN_SCRUBBED = 12
# A server may store or publish any other header, such as User-Agent.
_CARRIER = re.compile(rb"authorization|[a-z-]*(?:token|api-?key|auth)", re.IGNORECASE)


class Token(Struct, frozen=True):
    """The two are equally long, so that swapping them keeps a Content-Length true."""

    placeholder: bytes
    real: bytes


def issue(
    credentials: Sequence[Credential], caller_env: Mapping[str, str], env: dict[str, str]
) -> dict[str, Token]:
    """Puts a placeholder into the environment for each credential that the caller has."""
    tokens = {}
    for credential in credentials:
        name = credential.env
        real = caller_env.get(name, "").strip()
        if not real:
            continue
        if len(real) < MIN_LENGTH or not (real.isascii() and real.isprintable()):
            raise Refusal(
                f"{credential.source} names the credential {name}, whose value must be "
                f"at least {MIN_LENGTH} printable ASCII characters on one line"
            )
        placeholder = credential_stand_in(name, real)
        env.update(
            {key: value.replace(real, placeholder) for key, value in env.items()} | {name: placeholder}
        )
        tokens[name] = Token(placeholder.encode(), real.encode())
        _offer_to_git(credential, env)
    return tokens


def _offer_to_git(credential: Credential, env: dict[str, str]) -> None:
    """Sets a credential helper through git's variables, which gives the placeholder as the password."""
    if not credential.env.isidentifier():
        return
    helper = f'!f() {{ echo username=x-access-token; echo "password=${credential.env}"; }}; f'
    for endpoint in map(parse_endpoint, credential.hosts):
        if isinstance(endpoint.host, str):
            site = host_port(endpoint.host, endpoint.ports[0]) if endpoint.ports else endpoint.host
            # The empty value drops the user's own helpers, whose stores are hidden.
            add_settings(env, [(f"credential.https://{site}.helper", value) for value in ("", helper)])


def swap_in(name: bytes, value: bytes, tokens: Iterable[Token]) -> bytes:
    """A request header's value, with real tokens for placeholders."""
    if not _CARRIER.fullmatch(name):
        return value
    scheme, _, encoded = value.partition(b" ")
    if scheme.lower() != b"basic":
        return _replace(value, tokens)
    try:
        login = base64.b64decode(encoded.strip(), validate=True)
    except ValueError:
        return value
    swapped = _replace(login, tokens)
    return value if swapped == login else scheme + b" " + base64.b64encode(swapped)


def with_login(
    headers: list[tuple[bytes, bytes]], logins: Sequence[Login], method: str, target: str
) -> list[tuple[bytes, bytes]]:
    """A download's headers with the registry's login, unless the client has sent a login of its own."""
    given = next((value.decode("latin-1") for name, value in headers if name.lower() == b"authorization"), "")
    placeholder = "" if given == stand_in(len(given)) or _is_only_a_name(given) else given
    login = login_for_request([each for each in logins if each.placeholder == placeholder], method, target)
    if not login:
        return headers
    others = [pair for pair in headers if pair[0].lower() != b"authorization"]
    return [*others, (b"Authorization", login.header.encode())]


def _is_only_a_name(header: str) -> bool:
    """As pip sends for https://name@host when it finds no password."""
    try:
        return header.startswith("Basic ") and base64.b64decode(header.removeprefix("Basic ")).endswith(b":")
    except ValueError:
        return False


def as_token(login: Login) -> Token | None:
    """For taking a login out of responses. A short one could occur in any package, which would be damaged."""
    real = login.header.split()[-1]
    return stand_in_for(real.encode()) if len(real) >= _MIN_SCRUBBED else None


def stand_in_for(real: bytes) -> Token:
    return Token(stand_in(len(real)).encode(), real)


def _replace(text: bytes, tokens: Iterable[Token]) -> bytes:
    for token in tokens:
        text = text.replace(token.placeholder, token.real)
    return text


class Scrubber:
    """Takes real tokens, plain or within base64, out of a stream that may split them anywhere."""

    def __init__(self, tokens: Iterable[Token]) -> None:
        self._pairs: list[tuple[bytes, bytes]] = []
        for token in tokens:
            self._pairs += zip(_spellings(token.real), _spellings(token.placeholder), strict=True)
        self._held = b""

    def whole(self, text: bytes) -> bytes:
        for real, placeholder in self._pairs:
            text = text.replace(real, placeholder)
        return text

    def feed(self, data: bytes) -> bytes:
        """Holds back only what could begin a token, so that a stream of events is not delayed."""
        text = self.whole(self._held + data)
        cut = len(text)
        for real, _ in self._pairs:
            # The earliest place from which the rest of the text is the beginning of this token.
            at = text.find(real[:1], max(0, len(text) - len(real) + 1), cut)
            while at >= 0 and not real.startswith(text[at:]):
                at = text.find(real[:1], at + 1, cut)
            cut = cut if at < 0 else at
        self._held = text[cut:]
        return text[:cut]

    def end(self) -> bytes:
        held, self._held = self._held, b""
        return held


def _spellings(token: bytes) -> list[bytes]:
    """The token, and the base64 of its whole groups of three at each alignment."""
    parts = (token[skip:] for skip in range(3))
    return [token, *(base64.b64encode(part[: len(part) // 3 * 3]) for part in parts)]
