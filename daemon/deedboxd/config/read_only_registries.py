"""Finds the package registries that a CI step may read and not write.

A name here only takes something away, so the checkout's own settings count too.
"""

import os
import re
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from deedboxd.config.registries import find_registries
from deedboxd.host import disk
from deedboxd.policy import indexes
from deedboxd.policy.context import Context, Project, StepAccess
from deedboxd.policy.endpoints import host_port, is_loopback
from deedboxd.policy.keys import REGISTRY_TOOLS
from deedboxd.policy.network import NetworkPolicy
from deedboxd.policy.profile import Entry, Profile

SOURCE = "built-in ci"
_LOOPBACK = ("localhost", "*.localhost", "127.0.0.0/8", "0.0.0.0", "[::1]", "[::]")
_VARIABLE = re.compile(r"npm_config_.*registry|.*_(REPOSITORY|PUBLISH|INDEX)_URL|YARN_\w*REGISTRY\w*", re.I)
# Where a project names the registry that it is published to.
_PUBLISHED_TO = re.compile(
    r"""(?:registry"?|publish-url|^repository)\s*[:=]\s*["']?(https?://[^\s"']+)""", re.M
)
_FILES = (".npmrc", ".yarnrc.yml", "package.json", "pyproject.toml", "uv.toml", ".pypirc")


def named_registries(folders: list[str], env: Mapping[str, str]) -> Iterator[str]:
    """The registries' URLs in these variables, and in the package tools' files in these folders."""
    for name in filter(_VARIABLE.fullmatch, env):
        yield from (index.url for index in indexes.urls_in(env[name]))
    for folder in folders:
        texts = {name: disk.peek(os.path.join(folder, name)) for name in _FILES}
        yield from (url for text in texts.values() for url in _PUBLISHED_TO.findall(text))
        found = (
            *indexes.yarnrc(texts[".yarnrc.yml"]),
            *indexes.pyproject(texts["pyproject.toml"]),
            *indexes.uv_toml(texts["uv.toml"]),
        )
        yield from (index.url for index in found)


def with_read_only_registries(
    profile: Profile, project: Project, context: Context, step: StepAccess
) -> Profile:
    if step.publishes or not NetworkPolicy(profile.network, (), profile.mode).reaches_out:
        return profile
    every_tool = replace(profile.network, registries=tuple(Entry(tool, SOURCE) for tool in REGISTRY_TOOLS))
    found = find_registries(replace(profile, network=every_tool), project, context, {})
    hosts = [host for url in step.registries for host in _hosts(url, False)]
    hosts += (host for each in found for host in _hosts(each.url, each.source.endswith("'s default")))
    entries = tuple(Entry(host, SOURCE) for host in dict.fromkeys(hosts))
    return replace(profile, network=replace(profile.network, read_only=entries))


def _hosts(url: str, is_default: bool) -> list[str]:
    site = indexes.site_of(url)
    if not site:
        return []
    host, port = site
    if is_loopback(host):
        return [f"{spelling}:{port}" for spelling in _LOOPBACK]
    if is_default:  # a public registry takes uploads under another name of its domain
        domain = ".".join(str(host).split(".")[-2:])
        return [host_port(name, each) for name in (domain, "*." + domain) for each in (80, 443)]
    return [host_port(host, each) for each in ((80, 443) if port in (80, 443) else (port,))]
