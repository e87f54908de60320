"""Words what a run in a throwaway view would have changed."""

from collections import Counter
from collections.abc import Iterable, Sequence

from deedbox.api.text import number_of
from deedboxd.policy.context import Project
from deedboxd.policy.deeds import Deed
from deedboxd.policy.network import OFFLINE
from deedboxd.policy.patterns import within
from deedboxd.protocol import Difference

MAX_LINES = 200


def change_lines(changes: Sequence[Difference], project: Project, findings: Iterable[Deed]) -> list[str]:
    cut_off = sorted({deed.target for deed in findings if deed.rule == OFFLINE.rule})
    lines = [f"a dry run has no network, so {target} was not reached" for target in cut_off[:3]]
    git_dirs = [folder for folder in (project.git_common_dir, project.git_dir) if folder]
    in_git: Counter[str] = Counter()
    listed = []
    for path, kind in changes:
        folder = next((each for each in git_dirs if within(path, each) and path != each + "/"), None)
        if folder:
            in_git[folder] += 1
        else:
            listed.append(f"{kind} {_short(path, project)}")
    lines += listed[:MAX_LINES]
    if len(listed) > MAX_LINES:
        lines.append(f"and {len(listed) - MAX_LINES:,} more")
    for path, count in in_git.items():
        lines.append(f"changed {_short(path, project)}/ ({number_of(count, 'path')})")
    if not changes:
        return [*lines, "dry run: nothing would have changed"]
    return [*lines, f"dry run: {number_of(len(changes), 'path')} would have changed, and none did"]


def _short(path: str, project: Project) -> str:
    return path.removeprefix(project.root + "/") or "./"
