"""Carries what a step writes to GITHUB_ENV and GITHUB_PATH over to later steps, inside the sandbox only.

The values reach a run's processes and nothing else: the runner never sees them, and they have no say in
the profile, the mounts or the registries.
"""

import re
from collections.abc import Iterator, Mapping

MAX_VARIABLES = 500
MAX_BYTES = 120 * 1024
MAX_TOTAL_BYTES = 512 * 1024

_NAME = re.compile(r"[A-Za-z_][\w.-]{0,255}", re.ASCII)
# The runner's own, and those that load code into a later step, which may hold more secrets.
_RESERVED = re.compile(r"(GITHUB|RUNNER|ACTIONS|DEEDBOX)_.*|NODE_OPTIONS|BASH_ENV|ENV|LD_PRELOAD|LD_AUDIT")
_ASSIGNMENT = re.compile(r"(.*?)(=|<<)(.*)", re.DOTALL)


def parse_variables(text: str) -> Iterator[tuple[str, str]]:
    """Reads `NAME=value` and `NAME<<DELIMITER`. Raises ValueError at a line that is neither."""
    lines = enumerate(text.split("\n"), 1)
    for number, line in lines:
        if not line:
            continue
        if not (match := _ASSIGNMENT.fullmatch(line)):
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


class Carried:
    def __init__(self) -> None:
        # Each value, with what the runner had under that name when it was set.
        self._variables: dict[str, tuple[str, str | None]] = {}
        self._folders: list[str] = []

    def take(self, variables: str, folders: str, outer: Mapping[str, str]) -> list[str]:
        """Takes in the two files' text, and returns a line for each thing that was left out."""
        problems = []
        try:
            for name, value in parse_variables(variables):
                if why := self._objection(name, value):
                    problems.append(f"GITHUB_ENV: {name[:100]} is not carried over: {why}")
                else:
                    self._variables[name] = (value, outer.get(name))
        except ValueError as error:
            problems.append(f"GITHUB_ENV: {error}, so the rest is not carried over")
        for folder in filter(None, re.split(r"\r?\n", folders)):
            if "\0" in folder or len(folder) + sum(map(len, self._folders)) > MAX_BYTES // 8:
                problems.append(
                    "GITHUB_PATH holds a NUL byte or is too long, so the rest is not carried over"
                )
                break
            self._folders = [folder, *(other for other in self._folders if other != folder)]
        return problems[:10]

    def _objection(self, name: str, value: str) -> str | None:
        if not _NAME.fullmatch(name) or "\0" in value:
            return "it is not a valid variable"
        if _RESERVED.fullmatch(name):
            return "set it with the workflow's `env:`"
        others = [_size(kept) for key, (kept, _) in self._variables.items() if key != name]
        if (
            _size(value) > MAX_BYTES
            or sum(others) + _size(value) > MAX_TOTAL_BYTES
            or len(others) >= MAX_VARIABLES
        ):
            return f"the limits are {MAX_VARIABLES} variables, 120 KiB each and 512 KiB in all"
        return None

    def applied(self, env: Mapping[str, str], outer: Mapping[str, str]) -> dict[str, str]:
        """The run's variables. One that the runner has changed since, as a step's `env:` does, wins."""
        carried = {name: value for name, (value, was) in self._variables.items() if outer.get(name) == was}
        merged = {**env, **carried}
        return merged | {"PATH": ":".join([*self._folders, merged["PATH"]])}


def _size(value: str) -> int:
    return len(value.encode(errors="surrogateescape"))
