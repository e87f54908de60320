"""Merges settings, lowest layer first, into a profile."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from deedboxd.policy.keys import KEYS
from deedboxd.policy.profile import Credential, Entry, Profile, Setting


def slot(setting: Setting) -> tuple[str, object]:
    """Two settings compete when this is equal."""
    return setting.key, setting.value if KEYS[setting.key].shape == "list" else setting.name


def settle(settings: Iterable[Setting]) -> dict[tuple[str, object], Setting]:
    """What is in force, by slot. A repeated list item keeps its first source."""
    settled: dict[tuple[str, object], Setting] = {}
    for setting in settings:
        if KEYS[setting.key].shape != "list" or slot(setting) not in settled:
            settled[slot(setting)] = setting
    return settled


def merge(settings: Iterable[Setting]) -> Profile:
    order = {key: index for index, key in enumerate(KEYS)}
    settled = sorted(settle(settings).values(), key=lambda setting: order[setting.key])
    by_key: dict[str, list[Setting]] = defaultdict(list)
    for setting in settled:
        by_key[setting.key].append(setting)
    tables: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, group in by_key.items():
        table, _, field = key.rpartition(".")
        tables[table]["passed" if key == "env.pass" else field] = _field(key, group)
    profile = Profile(**tables.pop("", {}), settings=tuple(settled))
    filled = {table: replace(getattr(profile, table), **fields) for table, fields in tables.items()}
    return replace(profile, **filled)


def _field(key: str, group: list[Setting]) -> object:
    entries = [Entry(str(setting.value), setting.source) for setting in group]
    if key == "network.credentials":
        return tuple(Credential(s.name, tuple(str(s.value).split()), s.source) for s in group)
    if key == "network.proxy":
        return entries[0]
    if KEYS[key].shape == "table":
        return tuple((setting.name, entry) for setting, entry in zip(group, entries, strict=True))
    return tuple(entries) if KEYS[key].shape == "list" else group[0].value


def plain_value(setting: Setting) -> object:
    """The value as a profile would spell it, but without a proxy's password."""
    key, value = setting.key, setting.value
    if key in ("network.host_ports", "network.publish"):
        return int(value)
    if key == "network.credentials":
        return str(value).split()
    if key == "network.proxy":
        return re.sub(r"(://[^:@]*:).*@", r"\1***@", str(value))
    if key in ("limits.memory", "limits.tmp", "limits.output"):
        return _in_units(float(value), {"G": 1 << 30, "M": 1 << 20, "K": 1 << 10, "B": 1})
    if key in ("limits.timeout", "limits.cpu", "approvals.timeout"):
        return _in_units(float(value), {"h": 3600, "m": 60, "s": 1})
    return value


def describe(setting: Setting) -> str:
    """The setting as a line of TOML."""
    value = json.dumps(plain_value(setting), ensure_ascii=False)
    if KEYS[setting.key].shape == "table":
        return f"{setting.key} = {{ {json.dumps(setting.name, ensure_ascii=False)} = {value} }}"
    return f"{setting.key} = [{value}]" if KEYS[setting.key].shape == "list" else f"{setting.key} = {value}"


def _in_units(amount: float, units: dict[str, int]) -> object:
    return next(
        (f"{int(amount // size)}{unit}" for unit, size in units.items() if amount % size == 0), amount
    )
