"""What the log's entries hold, and how equal deeds fold. No I/O.

A body is ASCII JSON, in which a byte that is not UTF-8 survives as an escaped surrogate.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec.structs import astuple, fields

from deedboxd.policy.deeds import Deed, Grant
from deedboxd.policy.masking import Masker

BEGIN, END, DROPPED = "begin", "end", "dropped"
# Deeds are stored apart by worth, so misses are found without reading the rest, and dropped last.
ALLOWED, PROBES, FORBIDDEN, MISSES = DEED_KINDS = ("allowed", "probes", "forbidden", "misses")

MAX_COMMAND_CHARS = 128 * 1024
# `rm` with 10,000 arguments makes 10,000 deeds. Only its exec needs to hold them all.
MAX_ACTOR_CHARS = 4096
_DEEDS_PER_ENTRY = 1000
_FOLD_WINDOW = 200_000
_DEFAULTS = [(field.name, field.default) for field in fields(Deed)]

T = TypeVar("T")
Words = tuple[str, ...]


def is_finding(deed: Deed) -> bool:
    return bool(deed.miss or deed.decision != "allowed") and not deed.probe


def _kind(deed: Deed) -> str:
    if deed.miss:
        return MISSES
    if deed.decision == "allowed":
        return ALLOWED
    return PROBES if deed.probe else FORBIDDEN


def fold(deeds: Iterable[Deed]) -> Iterator[Deed]:
    """Equal deeds as one, with the first one's time and process, in order of time. Changes its input."""
    seen: dict[object, Deed] = {}
    for deed in deeds:
        first = seen.setdefault(deed.identity(), deed)
        if first is not deed:
            first.absorb(deed)
        elif len(seen) >= _FOLD_WINDOW:
            yield from sorted(seen.values(), key=lambda deed: deed.time)
            seen.clear()
    yield from sorted(seen.values(), key=lambda deed: deed.time)


def clip(text: str, limit: int = MAX_COMMAND_CHARS) -> str:
    return text if len(text) <= limit else f"{text[:limit]}[{len(text) - limit} more characters]"


def _masked(deeds: Sequence[Deed], masker: Masker) -> Iterator[Deed]:
    done: dict[tuple[Words, int], Words] = {}

    def words(given: Words, limit: int) -> Words:
        if (found := done.get((given, limit))) is None:
            found = masker.argv(given)
            if sum(map(len, found)) + len(found) > limit:
                found = tuple(clip("\0".join(found), limit).split("\0"))
            done[given, limit] = found
        return found

    for deed in deeds:
        argv = words(deed.argv, MAX_COMMAND_CHARS if deed.kind == "exec" else MAX_ACTOR_CHARS)
        yield masker.details(deed, argv, words(deed.chain, MAX_ACTOR_CHARS))


def encode(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), default=msgspec.to_builtins).encode()


def decode(body: bytes, shape: type[T]) -> T:
    return msgspec.convert(json.loads(body), shape)


def encode_deeds(deeds: Sequence[Deed], masker: Masker) -> list[tuple[str, int, bytes]]:
    """The kind, the number of deeds and the body of each entry that a batch becomes."""
    groups: dict[str, list[Deed]] = {}
    for deed in fold(_masked(deeds, masker)):
        groups.setdefault(_kind(deed), []).append(deed)
    encoded = []
    for kind, group in groups.items():
        for start in range(0, len(group), _DEEDS_PER_ENTRY):
            part = group[start : start + _DEEDS_PER_ENTRY]
            encoded.append((kind, sum(deed.count for deed in part), _body(part)))
    return encoded


def _body(deeds: list[Deed]) -> bytes:
    """Leaves out fields at their default. Each argv and chain is stored once, and deeds give its index."""
    lists: dict[Words, int] = {}
    rows = []
    for deed in deeds:
        pairs = zip(_DEFAULTS, astuple(deed), strict=True)
        row = {name: value for (name, default), value in pairs if value != default}
        row["argv"] = lists.setdefault(deed.argv, len(lists))
        row["chain"] = lists.setdefault(deed.chain, len(lists))
        rows.append(row)
    return encode({"lists": list(lists), "deeds": rows})


def decode_deeds(body: bytes) -> Iterator[Deed]:
    document: dict[str, Any] = json.loads(body)
    lists = [tuple(words) for words in document["lists"]]
    for row in document["deeds"]:
        row["argv"], row["chain"] = lists[row["argv"]], lists[row["chain"]]
        if "grant" in row:
            row["grant"] = Grant(**row["grant"])
        yield Deed(**row)
