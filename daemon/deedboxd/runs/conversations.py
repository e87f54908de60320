"""What Deedbox remembers of an agent's conversation. It is on disk, since one can outlast a daemon."""

import os
import re
import threading
import time
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from deedbox.api.folders import Folders
from deedboxd.host.state_file import read_state, write_state
from deedboxd.policy.patterns import within

_VERSION = 1
_KEEP_SECONDS = 90 * 86400
_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)
_lock = threading.Lock()


class Conversation(msgspec.Struct, frozen=True):
    # Where it began. This selects its project.
    folder: str
    # The branch and commit that the agent last heard of.
    head: str = ""
    # The other folders that the agent's command line named, when its hook last called.
    added: tuple[str, ...] = ()
    # The same, as they were typed.
    typed: tuple[str, ...] = ()


def find(folders: Folders, session: str) -> Conversation | None:
    """The conversation with this session name, if it is one and its folder is still there."""
    found = _load(folders, session) if _NAME.fullmatch(session) else None
    return found if found and os.path.isdir(found.folder) else None


def join(folders: Folders, session: str, origin: str, typed: tuple[str, ...]) -> Conversation:
    """The conversation, which begins at `origin` if it is new, or is resumed after its folder has gone."""
    with _lock:
        if (found := _load(folders, session)) and (found.folder == origin or os.path.isdir(found.folder)):
            now = _with_folders(found, origin, typed)
            return found if now == found else _save(folders, session, now)
        _forget_old(folders)
        return _save(folders, session, _with_folders(Conversation(origin), origin, typed))


def _with_folders(conversation: Conversation, origin: str, typed: tuple[str, ...]) -> Conversation:
    """A relative name is resolved when it is first heard, since the agent may change its folder later."""
    paths = {name: name if within(name, "~") else os.path.join(origin, name) for name in typed}
    paths.update(zip(conversation.typed, conversation.added, strict=False))
    return replace(conversation, added=tuple(paths[name] for name in typed), typed=typed)


def tell_head(folders: Folders, session: str, head: str) -> None:
    with _lock:
        if found := _load(folders, session):
            _save(folders, session, replace(found, head=head))


def _path(folders: Folders, session: str = "") -> str:
    return f"{folders.state}/conversations/{session}"


def _load(folders: Folders, session: str) -> Conversation | None:
    fix = "remove it, or start a new conversation"
    return read_state(_path(folders, session), Conversation, _VERSION, fix)


def _save(folders: Folders, session: str, conversation: Conversation) -> Conversation:
    write_state(_path(folders, session), conversation, _VERSION)
    return conversation


def _forget_old(folders: Folders) -> None:
    with suppress(FileNotFoundError), os.scandir(_path(folders)) as entries:
        for entry in entries:
            if entry.stat().st_mtime < time.time() - _KEEP_SECONDS:
                os.unlink(entry)
