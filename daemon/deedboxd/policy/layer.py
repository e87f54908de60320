"""Parses one profile file into its settings, and the grants of its [steps] tables."""

import difflib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from msgspec import Struct

from deedboxd.errors import Refusal
from deedboxd.policy.keys import KEYS, Scalar, filled, host_name, variable
from deedboxd.policy.profile import Setting
from deedboxd.policy.text_patterns import fits
from deedboxd.policy.toml import load_toml

FORMAT_VERSION = 1
MAX_ITEMS = 5000
BUILT_IN = "built-in "

_TABLES = {key.partition(".")[0] for key in KEYS if "." in key}
_NAMES = ["version", "extends", *KEYS]
_STEP_SWITCHES = ("publish", "checkout_token")
_STEP_LISTS = ("programs", "expected")


class StepGrants(Struct, frozen=True):
    """One of a profile's [steps] tables: what single steps of a CI job may do besides."""

    # A step's id, an action's owner/name, or "run:". A `*` stands for anything.
    name: str = "*"
    # The profile's usual keys.
    settings: tuple[Setting, ...] = ()
    # Whether the step may write to package registries, and whether git has the checkout's token.
    publish: bool = False
    checkout_token: bool = False
    # The programs that the step is known to run. Once any is listed, another one is a finding.
    programs: tuple[str, ...] = ()
    # What the step is known to leave for later steps, such as "path python". These are no findings.
    expected: tuple[str, ...] = ()


class Layer(Struct, frozen=True):
    extends: tuple[str, ...]
    settings: tuple[Setting, ...]
    # Every key that the file states, also those with an empty list.
    keys: frozenset[str]
    steps: tuple[StepGrants, ...] = ()


def parse_layer(content: bytes, source: str) -> Layer:
    try:
        document = load_toml(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise Refusal(f"{source}: line {line} is not UTF-8: save the file as UTF-8") from None
    except ValueError as error:
        raise Refusal(f"{source}: not valid TOML: {error}") from None
    except RecursionError:
        raise Refusal(f"{source}: its lists or tables are nested too deeply") from None
    return read_layer(document, source)


def read_layer(document: dict[str, Any], source: str) -> Layer:
    try:
        _check_version(document.pop("version", FORMAT_VERSION))
        extends = [str(_checked("extends", filled, v)) for v in _list("extends", document.pop("extends", []))]
        steps = tuple(_steps(document.pop("steps", {}), source))
        stated = dict(_flatten(document))
        settings = [setting for key, value in stated.items() for setting in _settings(key, value, source)]
    except ValueError as error:
        raise Refusal(f"{source}: {error}") from None
    return Layer(tuple(extends), tuple(settings), frozenset(stated), steps)


def nearest(word: str, choices: Iterable[str], cutoff: float = 0) -> str | None:
    return next(iter(difflib.get_close_matches(word[:100], list(choices), 1, cutoff)), None)


def _check_version(version: object) -> None:
    if type(version) is not int or version < 1:
        raise ValueError(f"version must be {FORMAT_VERSION}, not {_quote(version)}")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"it has version {version}, and this Deedbox reads {FORMAT_VERSION}: upgrade Deedbox"
        )


def _steps(tables: object, source: str) -> Iterator[StepGrants]:
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise ValueError('each step has a table of its own, such as [steps.release] or [steps."owner/name"]')
    for name in map(str, _list("steps", list(tables))):
        table, own = tables[name], dict[str, Any]()
        try:
            if "@" in name or (name.count("/") > 1 and not name.startswith("./")):
                raise ValueError("name an action as owner/name, with no version or path")
            for key in _STEP_SWITCHES:
                own[key] = table.pop(key, False)
                if not isinstance(own[key], bool):
                    raise ValueError(f"{key} is true or false, without quotes")
            for key in _STEP_LISTS:
                own[key] = tuple(_checked(key, filled, item) for item in _list(key, table.pop(key, [])))
            for key in table.keys() - _TABLES:
                raise ValueError(f"unknown key {key[:100]}: did you mean {nearest(key, (*own, *_TABLES))}?")
            settings = [each for key, value in _flatten(table) for each in _settings(key, value, source)]
        except ValueError as error:
            raise ValueError(f"[steps.{_quote(name)}]: {error}") from None
        yield StepGrants(name, tuple(settings), **own)


