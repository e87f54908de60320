"""Writes a project's first profile."""

import glob
import json
import os
import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from deedbox.api.folders import Folders
from deedbox.api.text import printable
from deedboxd.config import load
from deedboxd.config.registries import Parser, find_registries
from deedboxd.config.trust import record_trust
from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.host.project_root import PROFILE_NAME
from deedboxd.policy import indexes
from deedboxd.policy.context import Context, Project
from deedboxd.policy.endpoints import parse_endpoint
from deedboxd.policy.merge import merge, plain_value, settle, slot
from deedboxd.policy.profile import Setting
from deedboxd.tools.setup.downloads import download_urls

_TOOLCHAINS = {
    "python": ("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt", "Pipfile"),
    "node": ("package.json",),
    "rust": ("Cargo.toml",),
    "go": ("go.mod", "go.work"),
    "java": ("pom.xml", "build.gradle*", "settings.gradle*"),
}
_PROJECT_SETTINGS: dict[str, Parser] = {
    "requirements*.txt": indexes.requirements,
    "pyproject.toml": indexes.pyproject,
    "uv.toml": indexes.uv_toml,
    ".npmrc": indexes.npmrc,
    ".yarnrc.yml": indexes.yarnrc,
    ".cargo/config.toml": indexes.cargo_config,
    "pom.xml": indexes.maven_xml,
    "*.gradle": indexes.gradle_script,
    "*.gradle.kts": indexes.gradle_script,
    "gradle/wrapper/gradle-wrapper.properties": indexes.wrapper_properties,
    ".mvn/wrapper/maven-wrapper.properties": indexes.wrapper_properties,
}
_MAX_HOSTS = 20

_TEMPLATE = """\
# What commands may do in this project's sandbox. After a change, run `deedbox trust`.
# The project is writable, home is private, .env files are masked, and only listed hosts are reachable.
version = 1
{extends}
[files]
# hide = ["secrets.json"]        # no command may read these
# read_only = ["migrations"]
# write = ["../shared-build"]

[network]
{network}
[commands]
# deny = ["git push"]            # however it is spelt, and whichever script runs it
# ask = ["gh pr merge"]          # waits for `deedbox approve`
"""


def write_starter(project: Project, context: Context, folders: Folders) -> tuple[str, str, list[str]]:
    """Writes and trusts the profile. Gives its path, its text and notes for the user."""
    path = os.path.join(project.root, PROFILE_NAME)
    if not project.writable:
        raise Refusal(f"{project.root} is too wide for a project: run this in the project's own folder")
    if os.path.lexists(path):
        raise Refusal(f"{path} exists already: edit it, or see what `deedbox learn` would add")
    toolchains = [
        name
        for name, markers in _TOOLCHAINS.items()
        if any(_find(project, depth + marker) for marker in markers for depth in ("", "*/"))
    ]
    draft = load.review_project(project, context, folders, _render(toolchains, []).encode())
    hosts, notes = _extra_hosts(draft, project, context)
    text = _render(toolchains, hosts)
    review = load.review_project(project, context, folders, text.encode())
    if os.path.lexists(path):  # asking the registries takes a while
        raise Refusal(f"{path} has just been made by something else")
    disk.replace(path, text.encode(), 0o644)
    record_trust(folders.trust, project, context.home, review.own.digest())
    try:
        load.load_profile(project, context, folders)
    except Refusal as refusal:
        notes += str(refusal).splitlines()
    return path, text, notes


def _find(project: Project, pattern: str) -> list[str]:
    return sorted(glob.glob(pattern, root_dir=project.root))


def _extra_hosts(draft: load.Review, project: Project, context: Context) -> tuple[list[Setting], list[str]]:
    """The hosts that the toolchains' own entries leave out."""
    profile = merge([*draft.base.settings, *draft.own.settings])
    registries = find_registries(profile, project, context, {})
    notes = [
        f"No registry is known for {entry.value}: name one in its settings, or in network.allow."
        for entry in profile.network.registries
        if all(registry.tool != entry.value for registry in registries)
    ]
    found = list(_project_hosts(project))
    for registry, urls in download_urls(registries, _dependencies(project), context.env).items():
        own = indexes.grant_for(registry.url, "")
        if urls is None:
            host = urlsplit(registry.url).hostname if own else registry.source
            notes.append(
                f"{host} did not answer. If its files are on another host, `deedbox learn` adds that."
            )
        for url in urls or ():
            grant = indexes.grant_for(url, f"{registry.tool} downloads")
            # Only a registry on this machine may point at this machine.
            if grant and own and (_is_name(grant) or grant.key == own.key == "network.host_ports"):
                found.append(grant)
    known = {slot(grant) for r in registries if (grant := indexes.grant_for(r.url, ""))}
    return [setting for place, setting in settle(found).items() if place not in known][:_MAX_HOSTS], notes


def _project_hosts(project: Project) -> Iterator[Setting]:
    for pattern, parse in _PROJECT_SETTINGS.items():
        for name in _find(project, pattern):
            for index in parse(disk.peek(os.path.join(project.root, name))):
                if (grant := indexes.grant_for(index.url, f"named in {name}")) and _is_name(grant):
                    yield grant


def _is_name(grant: Setting) -> bool:
    """The gateway keeps a name from leading to a private address, but takes a listed address as meant."""
    return grant.key == "network.allow" and isinstance(parse_endpoint(str(grant.value)).host, str)


def _dependencies(project: Project) -> dict[str, list[str]]:
    """A few packages that the project's registries are sure to have."""
    npm = re.findall(r'ependencies"\s*:\s*\{\s*"([@\w./-]+)"', disk.peek(project.root + "/package.json"))
    pip = re.findall(r"^(\w[\w.-]*)", disk.peek(project.root + "/requirements.txt"), re.M)
    pip += re.findall(
        r'^dependencies\s*=\s*\[\s*"([\w.-]+)', disk.peek(project.root + "/pyproject.toml"), re.M
    )
    return {"npm": npm, "pip": [re.sub(r"[-_.]+", "-", name).lower() for name in pip]}


def _render(toolchains: list[str], hosts: list[Setting]) -> str:
    network = ""
    for key, example in (
        ("allow", '["example.org"]'),
        ("host_ports", "[5432]".ljust(18) + "# this machine's servers"),
    ):
        lines = [
            f"    {json.dumps(plain_value(setting))},  # {printable(setting.source)}\n"
            for setting in hosts
            if setting.key == f"network.{key}"
        ]
        network += f"{key} = [\n{''.join(lines)}]\n" if lines else f"# {key} = {example}\n"
    extends = f"extends = {json.dumps(toolchains)}  # the registries that your own settings name\n"
    return _TEMPLATE.format(extends=extends if toolchains else "", network=network)
