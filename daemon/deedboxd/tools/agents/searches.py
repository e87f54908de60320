"""Tells whether a call of an agent's search tool could print a line of a file that runs do not see.

The tools are ripgrep underneath. Any match counts, for the lines around it, and so does any doubt.
"""

import codecs
import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import takewhile

from deedboxd.host import repository
from deedboxd.host.glob_matches import finder
from deedboxd.host.masked_files import read_regular
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.ignores import Ignores
from deedboxd.policy.patterns import PathPattern
from deedboxd.policy.text_patterns import searcher
from deedboxd.tools.agents.events import Event

# Of one hidden file or folder, this much is read. Past it, the search is taken to find something.
MAX_FILES = 2000
MAX_BYTES = 32 << 20

_ONE_GLOB = re.compile(r"(?:\{[^{}\s]*\}|[^\s,])+")
_CHOICE = re.compile(r"([^{}]*)\{([^{}]*)\}([^{}]*)")
_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_PATTERN_KEYS = ("pattern", "Query", "query")
_FILTER_KEYS = ("glob", "include", "include_pattern", "Includes")


class Search:
    """One call, in one of the folders that it names."""

    def __init__(self, event: Event, folder: str) -> None:
        self._folder, self._cwd, arguments = folder, os.path.realpath(event.cwd), event.arguments
        self._pattern = next((arguments[k] for k in _PATTERN_KEYS if isinstance(arguments.get(k), str)), "")
        self._reads_ignored = bool(arguments.get("no_ignore"))
        globs = [glob for key in _FILTER_KEYS for glob in _globs(arguments.get(key))]
        self._wanted = [glob for glob in globs if not glob.startswith("!")]
        # The last glob that fits a file decides, so only those at the end are sure to leave it out.
        last = takewhile(lambda glob: glob.startswith("!"), reversed(globs))
        self._left_out = Ignores({"": "\n".join(glob[1:] for glob in last if not glob.startswith("!!"))})

    def would_print(self, path: str, content: bytes) -> bool:
        return self._takes(path) and self._finds(content) and not self._skips(path)

    def hidden_hit(self, files: FilePolicy) -> str | None:
        """A file below the folder that a profile hides, and of which the search could print a line."""
        hiding = (entry.pattern for entry in files.entries if entry.level == "hide")
        globs = sorted({rest for pattern in hiding for rest in pattern.remainders(self._folder)} - {""})
        for top in finder(tuple(PathPattern(self._folder, glob) for glob in globs)).find(deep=True):
            is_skipped = os.path.isdir(top) and self._skips(top)
            hit = None if is_skipped else self._hit_in(top, files)
            if hit:
                return hit
        return None

    def _hit_in(self, top: str, files: FilePolicy) -> str | None:
        room = MAX_BYTES
        taken = (path for path in _files_in(top) if self._takes(path) and files.hiding(path))
        for count, path in enumerate(taken):
            content = read_regular(path, max(room, 0)) or b""
            room -= len(content)
            is_too_much = room < 0 or count >= MAX_FILES
            if (is_too_much or (content and self._finds(content))) and not self._skips(path):
                return path
        return None

    def _takes(self, path: str) -> bool:
        """Whether the call's filters let the file through."""
        file, folder = (os.path.relpath(each, self._cwd) for each in (path, self._folder))
        if self._left_out.covers(file, False) and not self._left_out.covers(folder, True):
            return False
        return not self._wanted or any(_fits(glob, path) for glob in self._wanted)

    def _finds(self, content: bytes) -> bool:
        text = content.decode("utf-16" if content.startswith(_UTF_16) else "utf-8", errors="replace")
        try:
            return self._pattern.lower() in text.lower() or searcher("(?ims)" + self._pattern)(text)
        except ValueError:
            return True

    def _skips(self, path: str) -> bool:
        """A search skips what git ignores, unless it has a filter, or starts in an ignored folder."""
        if self._wanted or self._reads_ignored:
            return False
        return _is_ignored(path) and not _is_ignored(self._folder)


def _files_in(top: str) -> Iterator[str]:
    yield top
    for folder, _, names in os.walk(top) if not os.path.islink(top) else ():
        yield from (f"{folder}/{name}" for name in names)


def _is_ignored(path: str) -> bool:
    """A folder counts only as a whole."""
    folder, name = (path, ".") if os.path.isdir(path) else os.path.split(path)
    options = ("--others", "--ignored", "--exclude-standard", "-z", *(["--directory"] if name == "." else []))
    listed = repository.git_output(folder, "ls-files", *options, "--", name)
    return os.fsdecode(listed or b"").partition("\0")[0].rstrip("/") == name


def _globs(given: object) -> list[str]:
    """Claude Code cuts a filter at its spaces and commas, and the others do not, so both readings count."""
    texts = [
        text for text in (given if isinstance(given, list) else [given]) if isinstance(text, str) and text
    ]
    whole = [text for text in texts if not text.startswith("!")]
    return whole + [glob for text in texts for glob in _ONE_GLOB.findall(text)]


def _fits(glob: str, path: str) -> bool:
    """It goes by the file's name alone. A glob that is too intricate for that fits every file."""
    if choice := _CHOICE.fullmatch(glob):
        return any(_fits(choice[1] + each + choice[3], path) for each in choice[2].split(","))
    if re.search(r"[{}\[\\]", glob):
        return True
    last = glob.rstrip("/").rpartition("/")[2]
    # Gemini's read_many_files also takes a folder.
    return fnmatchcase(os.path.basename(path).lower(), last.lower()) or last in (".", *path.split("/"))
