"""Shows a change to a file so that a person can judge it, though a hostile run wrote it.

Nothing is left out or cut short. Each line of the file starts with a mark, so none can pass for a heading,
and whatever a terminal would act on or not show is written as an escape.
"""

import difflib
import os
import stat

from deedbox.api.text import printable

# Past this, finding what two versions share takes too long, and both are shown whole.
_MAX_COMPARED_LINES = 5000


def safe_diff(path: str, old: bytes | None, new: bytes | None, mode: int) -> list[str]:
    """None stands for no file. `mode` is the new file's, and a link's content is its text."""
    before, after = _lines(old), _lines(new)
    if len(before) + len(after) > _MAX_COMPARED_LINES:
        body = [*("-" + line for line in before), *("+" + line for line in after)]
    else:
        body = list(difflib.unified_diff(before, after, lineterm=""))[2:]
    heading = printable(f"{path}: {_outcome(old, new, mode)}")
    return [heading, *("\t".join(map(printable, line.split("\t"))) for line in body)]


def _lines(content: bytes | None) -> list[str]:
    if not content:
        return []
    *lines, last = os.fsdecode(content).split("\n")
    return [*lines, last + " (no newline at the end)"] if last else lines


def _outcome(old: bytes | None, new: bytes | None, mode: int) -> str:
    if new is None:
        return "removed"
    kind = "a link" if stat.S_ISLNK(mode) else f"mode {stat.S_IMODE(mode):o}"
    return f"{'new' if old is None else 'changed'}, {kind}"
