"""What a whole agent, run inside, gets of its settings folder. The `[home]` table of its profile says so.

It has a folder of its own for each project, which nothing outside reads. The user's settings are copied
there with stand-ins for secrets, and without what they say of other projects.
"""

import re
from collections.abc import Collection
from typing import Any

from msgspec import Struct

from deedboxd.policy.dotenv import stand_in
from deedboxd.policy.patterns import within
from deedboxd.policy.secret_values import is_secret, secret_parts
from deedboxd.policy.stored_login import KeyPath, Renewal, placeholder

_NAMES_A_VARIABLE = re.compile(r"(Bearer )?\$\{?\w+\}?|[A-Z]+(_[A-Z]+)+")


class HomeFile(Struct, frozen=True, forbid_unknown_fields=True):
    """A JSON or TOML file that is copied."""

    # Dotted keys at or below which tokens lie. The gateway lends those.
    tokens: tuple[str, ...] = ()
    # The top keys that are copied, if not all are.
    only: tuple[str, ...] = ()
    # Whether the user's lies beside the folder, unless a variable has moved that.
    beside: bool = False


class AgentHome(Struct, frozen=True, forbid_unknown_fields=True):
    # Where the agent finds its own folder inside.
    folder: str
    files: dict[str, HomeFile]
    # What it only reads of the user's folder.
    links: tuple[str, ...]
    # The entry of `network.credentials` whose hosts also get the files' tokens.
    credential: str
    # Variables that stand in for that one, and a .env file in the folder that adds to the caller's.
    other_names: tuple[str, ...] = ()
    variables_file: str = ""
    # Variables that hold the URL of another model server, each with the credentials that go there.
    servers: dict[str, tuple[str, ...]] = {}
    # Arguments that come before the user's. They switch off the agent's own sandbox, which cannot nest.
    flags: tuple[str, ...] = ()
    renewal: Renewal | None = None


class Copier(Struct, frozen=True):
    """Makes the copy of one parsed file."""

    root: str
    # The user's folder and the agent's own. Codex files a hook's approval under the path of its file.
    outside: str
    inside: str
    # The user's file, and the keys of its texts that get a placeholder.
    path: str
    tokens: Collection[KeyPath]

    def copy(self, value: Any, key: KeyPath = ()) -> Any:
        if key in self.tokens:
            return placeholder(self.path, key, value)
        if isinstance(value, list):
            # In a list of arguments, a flag names what follows it.
            names = ["", *(item if str(item).startswith("--") else "" for item in value)]
            return [self.copy(item, (*key, name)) for name, item in zip(names, value, strict=False)]
        if isinstance(value, dict):
            kept = (name for name in value if not self._is_elsewhere(name))
            return {self._renamed(name): self.copy(value[name], (*key, name)) for name in kept}
        return _masked(key[-1], value) if isinstance(value, str) else value

    def _is_elsewhere(self, name: str) -> bool:
        """Whether a key is the path of another project."""
        is_related = within(self.root, name) or within(name, self.root) or within(name, self.outside)
        return name.startswith("/") and not is_related

    def _renamed(self, name: str) -> str:
        return self.inside + name.removeprefix(self.outside) if within(name, self.outside) else name


def _masked(name: str, text: str) -> str:
    if is_secret(name, text) and not _NAMES_A_VARIABLE.fullmatch(text):
        for secret in sorted(secret_parts(name, text), key=len, reverse=True):
            text = text.replace(secret, stand_in(len(secret)))
    return text
