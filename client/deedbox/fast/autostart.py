"""Starts, replaces and stops the user's daemon.

The daemon holds `daemon.lock` for life, so a socket without a held lock is stale. Clients take turns
through `daemon.start`, so that many at once start one daemon. That file holds the number of the last
one that a client started.
"""

import _socket
import fcntl
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from deedbox.api import SYSTEM_PATH, VERSION, DaemonGone, DeedboxError
from deedbox.api.folders import Folders
from deedbox.api.text import printable
from deedbox.fast.daemon_socket import dial_running, peer, running_version
from deedbox.fast.more_fields import StopRequest, StopResponse
from deedbox.fast.small_grpc import field, unary

USER_UNIT = "deedbox.service"

_PACKAGE_ROOT = Path(__file__).parents[2]
_PATIENCE_SECONDS = 90
_ANSWER_SECONDS = 20
_MAX_OUTPUT_BYTES = 1 << 20
# The daemon outlives the shell that happened to start it, and takes none of that shell's secrets.
_KEPT_NAMES = {"HOME", "USER", "LOGNAME", "LANG", "TZ", "RUNNER_TRACKING_ID"}
_KEPT_PREFIXES = ("DEEDBOX_", "XDG_", "LC_", "SSL_CERT_", "OTEL_", "GRPC_")


def ensure_daemon(folders: Folders, retire: int = 0) -> _socket.socket:
    """A connection to a daemon of this version. If that is process `retire`, and unused, it is replaced."""
    folders.create()
    with open(folders.start_lock, "ab") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if socket := dial_running(folders):
            version = running_version(folders)
            if version == VERSION and not (retire and peer(socket)[0] == retire):
                return socket
            socket.close()
            if version == VERSION:
                stop(folders, only_if_idle=True, only_if_unused=True)
            elif not stop(folders, only_if_idle=True):
                raise DeedboxError(
                    f"the daemon is version {printable(version) or 'unknown'}, this client is {VERSION}, "
                    "and commands still run under the daemon. Wait for them, or end them with: "
                    "deedbox daemon stop"
                )
        socket = _start(folders)
        if (version := running_version(folders)) != VERSION:
            socket.close()
            raise DeedboxError(
                f"the daemon that started is version {printable(version)}, and this client is {VERSION}. "
                "If systemd starts it, point the unit here with: deedbox daemon install"
            )
        return socket


def stop(folders: Folders, only_if_idle: bool = False, only_if_unused: bool = False) -> bool:
    """Stops the daemon and waits until it has gone. False means that it is busy, and stays."""
    socket = dial_running(folders)
    if not socket:
        return True
    pid = peer(socket)[0]
    try:
        request = field(StopRequest.ONLY_IF_IDLE, only_if_idle)
        request += field(StopRequest.ONLY_IF_UNUSED, only_if_unused)
        if not unary(socket, "/deedbox.v1.Runs/Stop", request, _ANSWER_SECONDS).integer(
            StopResponse.STOPPING
        ):
            return False
    except DeedboxError as error:
        if pid and not only_if_idle:  # too full or too stuck to take the call
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        elif not isinstance(error, DaemonGone):
            raise
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while _is_alive(pid) if pid else is_locked(folders):
        if time.monotonic() > deadline:
            raise DeedboxError(f"the daemon (process {pid}) was told to stop, but still runs")
        time.sleep(0.01)
    return True


def daemon_script() -> Path | None:
    """The deedboxd that was installed with this client, in a virtual environment or under a prefix."""
    for folder in (_PACKAGE_ROOT / "../../../bin", Path(sys.executable).parent):
        if os.access(folder / "deedboxd", os.X_OK):
            return folder.resolve() / "deedboxd"
    return None


def user_unit_path() -> Path:
    config = Folders({**os.environ, "DEEDBOX_HOME": ""}).config
    return Path(config).parent / "systemd/user" / USER_UNIT


def python_environment() -> dict[str, str]:
    """The environment in which this client starts the daemon's code."""
    return daemon_environment(dict(os.environ), str(_PACKAGE_ROOT)) | {"PYTHONUTF8": "1"}


