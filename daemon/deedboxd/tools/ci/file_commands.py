"""The files through which a step and the runner talk: the script, the file commands, and problem matchers.

The runner acts on these outside the sandbox. So the step gets copies in a folder that only it can see, and
what it wrote is read back, judged, and added to the real files once it has ended.
"""

import os
import re
import secrets
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from deedboxd.config.runner_secrets import ACTED_ON, place, scripts_folder
from deedboxd.host import disk, kernel
from deedboxd.policy.context import STEP_FOLDER
from deedboxd.policy.patterns import within
from deedboxd.tools.ci.job_folder import remove_tree

# GitHub takes 1 MiB for a summary. The rest is left for Deedbox's part.
MAX_FILE_BYTES = 900 * 1024
MAX_OUTPUT_BYTES = 64 << 20

_WRITTEN = (*ACTED_ON, "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY", "GITHUB_ARTIFACTS")
_READ = ("GITHUB_ARTIFACTS_LIST",)
_ADD_MATCHER = re.compile(rb"(::add-matcher::|##\[add-matcher\])(/[^\r\n\0]+)(?=\r?\n)")
_IMAGE = re.compile(r"(?i)oci://.*|(?!file://).+@sha(256:[0-9a-f]{64}|384:[0-9a-f]{96}|512:[0-9a-f]{128})")
# Workflows call `deedbox ci` in steps that are in the sandbox already.
_INSIDE = r"""#!/bin/sh
if [ "${0##*/}" = deedbox ]; then
    if [ "$1" != ci ]; then
        echo "deedbox: the daemon is out of this step's reach. Put the step's id in the input exempt" >&2
        exit 125
    fi
    shift
fi
case "$#:$1" in 1:/*) exec bash --noprofile --norc -eo pipefail "$1" ;; esac
while [ $# -gt 0 ]; do
    case $1 in
    --) shift; exec "$@" ;;
    -c) exec bash -c "$2" ;;
    --end) shift ;;
    -*) echo "deedbox: $1 has no effect, since the action's inputs hold for the whole job" >&2
        case $1 in *=*) shift ;; *) shift 2 ;; esac ;;
    *) exec "$@" ;;
    esac
done
"""


class FileCommands:
    def __init__(self, job_folder: str, outer: Mapping[str, str]) -> None:
        self._outer, self._job_folder = outer, job_folder
        self.folder = f"{job_folder}/step-{secrets.token_hex(6)}"
        os.mkdir(self.folder)
        names = [name for name in (*_WRITTEN, *_READ) if outer.get(name)]
        for name in names:
            text = disk.peek(outer[name]) if name in _READ else ""
            Path(self.folder, name).write_bytes(os.fsencode(text))
        # The variables that name the copies.
        self.env = {name: f"{STEP_FOLDER}/{name}" for name in names}
        self.script = ""

    def with_script_copied(self, words: Sequence[bytes]) -> list[bytes]:
        """A command line, in which each script that the runner wrote has given way to a copy."""
        folder = scripts_folder(self._outer)
        if not folder:
            return list(words)
        named = re.compile(re.escape(os.fsencode(folder)) + rb"/([\w.-]+)(?![\w./-])")

        def copy(found: re.Match[bytes]) -> bytes:
            path, name = os.fsdecode(found[0]), os.fsdecode(found[1])
            if os.path.islink(path) or not os.path.isfile(path):
                return found[0]
            shutil.copy(path, f"{self.folder}/{name}")
            self.script = self.script or disk.peek(path)
            return os.fsencode(f"{STEP_FOLDER}/{name}")

        return [named.sub(copy, word) for word in words]

    def add_inner_deedbox(self) -> str:
        """Returns the folder to put on the step's PATH."""
        os.mkdir(self.folder + "/bin")
        for name in ("deedbox", "deedbox-shell"):
            disk.replace(f"{self.folder}/bin/{name}", _INSIDE.encode(), 0o755)
        return STEP_FOLDER + "/bin"

    def read(self, name: str, limit: int = MAX_FILE_BYTES) -> bytes:
        """What the step wrote, up to a byte past the limit."""
        return read_plain_file(f"{self.folder}/{name}", limit)

    def tell_runner(self, name: str, content: bytes) -> None:
        if content and self._outer.get(name):
            flags = os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK
            with open(kernel.open_real(place(self._outer, name), flags), "ab") as file:
                file.write(content)

    def artifacts(self, text: str, on_host: Callable[[str], str]) -> Iterator[tuple[str, bool]]:
        """Each line of GITHUB_ARTIFACTS, and whether the runner may have it. It hashes the files named."""
        workspace = place(self._outer, "GITHUB_WORKSPACE")
        for line in map(str.strip, text.replace("\0", "").splitlines()):
            if line.startswith("#") or not line or _IMAGE.fullmatch(line):
                yield line, True
            else:
                path = on_host(os.path.join(workspace, re.sub("(?i)^file://", "", line)))
                allowed = within(path, self._job_folder) or (within(path, workspace) and "/.git/" not in path)
                yield ("file://" + path, True) if allowed and path.isprintable() else (line, False)

    def with_matchers_copied(self, output: bytes, on_host: Callable[[str], str]) -> bytes:
        """Output in which each problem matcher has a path that the runner can read."""

        def copy(found: re.Match[bytes]) -> bytes:
            inside = os.fsdecode(found[2])
            path = on_host(inside)
            if not path or path == os.path.realpath(inside):
                return found[0]
            kept = f"{self._job_folder}/matcher-{secrets.token_hex(6)}.json"
            Path(kept).write_bytes(read_plain_file(path, MAX_FILE_BYTES))
            return found[1] + os.fsencode(kept)

        return _ADD_MATCHER.sub(copy, output) if b"add-matcher" in output else output

    def close(self) -> None:
        remove_tree(self.folder)


def read_plain_file(path: str, limit: int) -> bytes:
    """A file that a step could have replaced. A link or a pipe reads as nothing."""
    with suppress(OSError), open(_open_without_links(path), "rb") as file:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            return file.read(limit + 1)
    return b""


def _open_without_links(path: str) -> int:
    """A session's /tmp is reached through /proc/PID/root, which is the one link that is followed."""
    through_proc = re.fullmatch(r"(/proc/\d+/root)(/.*)", path, re.DOTALL)
    start, rest = through_proc.groups() if through_proc else ("/", path)
    root = os.open(start, os.O_PATH | os.O_DIRECTORY)
    try:
        return kernel.open_real(rest, os.O_RDONLY | os.O_NONBLOCK, root=root)
    finally:
        os.close(root)
