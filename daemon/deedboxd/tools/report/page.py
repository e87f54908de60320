"""The report as one HTML page that loads nothing.

What runs did enters the page only as JSON, and the script puts it on screen only as text nodes.
"""

import json
from base64 import b64encode
from collections.abc import Iterable, Iterator
from hashlib import sha256
from importlib.resources import files
from string import Template

import msgspec

from deedboxd.log.entries import clip, is_finding
from deedboxd.policy.deeds import Deed
from deedboxd.tools.report.summary import Summary, action

# Findings are listed however many there are.
MAX_ROUTINE_DEEDS = 200_000


class DeedTable:
    """The page's list of all deeds: rows of numbers, which point into a list of distinct strings."""

    def __init__(self) -> None:
        self.strings: dict[str, int] = {}
        self.rows: list[tuple[int, ...]] = []
        self.left_out = 0

    def passing(self, run: int, deeds: Iterable[Deed]) -> Iterator[Deed]:
        """Notes each deed on its way to the summary."""
        for deed in deeds:
            yield deed
            if len(self.rows) >= MAX_ROUTINE_DEEDS and not is_finding(deed):
                self.left_out += 1
                continue
            result = "probe" if deed.probe else " ".join(filter(None, (deed.decision, deed.miss)))
            texts = (deed.kind, result, clip(action(deed), 2000), " > ".join(deed.chain), deed.rule or "")
            numbers = (self.strings.setdefault(text, len(self.strings)) for text in texts)
            self.rows.append((run, int(deed.time), deed.count, *numbers))


def _hash(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"


def write(summary: Summary, deeds: DeedTable) -> str:
    html, style, script = (
        files(__package__).joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    data = {
        "summary": summary,
        "strings": list(deeds.strings),
        "deeds": deeds.rows,
        "leftOut": deeds.left_out,
    }
    return Template(html).substitute(
        policy=f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'",
        style=style,
        script=script,
        data=json.dumps(data, separators=(",", ":"), default=msgspec.to_builtins).replace("<", "\\u003c"),
    )
