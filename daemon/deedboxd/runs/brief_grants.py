"""Keeps the grants that a person made for one run, or for one session. They are in memory only.

Trusts: whoever adds one, who has checked it as `deedbox allow` does.
Guarantees: a grant for once goes to one run alone, in its project, and in its session if it names one.
"""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec import Struct

from deedboxd.policy.profile import Setting
from deedboxd.runs.approvals import UNUSED_SECONDS
from deedboxd.runs.sessions import Session


class _Brief(Struct, frozen=True):
    setting: Setting
    root: str
    # Empty for any session.
    session_name: str
    made: float
    # The session that it lasts for. Without one, it is for once.
    lasts: Session | None

    def is_over(self) -> bool:
        return bool(self.lasts.ending) if self.lasts else time.time() > self.made + UNUSED_SECONDS


class BriefGrants:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._all: list[_Brief] = []

    def add(
        self, settings: Sequence[Setting], root: str, session_name: str = "", lasts: Session | None = None
    ) -> None:
        with self._lock:
            self._all += (_Brief(each, root, session_name, time.time(), lasts) for each in settings)

    def waiting(self, root: str, session_name: str | None = None) -> tuple[Setting, ...]:
        """Those that the session's next run would get. With no name, all of the project's."""
        with self._lock:
            return tuple(dict.fromkeys(each.setting for each in self._matching(root, session_name)))

    def lasting(self, root: str, session_name: str) -> tuple[Setting, ...]:
        """Those that last for the session, and so can be used without being spent."""
        with self._lock:
            found = self._matching(root, session_name)
        return tuple(dict.fromkeys(each.setting for each in found if each.lasts))

    @contextmanager
    def taken(self, root: str, session_name: str) -> Iterator[tuple[Setting, ...]]:
        """The grants for a run that is being prepared. If that is refused, they wait for the next."""
        with self._lock:
            found = self._matching(root, session_name)
            spent = [each for each in found if not each.lasts]
            self._all = [each for each in self._all if each not in spent]
        try:
            yield tuple(dict.fromkeys(each.setting for each in found))
        except BaseException:
            with self._lock:
                self._all += spent
            raise

    def remove(self, settings: Sequence[Setting], root: str) -> None:
        with self._lock:
            self._all = [each for each in self._all if each.root != root or each.setting not in settings]

    def _matching(self, root: str, session_name: str | None) -> list[_Brief]:
        """Call it with the lock held."""
        self._all = [each for each in self._all if not each.is_over()]
        found = [each for each in self._all if each.root == root]
        if session_name is None:
            return found
        return [each for each in found if each.session_name in ("", session_name)]