def daemon_environment(env: dict[str, str], package_root: str) -> dict[str, str]:
    """What the daemon keeps of a caller's environment."""
    kept = {
        name: value
        for name, value in env.items()
        if name in _KEPT_NAMES or name.startswith(_KEPT_PREFIXES) or name.lower().endswith("_proxy")
    }
    if kept.get("DEEDBOX_HOME"):
        kept["DEEDBOX_HOME"] = os.path.abspath(kept["DEEDBOX_HOME"])
    # A run may have written any folder on a search path. Only what Deedbox itself is made of stays.
    own = {"LD_LIBRARY_PATH": sys.base_prefix + "/lib", "PYTHONPATH": package_root}
    for name, folder in own.items():
        entries = map(os.path.normpath, env.get(name, "").split(":"))
        kept[name] = ":".join(each for each in entries if each == folder or each.startswith("/nix/store/"))
    # The daemon only hands this one on, to remote callers' runs.
    kept["PATH"] = ":".join(filter(os.path.isabs, env.get("PATH", "").split(":")))
    return {name: value for name, value in kept.items() if value or not name.endswith("PATH")}


def systemctl(*arguments: str) -> subprocess.CompletedProcess[str]:
    """Raises FileNotFoundError where there is no systemd."""
    names = ("HOME", "LANG", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")
    env = {name: os.environ[name] for name in names if name in os.environ} | {"PATH": SYSTEM_PATH}
    return subprocess.run(
        ["systemctl", *arguments], env=env, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
    )


def _start(folders: Folders) -> _socket.socket:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    pid = output_start = 0
    try_systemd = not os.environ.get("DEEDBOX_HOME") and user_unit_path().exists()
    while not (socket := dial_running(folders)):
        if time.monotonic() > deadline:
            raise DeedboxError(
                f"the daemon did not answer within {_PATIENCE_SECONDS} seconds. See {folders.daemon_output}"
            )
        # Otherwise a daemon is on its way up or down.
        if not _is_alive(pid) and not is_locked(folders):
            if pid:
                raise DeedboxError(_start_failure(folders, output_start))
            if try_systemd:
                try_systemd = False
                _start_unit()
            else:
                pid, output_start = _spawn(folders)
        time.sleep(0.01)
    return socket


def _start_unit() -> None:
    """Under its unit the daemon has a cgroup to set limits with. A failure leaves the start to `_spawn`."""
    with suppress(FileNotFoundError):
        systemctl("--user", "start", USER_UNIT)


def _spawn(folders: Folders) -> tuple[int, int]:
    """Returns the daemon's process, and where its output begins."""
    # AppArmor attaches its profile to the script. Neither form imports from the current folder.
    script = daemon_script()
    command = [str(script)] if script else [sys.executable, "-P", "-m", "deedboxd"]
    with open(folders.daemon_output, "ab") as output:
        if output.tell() > _MAX_OUTPUT_BYTES:
            output.truncate(0)
        start = output.seek(0, os.SEEK_END)
        # The shell exits at once, so the daemon is no child of a caller whose process tree gets killed.
        shell = subprocess.run(
            ["/bin/sh", "-c", '"$@" >&2 & echo $!', "sh", *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=output,
            cwd="/",
            env=python_environment(),
            start_new_session=True,
        )
    if not shell.stdout:
        raise DeedboxError(_start_failure(folders, start))
    with suppress(OSError):  # on a full disk, the daemon is only never replaced for its limits
        Path(folders.start_lock).write_bytes(shell.stdout.strip())
    return int(shell.stdout), start


def _start_failure(folders: Folders, output_start: int) -> str:
    lines = os.fsdecode(Path(folders.daemon_output).read_bytes()[output_start:]).splitlines()
    if not lines and not os.statvfs(folders.daemon_output).f_bavail:
        return (
            f"the daemon could not start: the disk is full at {folders.state}. Free some space and try again"
        )
    cause = printable(lines[-1].removeprefix("deedboxd: ")) if lines else "it printed nothing"
    return f"the daemon could not start: {cause} (see {folders.daemon_output}, or run deedbox doctor)"


def _is_alive(pid: int) -> bool:
    try:
        state = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return False
    # A zombie's other threads may still hold its descriptors.
    return state[0] != b"Z" or int(state[17]) > 1


def is_locked(folders: Folders) -> bool:
    try:
        with open(folders.lock, "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False
