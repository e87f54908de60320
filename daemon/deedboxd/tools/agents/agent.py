"""What Deedbox must know of an agent. Subclasses do no I/O."""

import posixpath
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import ClassVar, Literal

from msgspec import Struct

from deedboxd.errors import Refusal
from deedboxd.policy.context import Context
from deedboxd.tools.agents.events import Answer, AutoApprove, Event, Json, Stage, Tool, Use, present
from deedboxd.tools.agents.launchers import Launchers

Key = tuple[str | int, ...]

# The client gives up well before this, so that it can still block.
HOOK_SECONDS = 60
HOOK_FAILED = "deedbox: blocked, because the Deedbox hook failed. The user can see why with: deedbox doctor"
FRESH_SHELL = "Each command gets a fresh shell, so a cd or an export does not carry over to the next."
_BEFORE_A_TOOL = ("PreToolUse", "preToolUse", "BeforeTool", "beforeShellExecution")


class Options(Struct, frozen=True):
    """What `install` was given. The hook line carries it."""

    auto_approve: AutoApprove = ""
    deny_tools: tuple[str, ...] = ()
    allow_tools: tuple[str, ...] = ()


class Agent(ABC):
    name: ClassVar[str]
    title: ClassVar[str]
    # The events that Deedbox listens to.
    stages: ClassVar[Mapping[str, Stage]]
    tools: ClassVar[Mapping[str, Tool]]
    # Whether the hook wraps each command. Otherwise `variables` send commands to the sandbox.
    rewrites: ClassVar[bool] = True
    # Who can put an ask rule's question to the user: the hook's answer, or a rule on the wrapped command.
    asks_by: ClassVar[Literal["answer", "rule", "nothing"]] = "answer"
    # Whether the answer to a `before` event can carry a note.
    hears_before: ClassVar[bool] = True
    # The settings folder under home, and the variable that moves it.
    home_folder: ClassVar[str]
    home_variable: ClassVar[str] = ""
    # The file that holds hooks, in that folder and in a project.
    user_file: ClassVar[str]
    project_file: ClassVar[str]
    # Gitignore patterns, in that folder, of the plans and notes that the agent keeps with its file tools.
    notebooks: ClassVar[tuple[str, ...]] = ()
    # What the model must do otherwise than it is used to.
    habits: ClassVar[tuple[str, ...]] = ()
    # The settings file's key for hooks, the keys that a file needs beside it, and what else it may hold.
    hooks_key: ClassVar[str] = "hooks"
    required: ClassVar[Json] = {}
    # Settings that must be true, or the agent would load what a run wrote into its own process.
    switches: ClassVar[tuple[Key, ...]] = ()
    reads_comments: ClassVar[bool] = False
    reads_bom: ClassVar[bool] = False
    approves: ClassVar[tuple[AutoApprove, ...]] = ("once",)

    @abstractmethod
    def read(self, payload: Json, name: str, context: Context) -> Event | None:
        """The event, or None for one that Deedbox does not listen to. `name` is from the hook line."""

    @abstractmethod
    def write(self, event: Event, answer: Answer) -> Json:
        """What the hook prints."""

    def entry(self, event: str, line: str) -> Json:
        """The item to add to the event's list of hooks. This is Claude Code's form, which Codex shares."""
        stage = self.stages[event]
        handler: Json = {"type": "command", "command": line, "timeout": HOOK_SECONDS}
        if stage == "before":
            handler["onFailure"] = "block"
        matcher = self.matcher(stage) if stage in ("before", "after") else None
        return present(matcher="permission_prompt" if stage == "notification" else matcher, hooks=[handler])

    def on_failure(self) -> str:
        """Shell text that blocks a tool call."""
        return f"{{ echo {shlex.quote(HOOK_FAILED)} >&2; exit 2; }}"

    def variables(self, launchers: Launchers) -> dict[str, str]:
        """What to set in the settings' `env`."""
        return {}

    def rule_file(self, launchers: Launchers) -> tuple[str, str] | None:
        """The name, in the settings folder, and the text of rules about wrapped commands."""
        return None

    def allows_by_rule(self, rule_files: Iterable[str]) -> bool:
        """Whether `rule_file` may skip a command's prompt, given the texts of the user's rule files."""
        return False

    def advice(self, options: Options) -> list[str]:
        """What is left for the user to do or know after `install`."""
        return []

    def folder(self, context: Context) -> str:
        moved = context.env.get(self.home_variable)
        return posixpath.join(context.cwd, moved) if moved else f"{context.home}/{self.home_folder}"

    def matcher(self, stage: Stage) -> str:
        """The names of the tools whose calls matter at a stage, as a regular expression."""
        after: tuple[Use, ...] = ("shell",) if self.hears_before else ("shell", "write", "delete", "patch")
        return "|".join(name for name, tool in self.tools.items() if stage != "after" or tool.use in after)

    def stage(self, name: str) -> Stage | None:
        if not name:
            raise Refusal("the hook's input names no event")
        if name in _BEFORE_A_TOOL and name not in self.stages:
            raise Refusal(
                f"{name} is not an event of {self.title}, so this hook is in another agent's settings. "
                "Remove it there, and run `deedbox install` for that agent"
            )
        return self.stages.get(name)