def _flatten(document: dict[str, Any]) -> Iterator[tuple[str, object]]:
    for name, value in document.items():
        if name in _TABLES:
            if not isinstance(value, dict):
                raise ValueError(f"{name} must be a table: write [{name}] on a line, and its keys below")
            for key, inner in value.items():
                if f"{name}.{key}" not in KEYS:
                    raise ValueError(_unknown(name, key))
                yield f"{name}.{key}", inner
        elif name in KEYS and "." not in name:
            yield name, value
        elif isinstance(value, dict):
            raise ValueError(f"unknown table [{name[:100]}]: did you mean [{nearest(name, _TABLES)}]?")
        else:
            raise ValueError(_unknown("", name))


def _unknown(table: str, word: str) -> str:
    """Prefers a near name in the same table, then the same name elsewhere, then whatever is nearest."""
    if (table, word) == ("commands", "allow"):
        return "there is no commands.allow: every command may run, but for those in commands.deny and ask"
    prefix = table + "." if table else ""
    siblings = [name.removeprefix(prefix) for name in _NAMES if name.rpartition(".")[0] == table]
    elsewhere = [name for name in _NAMES if name.rpartition(".")[2] == word]
    if near := nearest(word.lower(), siblings, 0.6):
        meant = prefix + near
    elif elsewhere:
        meant = elsewhere[0] if "." in elsewhere[0] else f"{word}, above the first table"
    else:
        meant = prefix + str(nearest(word.lower(), siblings if table else _NAMES))
    return f"unknown key {prefix}{word[:100]}: did you mean {meant}?"


def _settings(key: str, value: object, source: str) -> Iterator[Setting]:
    shape, check = KEYS[key].shape, KEYS[key].check
    if shape == "list":
        for item in _list(key, value):
            yield Setting(key, _checked(key, check, item), source)
    elif shape == "table":
        if not isinstance(value, dict):
            raise ValueError(f"{key} must be a table, such as {{ NAME = ... }}")
        for name, item in zip(_list(key, list(value)), value.values(), strict=True):
            _checked(key, host_name if key == "network.hosts" else variable, name)
            if isinstance(item, dict):
                raise ValueError(f'{key}.{name} is a table: put a name with dots in quotes, as in "a.test"')
            yield Setting(key, _checked(f"{key}.{name}", check, item), source, str(name))
    else:
        yield Setting(key, _checked(key, check, value), source)


def _list(key: str, value: object) -> list[object]:
    if not isinstance(value, list):
        raise ValueError(f"{key} must be a list, such as [{_quote(value)}]")
    if len(value) > MAX_ITEMS:
        raise ValueError(f"{key} has more than the limit of {MAX_ITEMS} entries")
    return value


def _checked(key: str, check: Callable[[object], Scalar], value: object) -> Scalar:
    try:
        return check(value)
    except (ValueError, Refusal) as error:
        raise ValueError(f"{key} cannot take {_quote(value)}: {error}") from None


def _quote(value: object) -> str:
    text = "..." if isinstance(value, dict) else json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) < 100 else text[:97] + "..."


def grants_for(names: Sequence[str], tables: Iterable[StepGrants]) -> StepGrants:
    """The sum of the tables that fit any of a step's names. GitHub ignores the case of names."""
    own = [table for table in tables if any(fits(table.name.lower(), name.lower()) for name in (*names, ""))]
    return StepGrants(
        settings=tuple(setting for table in own for setting in table.settings),
        publish=any(table.publish for table in own),
        checkout_token=any(table.checkout_token for table in own),
        programs=tuple(program for table in own for program in table.programs),
        expected=tuple(item for table in own for item in table.expected),
    )
