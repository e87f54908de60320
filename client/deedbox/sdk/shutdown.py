"""Lets a program exit, or fork, with clients still open, and lets a task cancel its calls.

Python freezes gRPC's threads before it frees what is left, and a forked child has none of them. Closing
a channel then waits for them forever, and so does freeing a streaming call whose lock one of them held.
"""

import atexit
import os
import threading
from typing import Protocol, TypeVar
from weakref import WeakSet


class Cancellable(Protocol):
    def cancel(self) -> bool: ...


Call = TypeVar("Call", bound=Cancellable)


class Connected(Protocol):
    def close(self) -> None: ...

    def _detach(self) -> object: ...


clients: WeakSet[Connected] = WeakSet()
_calls: WeakSet[object] = WeakSet()
_thread = threading.local()


class Calls:
    """The streaming calls that threads make within its `with` block, so that another can cancel them."""

    def __init__(self) -> None:
        self._made: list[Cancellable] = []
        self._is_cancelled = False

    def add(self, call: Cancellable) -> None:
        self._made.append(call)
        if self._is_cancelled:
            call.cancel()

    def cancel(self) -> None:
        """Also those that are still to be made."""
        self._is_cancelled = True
        for call in list(self._made):
            call.cancel()

    def __enter__(self) -> None:
        _thread.calls = self

    def __exit__(self, *_: object) -> None:
        del _thread.calls


def streaming(call: Call) -> Call:
    """Every streaming call that a program can hold passes through here."""
    _calls.add(call)
    if hasattr(_thread, "calls"):
        _thread.calls.add(call)
    return call


def _never_free(things: list[object]) -> None:
    if things:
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(things))


def _at_exit() -> None:
    for client in list(clients):
        client.close()
    _never_free([*_calls])


def _in_child() -> None:
    _never_free([*_calls, *(client._detach() for client in clients)])


atexit.register(_at_exit)
os.register_at_fork(after_in_child=_in_child)
