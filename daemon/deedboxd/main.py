"""deedboxd: the daemon, in the foreground."""

import argparse
import fcntl
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from deedbox.api import EXIT_FAILED, VERSION, DeedboxError
from deedbox.api.folders import Folders, short_path
from deedboxd.errors import Refusal
from deedboxd.host import resources, systemd

_TICK_SECONDS = 1.0
_GRACE_SECONDS = 2


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="deedboxd",
        description="The Deedbox daemon, in the foreground. The deedbox command starts it when none runs.",
        epilog="Its folders are under DEEDBOX_HOME when that is set, and otherwise the XDG ones.",
    )
    parser.add_argument("--version", action="version", version=f"deedboxd {VERSION}")
    parser.parse_args()
    if sys.getfilesystemencoding() != "utf-8":  # or an accent in a profile would match no file
        os.execve(
            sys.executable,
            [sys.executable, "-X", "utf8", *sys.orig_argv[1:]],
            os.environ | {"PYTHONUTF8": "1"},
        )
    logging.basicConfig(level=logging.INFO, handlers=[systemd.log_handler()], format="%(message)s")
    try:
        _reset_signals()
        resources.lift_soft_limits()
        folders = Folders()
        folders.create()
        os.chdir("/")
        _take_lock(folders)
        _serve(folders, systemd.Notifier())
    except (DeedboxError, Refusal, OSError) as error:
        print(f"deedboxd: {error}", file=sys.stderr)
        return EXIT_FAILED
    return 0


def _reset_signals() -> None:
    """Ignored and blocked signals pass through exec, so a starter's would reach every run."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


def _take_lock(folders: Folders) -> None:
    """Holds the lock for life. A client that looks at it holds it for a moment, hence the retries."""
    lock = os.open(folders.lock, os.O_RDWR | os.O_CREAT, 0o600)
    for _ in range(20):
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Written in place, so that a daemon that has run before still starts on a full disk.
            os.ftruncate(lock, os.write(lock, f"{VERSION}\n".encode()))
            return
        time.sleep(0.05)
    raise Refusal(f"a daemon already runs for {folders.state}. Stop it with: deedbox daemon stop")


def _serve(folders: Folders, notifier: systemd.Notifier) -> None:
    from deedboxd.rpc.remote.listener import Listener
    from deedboxd.rpc.server import answers, build_server
    from deedboxd.runs.daemon import Daemon

    daemon = Daemon(folders)
    remote = Listener(daemon)
    try:
        server = build_server(daemon)
        for stale in (folders.socket, folders.socket_link):
            Path(stale).unlink(missing_ok=True)
        address = "unix:" + short_path(folders.socket)[1]
        server.add_insecure_port(address)
        os.chmod(folders.socket, 0o600)
        if folders.socket_link != folders.socket:
            os.symlink(folders.socket, folders.socket_link)
        _handle_signals(daemon.stopping.set, notifier)
        identity = _identity(folders)
        remote.follow()
        server.start()
        logging.info("deedboxd %s listens at %s", VERSION, folders.socket, extra={"deedbox_version": VERSION})
        notifier.send("READY=1")

        while not daemon.stopping.wait(min(_TICK_SECONDS, (notifier.watchdog_seconds or 60) / 3)):
            if _identity(folders) != identity:
                logging.warning("stopping, since the socket or its folder was removed")
                break
            remote.follow()
            if notifier.watchdog_seconds and answers(address, notifier.watchdog_seconds / 2):
                notifier.send("WATCHDOG=1")

        notifier.send("STOPPING=1")
        daemon.stopping.set()
        # New calls are refused first, while those in flight hear how their runs ended.
        stopping = [server.stop(_GRACE_SECONDS), *remote.stop(_GRACE_SECONDS)]
    finally:
        daemon.close()
    for stopped in stopping:
        stopped.wait()


def _handle_signals(stop: Callable[[], None], notifier: systemd.Notifier) -> None:
    def reload(*_: object) -> None:
        # Profiles, rules and trust records are checked for changes at each run, so nothing is stale.
        notifier.reloading()
        logging.info("reloaded: changed profiles and rules apply from the next run")
        notifier.send("READY=1")

    signal.signal(signal.SIGHUP, reload)
    for number in (signal.SIGTERM, signal.SIGINT):
        # A handler may interrupt the main thread while it holds the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop).start())


def _identity(folders: Folders) -> list[int] | None:
    """Changes when clients can no longer find this daemon."""
    try:
        return [os.stat(path).st_ino for path in (folders.socket_link, folders.lock)]
    except OSError:
        return None
