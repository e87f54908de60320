"""A journal that logs each change, and saves nothing."""

from deedboxd.policy.deeds import Kind
from deedboxd.warden.walls.calls.recorder import Recorder
from deedboxd.warden.walls.files.change import Change

_KINDS: dict[str, Kind] = {"delete": "delete", "rename": "rename", "exchange": "rename"}


class PlainJournal:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def is_slow(self, change: Change) -> bool:
        return False

    def before(self, change: Change) -> None:
        kind = _KINDS.get(change.kind, "write")
        self._recorder.record(
            change.process, kind, change.path, change.judgement, destination=change.destination
        )

    def made(self, change: Change) -> None:
        pass

    def failed(self, change: Change) -> None:
        pass
