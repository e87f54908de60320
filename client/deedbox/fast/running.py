"""Runs a command in the sandbox as if it were this process: its streams, signals and terminal.

`deedbox run` and the agents' shell wrapper pay for every import here, so messages are built by
field number (see `fields`), and the module works under `python -IS`.
"""

import _signal  # type: ignore[import-not-found]  # `signal` imports enum
import os

from deedbox.api import VERSION, DaemonGone, DeedboxError
from deedbox.api.folders import Folders
from deedbox.fast.dial import dial
from deedbox.fast.fields import Ended, RunRequest, Start
from deedbox.fast.small_grpc import Call, Message, field

TYPE_CHECKING = False
if TYPE_CHECKING:
    from deedbox.fast.terminal import Terminal

_METHOD = "/deedbox.v1.Runs/Run"


def run(
    context: bytes,
    *,
    text: bytes = b"",
    argv: list[bytes] | tuple[bytes, ...] = (),
    session: str = "",
    mode: str = "",
    timeout: float = 0.0,
    shown_text: bytes = b"",
    return_file: bytes = b"",
    dry_run: bool = False,
    step: bytes | None = None,
) -> Message:
    """Returns the run's Ended message, once its output and notices are printed.

    `context` comes from `dial.context`. Call this from the main thread, since it handles signals.
    """
    _fill_closed_streams()
    call, resources = _begin()
    try:
        terminal = _terminal()
        start = [field(Start.CONTEXT, context), field(Start.CLIENT_VERSION, VERSION), *_inherited(terminal)]
        start.append(field(Start.RESOURCES, resources))
        start += [field(Start.TEXT, text), *[field(Start.ARGV, word) for word in argv]]
        start += [field(Start.SESSION, session), field(Start.MODE, mode), field(Start.DRY_RUN, dry_run)]
        start += [field(Start.SHOWN_TEXT, shown_text), field(Start.RETURN_FILE, return_file)]
        if step is not None:
            start.append(field(Start.STEP, step))
        if timeout:
            start.append(field(Start.TIMEOUT_SECONDS, float(timeout)))
        call.send(field(RunRequest.START, b"".join(start)))
        # The relay is loaded while the daemon prepares the run. Until it can pass them on, signals wait.
        blocked = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        call.flush()
        from deedbox.fast.relay import Relay

        ended = Relay(call, terminal).until_ended(blocked)
    except DaemonGone:
        raise DaemonGone("the daemon stopped or died, which ended the command") from None
    finally:
        call.socket.close()
    if version := ended.text(Ended.OTHER_VERSION):
        # `dial` replaces such a daemon, so another client has only just put this one there.
        raise DeedboxError(f"the daemon is version {version}, and this client is {VERSION}. Nothing was run")
    return ended


def _begin() -> tuple[Call, bytes]:
    """The call, and this process's resources, which are loaded while the daemon sets the call up."""
    folders = Folders()
    call = Call(dial(folders), _METHOD)
    from deedbox.fast import resources

    socket = resources.fit_to_run(folders, call.socket)
    return (call if socket is call.socket else Call(socket, _METHOD)), resources.message()


def _terminal() -> "Terminal | None":
    is_tty = [os.isatty(stream) for stream in (0, 1, 2)]
    if not any(is_tty):
        return None
    from deedbox.fast.terminal import Terminal

    return Terminal(is_tty)


def _inherited(terminal: "Terminal | None") -> list[bytes]:
    """The fields of a Start that say what a child of this process would inherit."""
    umask = os.umask(0o077)
    os.umask(umask)
    fields = [field(Start.UMASK, umask), field(Start.MERGE_OUTPUT, os.path.sameopenfile(1, 2))]
    if terminal and any(terminal.is_tty[1:]):
        fields.append(field(Start.TERMINAL, terminal.message()))
    return fields


def _fill_closed_streams() -> None:
    """Otherwise the daemon's socket could take the number of a closed stdin or stdout."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
