"""Where a user's daemon keeps its socket, log, caches and settings."""

import os
import sys

from deedbox.api import SYSTEM_PATH, DeedboxError

_OWN_NAMES = ("daemon.", "log.sqlite", "trust.json", "profile.toml", "cache")


class Folders:
    """The daemon's folders: all under DEEDBOX_HOME when that is set, otherwise the XDG ones."""

    def __init__(self, env: "dict[str, str] | os._Environ[str]" = os.environ) -> None:
        if own := env.get("DEEDBOX_HOME"):
            self.runtime = self.state = self.config = os.path.abspath(own)
            self.cache = self.state + "/cache"
        else:
            home = env.get("HOME") or os.path.expanduser("~")

            def xdg(name: str, default: str) -> str:
                folder = env.get(name, "")
                return (folder if os.path.isabs(folder) else default) + "/deedbox"

            self.state = xdg("XDG_STATE_HOME", home + "/.local/state")
            self.config = xdg("XDG_CONFIG_HOME", home + "/.config")
            self.cache = xdg("XDG_CACHE_HOME", home + "/.cache")
            # su and containers often pass on a runtime folder that is absent or someone else's.
            runtime = env.get("XDG_RUNTIME_DIR", "")
            self.runtime = runtime + "/deedbox" if _is_own(runtime) else self.state
        self.socket = self.runtime + "/daemon.sock"
        # One daemon serves a log. Callers with and without XDG_RUNTIME_DIR meet at these two.
        self.socket_link = self.state + "/daemon.sock"
        self.lock = self.state + "/daemon.lock"
        self.start_lock = self.state + "/daemon.start"
        self.daemon_output = self.state + "/daemon.err"
        self.log = self.state + "/log.sqlite"
        self.trust = self.state + "/trust.json"
        self.user_profile = self.config + "/profile.toml"

    def all(self) -> tuple[str, ...]:
        """Every folder, once. None of them is within a run's reach."""
        return tuple(dict.fromkeys((self.runtime, self.state, self.config, self.cache)))

    def create(self) -> None:
        """Makes the folders. Their mode is all that keeps other users from the socket and the log."""
        for folder in self.all():
            try:
                os.makedirs(folder, 0o700, exist_ok=True)
                if folder in (self.runtime, self.state):
                    _make_private(folder)
            except OSError as error:
                raise DeedboxError(
                    f"cannot use the folder {folder}: {error.strerror}. Set DEEDBOX_HOME to a writable one"
                ) from None


def own_path() -> str:
    """The PATH of all that Deedbox starts outside: the system's folders, then the one of its own Python."""
    return f"{SYSTEM_PATH}:{os.path.dirname(sys.executable)}"


def short_path(socket: str) -> tuple[int, str]:
    """A path to the socket that fits sun_path's 108 bytes. It holds while the descriptor is open."""
    folder, name = os.path.split(socket)
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    return descriptor, f"/proc/self/fd/{descriptor}/{name}"


def _is_own(folder: str) -> bool:
    try:
        return os.path.isabs(folder) and os.stat(folder).st_uid == os.geteuid()
    except OSError:
        return False


def _make_private(folder: str) -> None:
    status = os.stat(folder)
    if status.st_uid != os.geteuid():
        raise DeedboxError(f"{folder} belongs to another user. Set DEEDBOX_HOME to a folder of your own")
    if status.st_mode & 0o077:
        entries = list(os.scandir(folder))
        ours = all(e.name.startswith(_OWN_NAMES) and os.lstat(e).st_uid == status.st_uid for e in entries)
        if not ours or status.st_mode & 0o1000:
            raise DeedboxError(
                f"{folder} is open to other users and is not Deedbox's alone. "
                "Set DEEDBOX_HOME to a new folder, or run chmod 700 on this one"
            )
        os.chmod(folder, 0o700)
