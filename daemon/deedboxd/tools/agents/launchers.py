"""The small scripts that agents' settings point to.

They live in the daemon's own folder, where no run can change them, and their paths outlast an upgrade.
"""

import os
import re
import shlex
import sys

from deedbox import api
from deedbox.api.folders import Folders
from deedboxd.host import disk

PACKAGE = os.path.dirname(os.path.abspath(api.__path__[0]))

_MARK = "# Written by `deedbox install`.\n"
# What the kernel takes as an interpreter's path after `#!`.
_INTERPRETER = re.compile("[!-~]{1,120}")
_CLAUDE_SHELL = """\
# Claude Code starts its commands through this, but also the user's hooks, status line and MCP servers.
# Only those get CLAUDE_PROJECT_DIR. The variable could be inherited, so two marks of a command overrule
# it, neither of which the command's text can remove. Whatever is left in doubt goes to the sandbox.
case "${{CLAUDE_PROJECT_DIR:+set}} ${{AI_AGENT-}}" in
*_agent) ;;
set*)
    case "$1" in
    *' && pwd -P >| '*) ;;
    *) exec /bin/sh -c "$1" ;;
    esac
    ;;
esac
{start}"""


class Launchers:
    def __init__(self, folders: Folders) -> None:
        self.folder = folders.config + "/bin"
        self.plain = self.folder + "/deedbox"
        # The same program under a name that an agent's own ask rule can match.
        self.ask = self.folder + "/deedbox-ask"
        # And under one for an allow rule. It takes nothing but a wrapped command.
        self.allow = self.folder + "/deedbox-allow"
        self.claude_shell = self.folder + "/claude-shell"

    def scripts(self) -> dict[str, bytes]:
        plain, allow = (_script(f"{name}({self.folder!a})") for name in ("command", "allowed_command"))
        shell = f"#!/bin/sh\n{_MARK}" + _CLAUDE_SHELL.format(start=_from_shell(_code("claude_shell()")))
        scripts = {self.plain: plain, self.ask: plain, self.allow: allow, self.claude_shell: shell}
        return {path: os.fsencode(text) for path, text in scripts.items()}

    def stale(self) -> list[str]:
        """The scripts that are missing, or that start another copy of Deedbox."""
        scripts = self.scripts().items()
        return [path for path, text in scripts if not os.access(path, os.X_OK) or disk.read(path) != text]

    def write(self) -> None:
        os.makedirs(self.folder, 0o700, exist_ok=True)
        for path, text in self.scripts().items():
            disk.replace(path, text, 0o700)
            os.chmod(path, 0o700)

    def provide(self) -> None:
        """Writes the scripts that wrapped commands need, for a hook that `install` did not set up."""
        if not all(map(os.path.exists, (self.plain, self.ask, self.allow))):
            self.write()


def _script(call: str) -> str:
    if _INTERPRETER.fullmatch(sys.executable):
        return f"#!{sys.executable} -IS\n{_MARK}{_code(call)}\n"
    return f"#!/bin/sh\n{_MARK}{_from_shell(_code(call))}"


def _code(call: str) -> str:
    """For `python -IS`, which starts faster and keeps out PYTHONPATH: that may lead into a project."""
    root = os.path.dirname(PACKAGE)
    return f"import sys; sys.path.append({root!a}); from deedbox import launch; launch.{call}"


def _from_shell(code: str) -> str:
    return f'exec {shlex.join([sys.executable, "-IS", "-c", code])} "$@"\n'
