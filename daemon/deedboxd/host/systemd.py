"""Talks to systemd when it started the daemon: sd_notify(3), and the journal's native protocol."""

import logging
import os
import socket
import sys
import time
from contextlib import suppress

_JOURNAL = "/run/systemd/journal/socket"
_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}


class Notifier:
    """Takes systemd's variables out of the environment, so that no child speaks for the daemon."""

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        microseconds = os.environ.pop("WATCHDOG_USEC", "")
        is_ours = os.environ.pop("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self.watchdog_seconds = int(microseconds) / 1e6 if is_ours and microseconds.isdecimal() else None

    def send(self, state: str) -> None:
        if self._address:
            with suppress(OSError):
                _send(self._address, state.encode())

    def reloading(self) -> None:
        self.send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")


def log_handler() -> logging.Handler:
    """The journal when stderr leads there, and stderr otherwise."""
    stderr = os.fstat(2)
    if os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}":
        return JournalHandler(_JOURNAL)
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    return handler


class JournalHandler(logging.Handler):
    """Sends records with fields: `extra={"deedbox_run": id}` becomes DEEDBOX_RUN."""

    def __init__(self, address: str) -> None:
        super().__init__()
        self._address = address

    def emit(self, record: logging.LogRecord) -> None:
        fields = {
            "MESSAGE": self.format(record),
            "PRIORITY": _PRIORITIES.get(record.levelno, 2),
            "SYSLOG_IDENTIFIER": "deedboxd",
            "CODE_FILE": record.pathname,
            "CODE_LINE": record.lineno,
        } | {name.upper(): value for name, value in vars(record).items() if name.startswith("deedbox_")}
        try:
            _send(self._address, b"".join(_journal_field(name, str(fields[name])) for name in fields))
        except OSError:
            print(fields["MESSAGE"], file=sys.stderr)


def _journal_field(name: str, value: str) -> bytes:
    """The form with a length, in which a newline cannot begin another field."""
    data = os.fsencode(value)
    return name.encode() + b"\n" + len(data).to_bytes(8, "little") + data + b"\n"


def _send(address: str, data: bytes) -> None:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.settimeout(1)
        sender.sendto(data, address)
