"""Turns a command into a `deedbox run` of it, and back. No I/O."""

import shlex
from collections.abc import Sequence
from typing import Literal, get_args

from msgspec import Struct

from deedboxd.tools.agents.launchers import Launchers

# Which of the installed rules about wrapped commands should match: none, the one that asks, or that allows.
Under = Literal["", "ask", "allow"]

_DENY = "--deny-tool="


class Wrapper(Struct, frozen=True):
    """The wrapped form for one conversation."""

    launchers: Launchers
    agent: str
    session: str

    def wrap(self, text: str, *, under: Under = "", deny_tools: Sequence[str] = ()) -> str:
        return self._head(under) + shlex.join([*(_DENY + rule for rule in deny_tools), "-c", text])

    def unwrap(self, command: str) -> tuple[str, tuple[str, ...]] | None:
        """The text and the deny rules, if `wrap` makes exactly this of them. Deny rules only narrow a run."""
        under = next((each for each in get_args(Under) if command.startswith(self._head(each))), None)
        if under is None:
            return None
        try:
            *rules, _, text = shlex.split(command.removeprefix(self._head(under)))
        except ValueError:
            return None
        deny_tools = tuple(rule.removeprefix(_DENY) for rule in rules)
        return (text, deny_tools) if command == self.wrap(text, under=under, deny_tools=deny_tools) else None

    def original(self, command: str) -> tuple[str, tuple[str, ...]]:
        """What lies within all wrappings. A model may copy a wrapped command that it saw."""
        deny_tools: tuple[str, ...] = ()
        while inner := self.unwrap(command):
            command, deny_tools = inner[0], deny_tools + inner[1]
        return command, deny_tools

    def _head(self, under: Under) -> str:
        launchers = self.launchers
        program = shlex.quote({"": launchers.plain, "ask": launchers.ask, "allow": launchers.allow}[under])
        if self.agent == "copilot" and not under and ":" not in self.launchers.folder:
            # Copilot would take the launcher's path for a file outside the project, and ask every time.
            program = f'PATH={shlex.quote(self.launchers.folder)}:"$PATH" deedbox'
        elif self.agent == "codex" and under:
            # No rule of Codex's matches a command whose first word is in quotes.
            program = "exec " + program
        return f"{program} run --agent {self.agent} --session {self.session} "
