"""Reads profiles, from files or from a call, and those that they extend."""

import hashlib
import os
import shlex
from functools import cache
from pathlib import Path

import msgspec

from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.policy.agent_home import AgentHome
from deedboxd.policy.layer import BUILT_IN, Layer, StepGrants, nearest, parse_layer, read_layer
from deedboxd.policy.patterns import within
from deedboxd.policy.profile import Setting
from deedboxd.policy.toml import load_toml

MAX_DEPTH = 16
MAX_FILES = 64
MAX_INLINE_CHARACTERS = 1 << 20
INLINE = "the inline policy"

_BUILT_INS = Path(__file__).parent.parent / "profiles"


@cache
def built_in_names() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in _BUILT_INS.glob("*.toml")))


@cache
def _built_in(name: str) -> Layer:
    document = load_toml((_BUILT_INS / f"{name}.toml").read_text())
    document.pop("home", None)
    return read_layer(document, BUILT_IN + name)


@cache
def agent_home(agent: str) -> AgentHome:
    """The `[home]` table of an agent's built-in profile. No other profile can have one."""
    return msgspec.convert(load_toml((_BUILT_INS / f"{agent}.toml").read_text())["home"], AgentHome)


class Reader:
    """Reads one stack of profiles. A file that is named twice counts once, where it came first."""

    def __init__(self, home: str, drafts: dict[str, bytes] | None = None, root: str | None = None) -> None:
        """`root` is that of a project, whose files may name any secret as a profile."""
        self.settings: list[Setting] = []
        self.keys: set[str] = set()
        # Only a CI step reads these, and only from a profile that its job trusts.
        self.steps: list[StepGrants] = []
        # Each path that was consulted, as it was just before it was read.
        self.stamps: dict[str, disk.Stamp] = {}
        self.contents: dict[str, bytes] = {}
        self._home, self._root = home, root
        self._drafts = drafts or {}
        self._seen: set[str] = set()

    def digest(self) -> str:
        """A hash of every file that was read. It leaves their paths out, so that worktrees agree."""
        hashes = (hashlib.sha256(content).digest() for content in self.contents.values())
        return hashlib.sha256(b"".join(hashes)).hexdigest()

    def add_named(self, name: str, folder: str, trail: tuple[str, ...] = ()) -> None:
        """Adds a built-in profile, or a file that must exist. A built-in's name never means a file."""
        if name in built_in_names():
            self._add(BUILT_IN + name, _built_in(name), folder, trail)
            return
        path = os.path.join(self._home, name[2:]) if name.startswith("~/") else os.path.join(folder, name)
        if not self.add_file(os.path.normpath(path), trail):
            who = f"{trail[-1]}: extends: " if trail else ""
            near = nearest(name, built_in_names(), 0.6)
            hint = (
                f'did you mean "{near}"?' if near else f"the built-in ones are {', '.join(built_in_names())}"
            )
            raise Refusal(f'{who}no profile "{name}": there is no file {os.path.normpath(path)}; {hint}')

    def add_file(self, path: str, trail: tuple[str, ...] = ()) -> bool:
        """Adds a file, and says whether there is one."""
        real = os.path.realpath(path)
        if real in map(os.path.realpath, trail):
            raise Refusal("profiles extend each other in a cycle: " + " -> ".join((*trail, path)))
        for name in (path, real):
            self.stamps.setdefault(name, disk.stamp(name))
        if real in self.contents:
            return True
        if len(trail) > MAX_DEPTH or len(self.contents) >= MAX_FILES:
            raise Refusal(f"{path}: `extends` goes past the limit of {MAX_DEPTH} levels or {MAX_FILES} files")
        content = self._drafts[path] if path in self._drafts else disk.read(path)
        if content is None:
            return False
        self.contents[real] = content
        self._add(path, self._parse(content, path, real, trail), os.path.dirname(path), trail)
        return True

    def _parse(self, content: bytes, path: str, real: str, trail: tuple[str, ...]) -> Layer:
        try:
            return parse_layer(content, path)
        except Refusal:
            root = self._root
            led = [step for step in (*trail, path) if root and within(step, root)]
            if not root or not led or disk.is_projects_own(real, root):
                raise
            raise Refusal(
                f"{led[-1]} leads to {real}, which is not a valid profile. It is none of the project's "
                "files, so it is not quoted. If it is meant to be one, run this in another folder to "
                f"see the fault: deedbox profile show -p {shlex.quote(real)}"
            ) from None

    def _add(self, source: str, layer: Layer, folder: str, trail: tuple[str, ...]) -> None:
        if source in self._seen:
            return
        self._seen.add(source)
        for name in layer.extends:
            # Every stack starts from the default. Adding it again would undo the user's own values.
            if name != "default":
                self.add_named(name, folder, (*trail, source))
        self.settings += layer.settings
        self.steps += layer.steps
        self.keys |= layer.keys


def inline_settings(text: str, home: str) -> tuple[Setting, ...]:
    """A policy that a caller gives as JSON with a profile's keys. It is refused for all that a file is."""
    if not text:
        return ()
    if len(text) > MAX_INLINE_CHARACTERS:
        raise Refusal(f"{INLINE} has more than the limit of {MAX_INLINE_CHARACTERS:,} characters")
    try:
        document = msgspec.json.decode(text, type=dict[str, object])
    except (msgspec.DecodeError, RecursionError) as error:
        raise Refusal(f"{INLINE} must be a JSON object with a profile's keys: {error}") from None
    layer, extended = read_layer(document, INLINE), Reader(home)
    for name in layer.extends:
        if name not in built_in_names():
            raise Refusal(
                f"{INLINE} can extend only {', '.join(built_in_names())}. Give {name[:200]!r} as the profile"
            )
        if name != "default":
            extended.add_named(name, "/")
    return (*extended.settings, *layer.settings)
