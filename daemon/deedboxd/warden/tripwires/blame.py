"""Says whether a change to a guarded file is a run's or the user's own, which the kernel does not tell.

The watcher refuses such a change, so a run can make it only by a race inside a call that was let go.
Times are the wall clock's, as those of files are.
"""

_SLOT_SECONDS = 0.01
# A file's time lags the clock by up to a tick, and a call that was let go takes a moment to be made.
_SLOTS_BEFORE, _SLOTS_AFTER = 5, 1
# A call that was let go this long before a check is taken to have finished.
_SETTLE_SECONDS = 0.5


class Blame:
    def __init__(self, now: float) -> None:
        self._since = now
        self._active = float("-inf")
        self._slots: set[int] = set()
        self._has_tried = False

    def note_call(self, now: float) -> None:
        """A call that may change a file is about to be let go."""
        self._active = now
        self._slots.add(int(now / _SLOT_SECONDS))

    def note_refusal(self) -> None:
        """The run was seen to try a guarded file, so from now on it loses the benefit of the doubt."""
        self._has_tried = True

    def note_rest(self) -> None:
        """Every call that was let go has ended, and what it changed has been seen."""
        self._active = float("-inf")

    @property
    def is_quiet(self) -> bool:
        """Whether all that the run may have changed has been seen."""
        return self._active <= self._since - _SETTLE_SECONDS

    def is_stale(self, now: float) -> bool:
        """Whether the user may have changed something in the quiet since the last check."""
        return self.is_quiet and now - self._since > _SETTLE_SECONDS / 10

    def is_suspect(self, changed: float | None, now: float) -> bool:
        """`changed` is the time of the change, where that says anything."""
        if self.is_quiet:
            return False
        # A file server's clock may be anywhere, and a file in a renamed folder keeps its old time.
        if self._has_tried or changed is None or not self._since - 2 * _SLOT_SECONDS <= changed <= now:
            return True
        slot = int(changed / _SLOT_SECONDS)
        return not self._slots.isdisjoint(range(slot - _SLOTS_BEFORE, slot + _SLOTS_AFTER + 1))

    def checked(self, began: float) -> None:
        """Every change from before that time has been seen."""
        self._since = began
        oldest = (began - _SETTLE_SECONDS) / _SLOT_SECONDS
        self._slots = {slot for slot in list(self._slots) if slot > oldest}
