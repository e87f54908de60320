"""What a path's name says of its worth: whether a build can make it again, and whether it is git's."""

import re

from deedboxd.policy.output_names import is_dependency, is_generated, is_in_output_folder, is_in_tool_folder

_COMPILED = re.compile(r"/(CMakeFiles|target/(debug|release|classes))(/|\Z)|\.(o|pyc|class|tsbuildinfo)\Z")
_GIT_INDEX = re.compile(r"/\.git/((modules|worktrees)/.+/)?index\Z", re.DOTALL)


def is_build_output(path: str, project: str) -> bool:
    """Whether a tool surely made it. The folders above the project do not count."""
    below = path.removeprefix(project)
    is_remade = is_dependency(below) or is_in_tool_folder(below) or _COMPILED.search(below) is not None
    return is_remade and not is_in_git(path)


def looks_built(path: str, project: str) -> bool:
    """Also true in folders such as `build`, where some projects keep source."""
    below = path.removeprefix(project)
    is_likely = is_in_output_folder(below) or is_generated(below)
    return (is_likely and not is_in_git(path)) or is_build_output(path, project)


def is_in_git(path: str) -> bool:
    return "/.git/" in path or path.endswith("/.git")


def is_git_index(path: str) -> bool:
    return path.endswith("/index") and _GIT_INDEX.search(path) is not None
