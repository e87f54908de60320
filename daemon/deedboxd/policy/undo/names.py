"""What a path's name says of its worth: whether a build can make it again, and whether it is git's."""

import re

_REMADE = re.compile(
    r"""/(node_modules|site-packages|__pycache__|\.(venv|tox|nox|next|nuxt|turbo|gradle|svelte-kit)
        |\.(mypy|pytest|ruff)_cache|\.parcel-cache|CMakeFiles|target/(debug|release|classes))(/|\Z)
      |\.(o|pyc|class|tsbuildinfo)\Z""",
    re.VERBOSE,
)
_OFTEN_BUILT = re.compile(r"/(build|_build|dist|out|target|obj|coverage|htmlcov|\.cache)(/|\Z)")
_GIT_INDEX = re.compile(r"/\.git/((modules|worktrees)/.+/)?index\Z", re.DOTALL)


def is_build_output(path: str, project: str) -> bool:
    """Whether a tool surely made it. The folders above the project do not count."""
    return _REMADE.search(path.removeprefix(project)) is not None and not is_in_git(path)


def looks_built(path: str, project: str) -> bool:
    """Also true in folders such as `build`, where some projects keep source."""
    below = path.removeprefix(project)
    return bool(_REMADE.search(below) or _OFTEN_BUILT.search(below)) and not is_in_git(path)


def is_in_git(path: str) -> bool:
    return "/.git/" in path or path.endswith("/.git")


def is_git_index(path: str) -> bool:
    return path.endswith("/index") and _GIT_INDEX.search(path) is not None
