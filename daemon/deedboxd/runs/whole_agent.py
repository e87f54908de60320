"""Readies a run that holds a whole agent: its own settings folder, and Deedbox's hooks.

The folder lies among Deedbox's own, one for each project and agent. Runs fill it, so nothing in it is
trusted, and the daemon only ever renames a file into it.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress

from deedbox.api import AGENT_SCRIPTS
from deedbox.api.folders import Folders
from deedboxd.config.agent_home import MAX_BYTES, copy_of
from deedboxd.config.effective import Effective
from deedboxd.config.layers import agent_home
from deedboxd.config.rule_files import own_folder
from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.policy.context import Context
from deedboxd.policy.mount_plan import Mount
from deedboxd.policy.profile import Profile

# These take the place of the scripts that `install` wrote. All that they would send inside is there already.
_SCRIPTS = {
    "deedbox": b"""#!/bin/sh
if [ "$1" = hook ]; then cat > /dev/null; echo '{}'; exit; fi
echo "deedbox: this script is only for hooks" >&2
exit 125
""",
    "claude-shell": b"""#!/bin/sh
case "$1" in "source "*/snapshot-zsh-*) exec zsh -c "$1" ;; esac
exec bash -c "$1"
""",
}

_copying = threading.Lock()


def agent_mounts(context: Context, effective: Effective, folders: Folders) -> Iterator[Mount]:
    """Brings each agent's folder up to date. There are no mounts if no agent runs inside."""
    for agent in (entry.value for entry in effective.profile.agents):
        project = f"{os.path.realpath(folders.state)}/agents/{os.path.basename(effective.caches)}"
        home, kept = agent_home(agent), f"{project}/{agent}"
        with _copying:
            for name in home.files:
                _copy_in(kept, name, copy_of(agent, name, context, effective.project.root))
        yield Mount("private", home.folder, content=os.fsencode(kept + "/home"))
        for name in home.links:
            if os.path.exists(path := f"{own_folder(agent, context)}/{name}"):
                yield Mount("link", f"{home.folder}/{name}", content=os.fsencode(path))
        yield Mount("link", os.path.realpath(folders.config) + "/bin", content=AGENT_SCRIPTS.encode())
        yield from (Mount("text", f"{AGENT_SCRIPTS}/{name}", False, text) for name, text in _SCRIPTS.items())


def with_agent_flags(argv: tuple[str, ...], profile: Profile) -> tuple[str, ...]:
    """If the program is an agent that runs inside, the flags of its profile come first."""
    for agent in profile.agents:
        if argv and os.path.basename(argv[0]) == agent.value:
            return (argv[0], *agent_home(agent.value).flags, *argv[1:])
    return argv


def _copy_in(kept: str, name: str, content: bytes | None) -> None:
    """What the agent has made of the last copy stays, until the user's own file changes."""
    own, last, draft = f"{kept}/home/{name}", f"{kept}/copied/{name}", kept + "/draft"
    try:
        for folder in (kept + "/home", kept + "/copied"):
            os.makedirs(folder, 0o700, exist_ok=True)
        if content == disk.read(last, MAX_BYTES) and (content is None or os.path.lexists(own)):
            return
        for path in (own, last):
            if content is None:
                with suppress(FileNotFoundError):
                    os.unlink(path)
            else:
                disk.replace(draft, content, 0o600)
                os.rename(draft, path)  # which follows no link that a run left there
    except OSError as error:
        raise Refusal(f"cannot write {own}: {error.strerror}. Remove it, and try again") from None
