"""What Deedbox remembers of an agent's conversation. It is on disk, since one can outlast a daemon."""

import json
import os
import re
import threading
import time
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from deedbox.api.folders import Folders
from deedboxd.errors import Refusal
from deedboxd.host import disk

_VERSION = 1
_KEEP_SECONDS = 90 * 86400
_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)
_lock = threading.Lock()


class Conversation(msgspec.Struct, frozen=True):
    # Where it began. This selects its project.
    folder: str
    # The branch and commit that the agent last heard of.
    head: str = ""
    version: int = _VERSION


def folder_of(folders: Folders, session: str) -> str | None:
    """Where the conversation with this session name began, if it is one."""
    found = _load(folders, session) if _NAME.fullmatch(session) else None
    return found.folder if found else None


def join(folders: Folders, session: str, origin: str) -> Conversation:
    """The conversation, which begins at `origin` if it is new, or is resumed after its folder has gone."""
    with _lock:
        if (found := _load(folders, session)) and (found.folder == origin or os.path.isdir(found.folder)):
            return found
        _forget_old(folders)
        return _save(folders, session, Conversation(origin))


def tell_head(folders: Folders, session: str, head: str) -> None:
    with _lock:
        if found := _load(folders, session):
            _save(folders, session, replace(found, head=head))


def _path(folders: Folders, session: str = "") -> str:
    return f"{folders.state}/conversations/{session}"


def _load(folders: Folders, session: str) -> Conversation | None:
    path = _path(folders, session)
    if (content := disk.read(path)) is None:
        return None
    with suppress(ValueError, msgspec.ValidationError):
        if (found := msgspec.convert(json.loads(content), Conversation)).version == _VERSION:
            return found
    raise Refusal(f"{path} is damaged, or from a newer Deedbox. Remove it, or start a new conversation")


def _save(folders: Folders, session: str, conversation: Conversation) -> Conversation:
    os.makedirs(_path(folders), 0o700, exist_ok=True)
    disk.replace(_path(folders, session), json.dumps(msgspec.structs.asdict(conversation)).encode(), 0o600)
    return conversation


def _forget_old(folders: Folders) -> None:
    with suppress(FileNotFoundError), os.scandir(_path(folders)) as entries:
        for entry in entries:
            if entry.stat().st_mtime < time.time() - _KEEP_SECONDS:
                os.unlink(entry)
