"""Finds the denials that an agent has not heard of yet."""

import threading

from deedboxd.log.reader import Selection
from deedboxd.log.store import Log
from deedboxd.policy.deeds import Deed

_MAX_SESSIONS = 1024


class UnheardDenials:
    """Keeps each session's place in the log, so that a look costs only what was written since the last."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._lock = threading.Lock()
        self._places: dict[str, int] = {}

    def follow(self, session: str) -> None:
        """From now on, remembers which of the session's denials the agent has not heard of."""
        with self._lock:
            if session not in self._places:
                self._move(session, self._log.head().seq)

    def denials(self, session: str) -> list[Deed]:
        """Those since the last call, or if it was not followed, its last run's. Not a hook's own refusals."""
        with self._lock, self._log.reader() as reader:
            place = self._places.get(session)
            self._move(session, reader.head.seq)
            selection = Selection(session=session, denied=True, last=int(place is None))
            runs = reader.runs(selection, place or 0)
            return [deed for run in runs for deed in run.deeds if deed.pid and not deed.probe]

    def _move(self, session: str, place: int) -> None:
        self._places.pop(session, None)
        self._places[session] = place
        if len(self._places) > _MAX_SESSIONS:
            del self._places[next(iter(self._places))]
