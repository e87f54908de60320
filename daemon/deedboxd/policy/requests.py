"""Request rules, and the readings of a request that they are matched against.

Servers disagree on what a path means. So a rule that denies needs to match only one reading,
a rule that allows must match them all, and a path with no safe reading is refused.
"""

import re
from functools import lru_cache
from urllib.parse import parse_qsl, unquote

from msgspec import Struct

from deedboxd.errors import Refusal
from deedboxd.policy.endpoints import Endpoint, parse_endpoint
from deedboxd.policy.text_patterns import fits

MAX_PATH = 4096
_RULE = re.compile(r"(\*|[A-Z][A-Z-]*)\s+([^/\s]+)(/[^?\s]*)(?:\?(\S+))?(?:\s+([A-Za-z_]\w*))?")


class Request(Struct, frozen=True):
    method: str
    # The path's segments: decoded once, and decoded as far as any server might.
    literal: tuple[str, ...]
    loose: tuple[str, ...]
    query: tuple[tuple[str, str], ...]


class RequestRule(Struct, frozen=True):
    method: str
    endpoint: Endpoint
    path: tuple[str, ...]
    query: tuple[tuple[str, str], ...]
    # For GraphQL: `query`, or the name of a mutation.
    operation: str | None

    def allows(self, request: Request) -> bool:
        return (
            self._covers_method(request.method)
            and all(_matches(self.path, reading) for reading in (request.literal, request.loose))
            and all({v for k, v in request.query if k == key} == {value} for key, value in self.query)
        )

    def denies(self, request: Request) -> bool:
        pattern = tuple(part.casefold() for part in self.path)
        trimmed = tuple(part.rstrip(". ") for part in request.loose)
        query = {(key.casefold(), value.casefold()) for key, value in request.query}
        return (
            self._covers_method(request.method)
            and any(
                _matches(pattern, tuple(part.casefold() for part in reading))
                for reading in (request.literal, request.loose, trimmed)
            )
            and all((key.casefold(), value.casefold()) in query for key, value in self.query)
        )

    def _covers_method(self, method: str) -> bool:
        return self.method in ("*", method) or (self.method, method) == ("GET", "HEAD")


@lru_cache(maxsize=1024)
def parse_request_rule(entry: str) -> RequestRule:
    """Reads `METHOD host[:port]/path[?key=value] [GraphQL operation]`."""
    match = _RULE.fullmatch(entry.strip())
    if not match or "://" in entry:
        raise Refusal(f"{entry!r} is not a request rule, such as 'GET example.org/docs/**'")
    method, host, path, query, operation = match.groups()
    pairs = tuple(parse_qsl(query or "", keep_blank_values=True))
    return RequestRule(method, parse_endpoint(host), tuple(map(unquote, _split(path))), pairs, operation)


def read_request(method: str, target: str) -> Request:
    """Raises Refusal for a request that servers could read in ways that no rule foresees."""
    path, _, query = target.partition("?")
    if method != method.upper():
        raise Refusal("its method is not in capitals")
    if not path.startswith("/") or "#" in target or len(path) > MAX_PATH:
        raise Refusal(f"its target is not a plain path of at most {MAX_PATH} bytes")
    decoded = unquote(unquote(unquote(path)))
    loose = tuple(filter(None, (part.partition(";")[0] for part in _split(decoded.replace("\\", "/")))))
    if unquote(decoded) != decoded or re.search(r"[\x00-\x1f\x7f]", decoded):
        raise Refusal("its path has control characters or nested escapes")
    if any(part.strip() in (".", "..") for part in loose):
        raise Refusal("its path has a . or .. segment")
    pairs = tuple(parse_qsl(query.replace(";", "&"), keep_blank_values=True))
    if any(key.lower() == "_method" for key, _ in pairs):
        raise Refusal("its query overrides the method")
    return Request(method, tuple(map(unquote, _split(path))), loose, pairs)


def _split(path: str) -> list[str]:
    return [part for part in path.split("/") if part]


def _matches(pattern: tuple[str, ...], path: tuple[str, ...]) -> bool:
    """`*` stays within a segment, and `**` is any number of segments. Nothing here backtracks."""
    reached = {0}
    for part in pattern:
        if part == "**":
            reached = set(range(min(reached), len(path) + 1))
        else:
            reached = {i + 1 for i in reached if i < len(path) and fits(part, path[i])}
        if not reached:
            return False
    return len(path) in reached
