"""What else a profile needs in order to lend a login or a signing key, and where gh's login comes from."""

import os
import sys
import time
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from deedboxd.config.layers import Reader
from deedboxd.host.logins import gh_token
from deedboxd.policy.context import Context
from deedboxd.policy.patterns import for_profile, within
from deedboxd.policy.profile import Setting

# gh takes as long to start as a whole run, so its answer is kept for a while.
_KEPT_SECONDS = 60

_tokens: dict[tuple[str | None, ...], tuple[float, str]] = {}


def needed_by(settings: Iterable[Setting], home: str) -> Iterator[Setting]:
    for setting in settings:
        if setting.key == "network.logins":
            rules = Reader(home)
            rules.add_named("github", "/")
            yield from rules.settings
            yield Setting("network.credentials", "github.com api.github.com", setting.source, "GH_TOKEN")
        elif setting.key == "commands.signing":
            # The stub that git starts runs on Deedbox's own Python.
            for path in map(os.path.realpath, (sys.executable, sys.base_prefix + "/lib")):
                if within(path, home):
                    yield Setting("files.show", for_profile(path), setting.source)


def with_gh_token(context: Context) -> Context:
    """The context with the login that gh itself would use, as GH_TOKEN. Refuses if there is none."""
    env = context.env
    token = env.get("GH_TOKEN") or env.get("GITHUB_TOKEN")
    if not token:
        place = (context.home, env.get("GH_CONFIG_DIR"), env.get("XDG_CONFIG_HOME"))
        if place not in _tokens or _tokens[place][0] < time.monotonic():
            _tokens[place] = (time.monotonic() + _KEPT_SECONDS, gh_token(env))
        token = _tokens[place][1]
    return replace(context, env=env | {"GH_TOKEN": token})
