"""Lets a run write a guarded file into memory, so that its content is judged before the host gets it.

Writes to an open file are not trapped. So the run is handed a draft in place of the file, and the draft is
read once it is finished: when nobody has it open for writing, or when git examines or closes it. Git gets
its drafts under one descriptor number, on which the filter traps just those two calls.

A run can go on writing to a draft after that, but what was read is a copy, and only the copy is used.
"""

import errno
import os
import resource
from collections.abc import Callable
from typing import NamedTuple

from deedboxd.host import kernel
from deedboxd.host.contents import MAX_BYTES
from deedboxd.warden.walls.calls.listener import Call, Listener
from deedboxd.warden.walls.calls.seccomp import DRAFT_DESCRIPTOR

MAX_DRAFTS = 256
# Is given a draft's content, and the call of git's that waits for it, if one does. It answers that call.
Deliver = Callable[[bytes, Call | None], None]


class Draft(NamedTuple):
    # The warden's own descriptor, for reading.
    file: int
    deliver: Deliver
    # The process that has it as DRAFT_DESCRIPTOR, if one does.
    git: int | None
    # Whether git's fstat shows that it is finished. The C library also makes that call before writing.
    ends_at_fstat: bool


class Drafts:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self.open: list[Draft] = []

    def hand_out(
        self,
        call: Call,
        flags: int,
        content: bytes,
        deliver: Deliver,
        git: int | None,
        ends_at_fstat: bool = False,
    ) -> None:
        """Answers an open with a draft that holds `content`. `git` is the caller, if that is git."""
        if len(self.open) >= MAX_DRAFTS:
            raise OSError(errno.EMFILE, "too many drafts are open")
        if git and not _has_number_free(git):
            git = None
        with open(kernel.memfd_create("draft"), "wb", buffering=0) as memory:
            memory.write(content)
            path = f"/proc/self/fd/{memory.fileno()}"
            with kernel.closed_after(os.open(path, flags & (os.O_ACCMODE | os.O_APPEND))) as theirs:
                self._listener.give_file(call, theirs, flags, DRAFT_DESCRIPTOR if git else None)
                self.open.append(Draft(os.open(path, os.O_RDONLY), deliver, git, ends_at_fstat))

    def examined(self, call: Call, process: int) -> None:
        """Answers a close or an fstat of DRAFT_DESCRIPTOR, which in any other process is an ordinary one."""
        for draft in self.open:
            if draft.git == process and (draft.ends_at_fstat or call.name == "close"):
                self._deliver(draft, call)
                return
        self._listener.proceed(call)

    def deliver_finished(self) -> None:
        for draft in list(self.open):
            if not kernel.has_writer(draft.file):
                self._deliver(draft, None)

    def close(self) -> None:
        while self.open:
            os.close(self.open.pop().file)

    def _deliver(self, draft: Draft, call: Call | None) -> None:
        self.open.remove(draft)
        with open(draft.file, "rb") as file:
            content = file.read(min(os.fstat(draft.file).st_size, MAX_BYTES + 1))
        draft.deliver(content, call)


def _has_number_free(pid: int) -> bool:
    is_in_range = resource.prlimit(pid, resource.RLIMIT_NOFILE)[0] > DRAFT_DESCRIPTOR
    return is_in_range and not os.path.lexists(f"/proc/{pid}/fd/{DRAFT_DESCRIPTOR}")
