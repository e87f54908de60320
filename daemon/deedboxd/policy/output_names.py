"""What a path's name says of it: a dependency, a build's output, a tool's own record, or a secret."""

import posixpath
import re
from typing import Literal

_DEPENDENCIES = re.compile(r"/(node_modules|site-packages|dist-packages|__pycache__)(/|\Z)")
# No person keeps work under these names, so they need no line in .gitignore.
_TOOL_FOLDERS = re.compile(
    r"/(\.?venv|\.tox|\.nox|\.(pytest|mypy|ruff)_cache|[^/]*\.egg-info|\.next|\.nuxt|\.svelte-kit|\.astro"
    r"|\.turbo|\.parcel-cache|\.gradle)(/|\Z)"
)
_OUTPUT_FOLDERS = re.compile(
    r"/(dist|_?build|target|out|obj|coverage|htmlcov|generated|logs?|vendor|\.cache)(/|\Z)"
)
_GIT_FOLDER = re.compile(r"/\.git(/|\Z)")
_GENERATED = re.compile(r"\.(map|min\.js|min\.css|log|[oa]|so|pyc|class|tsbuildinfo)\Z")
_SECRET = re.compile(
    r"""/(\.?(secrets?|credentials?)/
    |(\.env(\.[^/]*)?|[^/]*\.env|\.envrc|\.dev\.vars|\.(npm|net|pypi)rc|id_(rsa|dsa|ecdsa|ed25519)\w*|kubeconfig
     |\.?(secrets?|credentials?|tokens?)(\.(json|ya?ml|toml|txt|ini))?
     |[^/]*\.(pem|key|p8|p12|pfx|ppk|jks|keystore|gpg|secret|tfvars|tfstate(\.backup)?))\Z)""",
    re.VERBOSE | re.IGNORECASE,
)
# Each lock file, and the programs that keep it.
_LOCK_FILES = {
    "package-lock.json": {"npm"},
    "npm-shrinkwrap.json": {"npm"},
    "yarn.lock": {"yarn", "npm"},
    "pnpm-lock.yaml": {"pnpm"},
    "bun.lock": {"bun"},
    "bun.lockb": {"bun"},
    "uv.lock": {"uv"},
    "poetry.lock": {"poetry"},
    "Pipfile.lock": {"pipenv"},
    "Cargo.lock": {"cargo"},
    "go.sum": {"go"},
    "Gemfile.lock": {"bundle", "bundler"},
    "composer.lock": {"composer"},
}
_COMPILED = re.compile(r"/(CMakeFiles|target/(debug|release|classes))(/|\Z)|\.(o|pyc|class|tsbuildinfo)\Z")
_GIT_INDEX = re.compile(r"/\.git/((modules|worktrees)/.+/)?index\Z", re.DOTALL)


def is_dependency(path: str) -> bool:
    return _DEPENDENCIES.search(path) is not None


def is_in_package(path: str) -> bool:
    """Packages ship files that are named as secrets are. A folder of secrets may also hold a package."""
    found = _DEPENDENCIES.search(path)
    return found is not None and not looks_secret(path[: found.start() + 1])


def kind_of(path: str) -> Literal["dependency", "record", "output", "other"]:
    """What a tool may be let read has one of the first three kinds, so no mount must hide it."""
    if is_in_package(path):
        return "dependency"
    if keepers_of(path) or _GIT_FOLDER.search(path):
        return "record"
    is_output = is_in_tool_folder(path) or is_in_output_folder(path) or is_generated(path)
    return "output" if is_output and not looks_secret(path) else "other"


def holder_of(path: str) -> str:
    """The folder that holds the outermost dependency, output or git folder on the path, or else the file."""
    patterns = (_DEPENDENCIES, _TOOL_FOLDERS, _OUTPUT_FOLDERS, _GIT_FOLDER)
    starts = [found.start() for pattern in patterns if (found := pattern.search(path))]
    return path[: min(starts)] if starts else path.rpartition("/")[0]


def is_in_tool_folder(path: str) -> bool:
    return _TOOL_FOLDERS.search(path) is not None


def is_in_output_folder(path: str) -> bool:
    return _OUTPUT_FOLDERS.search(path) is not None


def is_generated(path: str) -> bool:
    return _GENERATED.search(path) is not None


def looks_secret(path: str) -> bool:
    return _SECRET.search(path) is not None


def keepers_of(path: str) -> set[str]:
    """The programs whose lock file this is. Empty for any other file."""
    return _LOCK_FILES.get(posixpath.basename(path), set())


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
