"""Puts Deedbox's hooks into an agent's settings, and takes them out again. No I/O."""

import codecs
import json
import re
import shlex
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from deedboxd.errors import Refusal
from deedboxd.policy import jsonc
from deedboxd.tools.agents.agent import Agent, Key, Options
from deedboxd.tools.agents.events import Json
from deedboxd.tools.agents.launchers import Launchers

_HOOK_LINE = re.compile(r"/bin/deedbox'? hook \w+ --event \w+")


class FileEdit(Struct, frozen=True):
    """A file's content before and after. None is no file."""

    path: str
    before: bytes | None
    after: bytes | None


def hook_line(agent: Agent, event: str, launchers: Launchers, options: Options) -> str:
    words = [launchers.plain, "hook", agent.name, "--event", event]
    stage = agent.stages[event]
    # Codex skips a hook whose line has changed, so the option stays off the line that wraps commands.
    approving = "permission" if "permission" in agent.stages.values() else "before"
    if options.auto_approve and stage == approving:
        words.append("--auto-approve=" + options.auto_approve)
    if stage == "before":
        words += [f"--deny-tool={rule}" for rule in options.deny_tools]
        words += [f"--allow-tool={rule}" for rule in options.allow_tools]
    # With its interpreter gone, the hook cannot speak for itself, and most agents would carry on.
    return f"{shlex.join(words)} || {agent.on_failure() if stage in ('before', 'launch') else 'true'}"


class SettingsFile:
    """One file's content. Content that the agent could not read either is refused."""

    def __init__(self, agent: Agent, path: str, content: bytes | None) -> None:
        self._agent, self._path = agent, path
        self.has_bom = (content or b"").startswith(codecs.BOM_UTF8)
        try:
            text = (content or b"").decode("utf-8-sig")
            self._text = text if text.strip() else "{}\n"
            document = self.document()
        except UnicodeDecodeError:
            raise self._refusal("is not UTF-8 text") from None
        except RecursionError:
            raise self._refusal("is nested too deeply") from None
        except ValueError as error:
            raise self._refusal(f"is not valid JSON ({error})") from None
        if not agent.reads_comments and jsonc.without_comments(self._text) != self._text:
            raise self._refusal(f"has comments, for which {agent.title} ignores the whole file")
        if not isinstance(document, dict):
            raise self._refusal("does not hold a JSON object")

    def document(self) -> Any:
        return jsonc.load(self._text)

    def content(self, with_bom: bool) -> bytes:
        return self._text.encode("utf-8-sig" if with_bom else "utf-8")

    def has_ours(self) -> bool:
        return any(self._ours())

    def is_wired(self, launchers: Launchers, options: Options) -> bool:
        agent, document = self._agent, self.document()
        wanted = self._entries(launchers, options)
        variables = agent.variables(launchers)
        hooks = document.get(agent.hooks_key)
        return (
            all(entry in (value_at(hooks, (event,)) or ()) for event, entry in wanted.items())
            and all(value_at(document, ("env", name)) == value for name, value in variables.items())
            and all(value_at(document, key) is True for key in agent.switches)
            and sum(1 for _ in self._ours()) == len(wanted) + len(variables)
        )

    def places(self, event: str) -> list[Key]:
        """Where ours stand in an event's list."""
        return [key[2:] for key in self._ours() if key[:2] == (self._agent.hooks_key, event)]

    def wire(self, launchers: Launchers, options: Options) -> None:
        """Adds ours, to a file that has none of it."""
        agent = self._agent
        for key, value in agent.required.items():
            if key not in self.document():
                self._add((key,), value)
        for name, value in agent.variables(launchers).items():
            self._expect(("env",), dict)
            if (theirs := value_at(self.document(), ("env", name))) is not None:
                raise self._refusal(f"sets {name} to {theirs!r}, and Deedbox needs that variable")
            self._add(("env", name), value)
        for switch in agent.switches:
            self._expect(switch[:-1], dict)
            theirs = value_at(self.document(), switch)
            if theirs is None:
                self._add(switch, True)
            elif theirs is not True:
                raise self._refusal(f"turns {'.'.join(map(str, switch))} off, and Deedbox needs it on")
        self._expect((agent.hooks_key,), dict)
        for event, entry in self._entries(launchers, options).items():
            self._expect((agent.hooks_key, event), list)
            self._add((agent.hooks_key, event, -1), entry)

    def unwire(self, original: Json) -> None:
        """Removes ours, and each list or object that this empties, unless the original had it."""
        while key := next(self._ours(), None):
            self._remove(key, original)
        for switch in self._agent.switches:
            if value_at(self.document(), switch) is True and value_at(original, switch) is None:
                self._remove(switch, original)

    def _remove(self, key: Key, original: Json) -> None:
        self._text = jsonc.remove(self._text, key)
        key = key[:-1]
        while key and self._is_hollow(key) and (len(key) > 2 or value_at(original, key) is None):
            self._text = jsonc.remove(self._text, key)
            key = key[:-1]

    def is_bare(self) -> bool:
        """Whether the file holds nothing of the user's, not even a comment."""
        has_comments = jsonc.without_comments(self._text) != self._text
        return self.document() in ({}, self._agent.required) and not has_comments

    def _entries(self, launchers: Launchers, options: Options) -> dict[str, Json]:
        agent = self._agent
        return {
            event: agent.entry(event, hook_line(agent, event, launchers, options)) for event in agent.stages
        }

    def _ours(self) -> Iterator[Key]:
        document = self.document()
        yield from _handlers(document.get(self._agent.hooks_key), (self._agent.hooks_key,))
        for name, value in _children(document.get("env")):
            if isinstance(value, str) and value.endswith("/bin/claude-shell"):
                yield "env", name

    def _is_hollow(self, key: Key) -> bool:
        value = value_at(self.document(), key)
        return not value or (len(key) == 3 and isinstance(value, dict) and "hooks" not in value)

    def _add(self, key: Key, value: object) -> None:
        self._text = jsonc.add(self._text, key, value)

    def _expect(self, key: Key, kind: type) -> None:
        holder = value_at(self.document(), key[:-1]) or {}
        if key[-1] in holder and not isinstance(holder[key[-1]], kind):
            found, wanted = json.dumps(holder[key[-1]])[:40], "an object" if kind is dict else "a list"
            raise self._refusal(f"has {found} for {'.'.join(map(str, key))}, which must be {wanted}")

    def _refusal(self, problem: str) -> Refusal:
        return Refusal(f"{self._path} {problem}. It was left as it is: fix that, and try again")


def _children(value: object) -> list[tuple[str | int, Any]]:
    if isinstance(value, dict):
        return list(value.items())
    return list(enumerate(value)) if isinstance(value, list) else []


def value_at(value: Any, key: Key) -> Any:
    for step in key:
        value = dict(_children(value)).get(step)
    return value


def _handlers(value: object, key: Key) -> Iterator[Key]:
    if isinstance(value, dict) and _HOOK_LINE.search(str(value.get("command") or value.get("bash"))):
        yield key
    else:
        for step, child in _children(value):
            yield from _handlers(child, (*key, step))
