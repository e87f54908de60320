"""Serves a socket in a session's read-only /dev, through which its runs ask the daemon for one thing.

Trusts: nothing that comes over it. No other session sees it, and the warden lets a run connect only if its
launch names the socket.
Guarantees: one request at a time, of a bounded size, on one thread that ends with the session.
"""

import socket
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress

from deedbox.api.folders import short_path
from deedboxd.host.kernel import closed_after
from deedboxd.runs.sessions import Session

_WAIT_SECONDS = 30

# Turns a request into the parts of its reply.
Answerer = Callable[[bytes], Iterable[bytes]]


def serve(session: Session, inside: str, max_bytes: int, answer: Answerer) -> None:
    """A request that is too long reaches `answer` cut to one byte over the limit."""
    folder, path = short_path(session.scratch + inside)
    with closed_after(folder):
        listener = socket.create_server(path, family=socket.AF_UNIX)
    listener.settimeout(1)

    def answer_each() -> None:
        with listener:
            while not session.ending:
                with suppress(OSError), listener.accept()[0] as client, client.makefile("rb") as request:
                    client.settimeout(_WAIT_SECONDS)
                    for part in answer(request.read(max_bytes + 1)):
                        client.sendall(part)

    threading.Thread(target=answer_each, daemon=True).start()
