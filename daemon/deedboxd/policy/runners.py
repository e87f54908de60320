"""Runners, such as `npx` and `uv run`, which find a program and start it with the rest of their arguments."""

import re
from collections.abc import Sequence

from msgspec import Struct


class Runner(Struct, frozen=True):
    # The ways to write its subcommand. "" is a runner that has none.
    verbs: tuple[str, ...]
    # Its options that take the next word.
    valued: str = ""


_NPM = "-p --package -c --call -w --workspace -C --prefix --registry --cache --loglevel --userconfig"
_PNPM = "--package -C --dir -F --filter --reporter --allow-build"
_UV = (
    "-p --python -w --with --with-editable --with-requirements --from --project --directory --package "
    "--group --only-group --no-group --extra --env-file --index --index-url --cache-dir --config-file --color"
)
_CONDA = Runner(("run",), "-n --name -p --prefix --cwd")
RUNNERS = {
    "npx": Runner(("",), _NPM),
    "npm": Runner(("exec", "x"), _NPM),
    "pnpx": Runner(("",), _PNPM),
    "pnpm": Runner(("dlx", "exec"), _PNPM),
    "yarn": Runner(("dlx", "exec"), "-p --package --cwd"),
    "bunx": Runner(("",), "-p --package"),
    "bun": Runner(("x",), "-p --package --cwd"),
    "uvx": Runner(("",), _UV),
    "uv": Runner(("run", "tool run"), _UV),
    "pipx": Runner(("run",), "--spec --python --index-url --pip-args"),
    "poetry": Runner(("run",), "-C --directory -P --project"),
    "pipenv": Runner(("run",), "--python"),
    "pdm": Runner(("run",), "-p --project --venv"),
    "bundle": Runner(("exec",), "--gemfile"),
    "bundler": Runner(("exec",), "--gemfile"),
    "composer": Runner(("exec",), "-d --working-dir"),
    **dict.fromkeys(("conda", "mamba", "micromamba"), _CONDA),
}
_VERSION = re.compile(r"(?<=.)(@|==)[^/]*$")


def command_run_by(name: str, args: Sequence[str]) -> tuple[str, ...] | None:
    """What a runner is told to start, which is empty if it names nothing. None for any other command."""
    runner = RUNNERS.get(name)
    if not runner:
        return None
    verb = ""
    words = iter(args)
    for word in words:
        if word.startswith("-"):
            if word in runner.valued.split():
                next(words, None)
        elif verb in runner.verbs:
            rest = list(words)
            if name == "npm" and "--" in rest:
                rest.remove("--")  # npm takes it for itself, wherever it stands
            return (_program_of(word), *rest)
        else:
            verb = f"{verb} {word}".strip()
            if not any(known.startswith(verb) for known in runner.verbs):
                return None
    return () if verb in runner.verbs else None


def _program_of(package: str) -> str:
    """`@scope/tool@2` starts `tool`."""
    name = _VERSION.sub("", package)
    return name.rpartition("/")[2] if name.startswith("@") else name
