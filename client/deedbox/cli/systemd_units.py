"""Installs the daemon as a systemd service, from the files in `units`."""

import os
import pwd
from pathlib import Path

from deedbox.api import DeedboxError
from deedbox.api.folders import Folders
from deedbox.fast import autostart

FILES = {"user": autostart.USER_UNIT, "system": "deedbox@.service", "apparmor": "deedbox.apparmor"}

_PLACEHOLDER = "/usr/local/bin/deedboxd"
_FOLDER_VARIABLES = ("DEEDBOX_HOME", "XDG_STATE_HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME")
# systemd refuses some of these in a program's path, and AppArmor reads the others as patterns.
_SPECIAL = "\"'\\$*?[]{}^"


def render(kind: str) -> str:
    """One of FILES, for this installation."""
    script = autostart.daemon_script()
    if not script:
        raise DeedboxError("cannot find the deedboxd that belongs to this client. Install Deedbox with pip")
    text = (Path(__file__).parent.parent / "units" / FILES[kind]).read_text()
    if kind == "apparmor":
        return text.replace(_PLACEHOLDER, _quoted(str(script)))
    lines = [_quoted(str(script))]
    if kind == "user":  # the user's manager has not read the shell's start-up files
        env = autostart.python_environment()
        lines += [
            "Environment=" + _quoted(f"{name}={env[name]}") for name in _FOLDER_VARIABLES if env.get(name)
        ]
    return text.replace(_PLACEHOLDER, "\n".join(lines).replace("%", "%%"))


def install_user() -> str:
    _systemctl("--user", "show-environment")
    if not autostart.stop(Folders(), only_if_idle=True):
        raise DeedboxError("commands still run under the daemon. Wait, or end them with: deedbox daemon stop")
    return _install("--user", autostart.user_unit_path(), render("user"), autostart.USER_UNIT)


def install_system(account: str) -> str:
    try:
        pwd.getpwnam(account)
    except KeyError:
        raise DeedboxError(f"there is no account named {account!r}") from None
    if os.geteuid():
        raise DeedboxError("only root can install a system unit. Without --system, the unit is your own")
    _systemctl("--system", "show-environment")
    path = Path("/etc/systemd/system") / FILES["system"]
    return _install("--system", path, render("system"), f"deedbox@{account}.service")


def _install(scope: str, path: Path, text: str, unit: str) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    _systemctl(scope, "daemon-reload")
    _systemctl(scope, "enable", unit)
    _systemctl(scope, "restart", unit)
    return f"Wrote {path}, and started {unit}. To undo: systemctl {scope} disable --now {unit}"


def _systemctl(*arguments: str) -> None:
    try:
        result = autostart.systemctl(*arguments)
    except FileNotFoundError:
        raise DeedboxError("this machine has no systemd. Deedbox starts its daemon without it") from None
    if result.returncode:
        raise DeedboxError(f"systemctl {' '.join(arguments)} failed: {' '.join(result.stderr.split())}")


def _quoted(text: str) -> str:
    if not text.isprintable() or any(char in _SPECIAL for char in text):
        raise DeedboxError(
            f"{text!r} cannot go in a unit or profile. Choose a path without any of {_SPECIAL}"
        )
    return f'"{text}"'
