"""Reads workflows and actions' manifests, and makes a JavaScript action start by way of Deedbox.

GitHub's runner downloads a job's actions before its first step, and reads an action's manifest again each
time that it runs a stage. So a manifest that names a stub sends every later stage to Deedbox.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import yaml

from deedboxd.host import disk

MANIFEST_NAMES = ("action.yml", "action.yaml")
STAGES = ("pre", "main", "post")
STUB = ".deedbox-{}.cjs"

Document = dict[str, Any]


def parse(text: str) -> Document:
    """Every value stays text, and the runner ignores the case of keys. Empty if the text is no mapping."""
    try:
        return mapping(yaml.load(text, yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError):
        return {}


def mapping(value: object) -> Document:
    return {str(key).lower(): item for key, item in value.items()} if isinstance(value, dict) else {}


def manifest_path(folder: str) -> str:
    """Empty if the folder has no manifest."""
    paths = (f"{folder}/{name}" for name in MANIFEST_NAMES)
    return next(filter(os.path.isfile, paths), "")


def runs_of(folder: str) -> Document:
    """The `runs` table of the action in this folder."""
    path = manifest_path(folder)
    return mapping(parse(disk.peek(path)).get("runs")) if path else {}


def is_wrapped(runs: Document) -> bool:
    return all(runs[stage] == STUB.format(stage) for stage in STAGES if stage in runs)


def wrap_actions(actions_folder: str, own_action: str, hook: str) -> None:
    """Wraps every JavaScript action that the runner has downloaded, but for Deedbox's own."""
    for folder in _action_folders(actions_folder, actions_folder, own_action):
        for path in (f"{folder}/{name}" for name in MANIFEST_NAMES):
            text, scripts = with_stubs(disk.peek(path))
            for stage, script in scripts.items():
                arguments = ", ".join(map(json.dumps, (stage, os.path.join(folder, script))))
                _replace(f"{folder}/{STUB.format(stage)}", f"require({json.dumps(hook)})({arguments});\n")
            if scripts:
                _replace(path, text)


def with_stubs(text: str) -> tuple[str, dict[str, str]]:
    """A manifest that names the stubs, and the script that it had for each stage."""
    scripts = {}
    try:
        document = yaml.compose(text, yaml.SafeLoader)
        for _, _, runs in _items(document, ("runs",)):
            for index, stage, script in _items(runs, STAGES):
                if isinstance(script, yaml.ScalarNode):
                    scripts[stage] = script.value
                    stub = yaml.ScalarNode("tag:yaml.org,2002:str", STUB.format(stage))
                    runs.value[index] = (runs.value[index][0], stub)
        if scripts:
            text = yaml.serialize(document, Dumper=yaml.SafeDumper, allow_unicode=True, width=1 << 30)
    except (yaml.YAMLError, RecursionError):
        return text, {}  # `coverage` lists the action if the job uses it
    return text, scripts


def _items(node: Any, keys: tuple[str, ...]) -> Iterator[tuple[int, str, Any]]:
    """The place, key and value of each item of a mapping that has one of these keys."""
    for index, (key, value) in enumerate(node.value if isinstance(node, yaml.MappingNode) else ()):
        if isinstance(key, yaml.ScalarNode) and key.value.lower() in keys:
            yield index, key.value.lower(), value


def _action_folders(folder: str, top: str, own_action: str) -> Iterator[str]:
    if os.path.realpath(folder) == own_action:
        return
    # A runner can link owner/name/ref to a copy that later jobs use too. That copy must stay as it is.
    if os.path.islink(folder) and os.path.relpath(folder, top).count("/") == 2:
        shared = os.path.realpath(folder)
        os.unlink(folder)
        shutil.copytree(shared, folder, symlinks=True)
    if os.path.islink(folder):
        return
    with os.scandir(folder) as found:
        entries = list(found)
    if any(entry.name in MANIFEST_NAMES for entry in entries):
        yield folder
    for entry in entries:
        if os.path.isdir(entry):
            yield from _action_folders(entry.path, top, own_action)


def _replace(path: str, text: str) -> None:
    """An action may have a link by that name, which must not be followed."""
    with suppress(FileNotFoundError):
        os.unlink(path)
    with open(path, "x", encoding="utf-8") as file:
        file.write(text)
