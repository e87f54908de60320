"""What steps wrote to GITHUB_ENV and GITHUB_PATH, and who gets it.

Later steps get it inside the sandbox, where it has no say in the profile, the mounts or the registries.
The runner gets no folder, and no variable that is known to make a program load other code.
"""

import re
import secrets
from collections.abc import Callable, Iterator, Mapping

MAX_VARIABLES = 500
MAX_BYTES = 120 * 1024
MAX_TOTAL_BYTES = 512 * 1024

_NAME = re.compile(r"[A-Za-z_][\w.-]{0,255}", re.ASCII)
# These load code into every program of a later step, so only a step that is expected to may set one.
_LOADERS = ("NODE_OPTIONS", "BASH_ENV", "LD_PRELOAD", "LD_AUDIT")
# Variables that choose what a program loads, runs or connects to.
_STEERING = re.compile(
    r"""(_|GITHUB_|RUNNER_|ACTIONS_|DEEDBOX_|INPUT_|STATE_|LD_|GCONV_|GLIBC_|MALLOC_|BASH|XDG_|OPENSSL_|SSL_|SSH_
        |NPM_CONFIG_|YARN_|COREPACK_|PIP_|UV_|PERL|RUBY(OPT|LIB)|GEM_|BUNDLE_|RUSTC|RUSTUP_|CARGO_|DOTNET_|CORECLR_).*
    |NODE_(?!ENV$|VERSION$|AUTH_TOKEN$).*|PYTHON(?!_VERSION$|UNBUFFERED$|DONTWRITEBYTECODE$).*
    |GIT_(?!(SHA|HASH|TAG|BRANCH|REF|COMMIT|VERSION|AUTHOR|COMMITTER)).*|GO(FLAGS|ROOT|ENV|TOOLCHAIN)
    |DOCKER_(HOST|CONFIG|CONTEXT)|ENV|HOME|SHELL|SHELLOPTS|IFS|PS4|POSIX.*|ZDOTDIR|TMPDIR|EDITOR|VISUAL|PAGER
    |CC|CXX|MAKEFILES|MAKEFLAGS|KUBECONFIG|[A-Z]*PATH|.*(LIBRARY|CONFIG|MODULE|PREFIX)_PATH
    |.*(PROXY|_OPTS|_OPTIONS|_HOME|_CA_BUNDLE|ASKPASS)""",
    re.VERBOSE | re.IGNORECASE,
)
_ASSIGNMENT = re.compile(r"(.*?)(=|<<)(.*)", re.DOTALL)


def steers_programs(name: str) -> bool:
    return _STEERING.fullmatch(name) is not None


def parse_variables(text: str) -> Iterator[tuple[str, str]]:
    """Reads `NAME=value` and `NAME<<DELIMITER`. Raises ValueError at a line that is neither."""
    lines = enumerate(text.split("\n"), 1)
    for number, line in lines:
        if not line:
            continue
        match = _ASSIGNMENT.fullmatch(line)
        if not match:
            raise ValueError(f"line {number} is not NAME=value")
        name, form, value = match.groups()
        if form == "<<":
            body = []
            for _, inner in lines:
                if inner == value:
                    break
                body.append(inner)
            else:
                raise ValueError(f"the value that starts at line {number} has no closing delimiter")
            value = "\n".join(body)
        yield name, value


def for_runner(variables: Mapping[str, str]) -> str:
    """GITHUB_ENV's text. No value can end its own part, since the step cannot know the delimiter."""
    delimiter = "deedbox-" + secrets.token_hex(16)
    return "".join(f"{name}<<{delimiter}\n{value}\n{delimiter}\n" for name, value in variables.items())


class JobVariables:
    def __init__(self) -> None:
        # Each value, with what the runner had under that name when it was set.
        self._variables: dict[str, tuple[str, str | None]] = {}
        self.folders: list[str] = []
        # The names that the runner was given too.
        self.told_runner: set[str] = set()

    def values(self) -> dict[str, str]:
        return {name: value for name, (value, _) in self._variables.items()}

    def take_variables(
        self, text: str, outer: Mapping[str, str], may_load: Callable[[str], bool]
    ) -> tuple[dict[str, str], list[str]]:
        """Takes in GITHUB_ENV. Returns the variables that were set, and a line for each that was not."""
        taken, problems = {}, []
        try:
            for name, value in parse_variables(text):
                if why := self._objection(name, value, outer, may_load):
                    problems.append(f"GITHUB_ENV: {name[:100]} is not passed on: {why}")
                else:
                    self._variables[name] = (value, outer.get(name))
                    taken[name] = value
        except ValueError as error:
            problems.append(f"GITHUB_ENV: {error}, so the rest is not passed on")
        return taken, problems[:10]

    def take_folders(self, text: str) -> list[str]:
        """Takes in GITHUB_PATH. Returns a line if anything was left out."""
        for folder in filter(None, re.split(r"\r?\n", text)):
            if "\0" in folder or len(folder) + sum(map(len, self.folders)) > MAX_BYTES // 8:
                return ["GITHUB_PATH holds a NUL byte or is too long, so the rest is not passed on"]
            self.folders = [folder, *(other for other in self.folders if other != folder)]
        return []

    def applied(self, env: Mapping[str, str], outer: Mapping[str, str]) -> dict[str, str]:
        """The run's variables. `outer` is what the runner gave the step, where a step's own `env:` wins."""
        merged = dict(env)
        for name, (value, was) in self._variables.items():
            if outer.get(name) == (value if name in self.told_runner else was):
                merged[name] = value
        return merged | {"PATH": ":".join([*self.folders, merged["PATH"]])}

    def _objection(
        self, name: str, value: str, outer: Mapping[str, str], may_load: Callable[[str], bool]
    ) -> str | None:
        if not _NAME.fullmatch(name) or "\0" in value:
            return "it is not a valid variable"
        is_runners = name.startswith(("GITHUB_", "RUNNER_", "ACTIONS_")) and name in outer
        if is_runners or name.startswith("DEEDBOX_") or (name in _LOADERS and not may_load(name)):
            return "set it with the workflow's `env:`"
        others = [_size(kept) for key, (kept, _) in self._variables.items() if key != name]
        too_large = _size(value) > MAX_BYTES or sum(others) + _size(value) > MAX_TOTAL_BYTES
        if too_large or len(others) >= MAX_VARIABLES:
            return f"the limits are {MAX_VARIABLES} variables, 120 KiB each and 512 KiB in all"
        return None


def _size(value: str) -> int:
    return len(value.encode(errors="surrogateescape"))
