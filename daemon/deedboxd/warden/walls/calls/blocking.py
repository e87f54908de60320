"""Makes a call that may block on a run's behalf, and lets a signal end it as it would end the caller's own.

Once the warden has read a call, the kernel lets only a fatal signal wake the caller. So one thread looks at
the callers that wait, and interrupts the warden's call when its caller has a signal pending, or is gone.
It trusts /proc. A session can hold at most MAX_BLOCKED of the warden's threads.
"""

import errno
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from deedboxd.host import procfs
from deedboxd.warden.walls.calls.listener import Call, Listener

MAX_BLOCKED = 1024
# The kernel's own answer to an interrupted call. It becomes EINTR, or a restart under SA_RESTART.
ERESTARTSYS = 512
_INTERRUPT = signal.SIGURG
_LOOK_SECONDS = 0.05

_room = threading.BoundedSemaphore(MAX_BLOCKED)
_changed = threading.Condition()
_watched: dict[Callable[[], None], tuple[Listener, Call]] = {}


def install() -> None:
    """Call it once, on the warden's main thread."""
    signal.signal(_INTERRUPT, lambda *_: None)
    threading.Thread(target=_look_at_callers, daemon=True).start()


def start(listener: Listener, call: Call, work: Callable[[], None]) -> None:
    """Runs `work` on a thread of its own. Raises EAGAIN, without running it, if too many block already.

    `work` answers the call, or raises OSError to fail it. It must block through ctypes, since Python's own
    wrappers try again after EINTR.
    """

    def run() -> None:
        try:
            with watching(listener, call, partial(signal.pthread_kill, threading.get_ident(), _INTERRUPT)):
                work()
        except InterruptedError:
            listener.finish(call, interrupted(call))
        except OSError as error:
            listener.finish(call, error.errno or errno.EIO)
        finally:
            _room.release()

    if not _room.acquire(blocking=False):
        raise OSError(errno.EAGAIN, "too many calls are blocked")
    threading.Thread(target=run, daemon=True).start()


@contextmanager
def watching(listener: Listener, call: Call, interrupt: Callable[[], None]) -> Iterator[None]:
    """Within the block, `interrupt` is called again and again while the caller has a signal, or is gone."""
    with _changed:
        _watched[interrupt] = (listener, call)
        _changed.notify()
    try:
        yield
    finally:
        with _changed:
            del _watched[interrupt]


def interrupted(call: Call) -> int:
    """The errno for a call that was cut short. A thread with no signal would see ERESTARTSYS itself."""
    return ERESTARTSYS if _was_signalled(call.pid) else errno.EINTR


def _look_at_callers() -> None:
    while True:
        with _changed:
            _changed.wait_for(lambda: _watched)
        time.sleep(_LOOK_SECONDS)
        with _changed:
            for interrupt, (listener, call) in _watched.items():
                if not listener.is_waiting(call.id) or _was_signalled(call.pid):
                    interrupt()


def _was_signalled(thread: int) -> bool:
    """Whether the kernel has chosen this thread to take a signal.

    A caller sleeps in state S until that happens, and then in state D, from which only a fatal one wakes it.
    """
    try:
        status = procfs.status_of(f"/proc/{thread}/status")
    except OSError:
        return False
    pending = int(status["SigPnd"], 16) | int(status["ShdPnd"], 16)
    return status["State"].startswith("D") and bool(pending & ~int(status["SigBlk"], 16))
