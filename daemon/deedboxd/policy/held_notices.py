"""Words the lines that tell a user, or an agent, what is held from the host."""

from collections.abc import Iterable, Sequence

from deedboxd.policy import git
from deedboxd.policy.allow_command import allow_command
from deedboxd.policy.deeds import Grant
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.patterns import within

MAX_LINES = 8


def held_lines(paths: Iterable[str], hook_folders: Sequence[str], files: FilePolicy) -> list[str]:
    """A line for each held file, and one for all the hooks in a folder."""
    lines = {}
    for path in paths:
        place = next((folder for folder in hook_folders if within(path, folder)), path)
        if place != path:
            state = "has hooks that work inside only"
        elif path.endswith(git.CONFIG_NAMES):
            state = "has settings that work inside only"
        else:
            state = "keeps its old content, and git's change to it is held"
        spelt = files.spell(place)
        root, names_root = files.project.root, files.project.workspace == files.project.root
        command = allow_command(Grant("files.show", spelt), root, names_root=names_root)
        lines[place] = f"{spelt} {state}. To review and apply: {command}"
    more = [f"and {len(lines) - MAX_LINES} more are held: deedbox allow --list"] * (len(lines) > MAX_LINES)
    return [*list(lines.values())[:MAX_LINES], *more]
