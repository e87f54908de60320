"""Finds the registries that package tools' settings name. Text that a tool could not read names none."""

import configparser
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

from deedboxd.policy.endpoints import Address, host_port, is_loopback, parse_host
from deedboxd.policy.profile import Setting
from deedboxd.policy.toml import table_in, toml_or_nothing

_URL = re.compile(r"https?://[^\s\"'<>,|;]+")
# configparser takes quadratic time over lines that it cannot read.
_MAX_INI_CHARS = 16 * 1024


class Index(Struct, frozen=True):
    url: str
    # True when it takes the place of the tool's default registry.
    main: bool = False


def urls_in(text: str, main: bool = False) -> Iterator[Index]:
    return (Index(url, main) for url in _URL.findall(text))


def pip_conf(text: str) -> Iterator[Index]:
    parser = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error):
        parser.read_string(text[:_MAX_INI_CHARS])
    for section in parser.sections():
        for key, value in parser.items(section):
            name = key.replace("_", "-").removeprefix("--")
            if name in ("index-url", "extra-index-url", "find-links"):
                yield from urls_in(str(value), name == "index-url")


def requirements(text: str) -> Iterator[Index]:
    for value in re.findall(r"^[ \t]*(?:-i|-f|--(?:extra-)?index-url|--find-links)[ =]*+(\S+)", text, re.M):
        yield from urls_in(value)


def uv_toml(text: str) -> Iterator[Index]:
    return _uv(toml_or_nothing(text))


def pyproject(text: str) -> Iterator[Index]:
    tools = table_in(toml_or_nothing(text), "tool")
    yield from _uv(table_in(tools, "uv"))
    for tool in ("poetry", "pdm"):
        yield from urls_in(str(table_in(tools, tool).get("source", "")))


def npmrc(text: str) -> Iterator[Index]:
    for scope, value in re.findall(r"^[ \t]*\"?(@[^\s:]+:)?registry\"?[ \t=]++(\S+)", text, re.M):
        yield from urls_in(value, not scope)


def yarnrc(text: str) -> Iterator[Index]:
    for value in re.findall(r"^[ \t]*(?:npmRegistryServer|registry):(.*)", text, re.M):
        yield from urls_in(value)


def bunfig(text: str) -> Iterator[Index]:
    install = table_in(toml_or_nothing(text), "install")
    for registry in (install.get("registry"), *table_in(install, "scopes").values()):
        yield from urls_in(str(registry.get("url") if isinstance(registry, dict) else registry))


def token_variable(line: str) -> str:
    """The variable that a login line of npm's or Yarn's settings takes its whole value from, if any."""
    match = re.fullmatch(r'\s*+(?://[^/\s=@]++/[^\s=:]*+:)?\w++\s*+[=:]\s*+"?\$\{(\w+)\??\}"?\s*+', line)
    return match[1] if match else ""


def cargo_config(text: str) -> Iterator[Index]:
    document = toml_or_nothing(text)
    sources, registries = table_in(document, "source"), table_in(document, "registries")
    replacement = table_in(sources, "crates-io").get("replace-with")
    for table, key in ((sources, "registry"), (registries, "index")):
        for name in table:
            yield from urls_in(str(table_in(table, name).get(key, "")), name == replacement)


def cargo_index(text: str) -> Iterator[Index]:
    for value in re.findall(r'"dl"\s*:\s*"([^"{]+)', text):
        yield from urls_in(value)


def go_env(text: str) -> Iterator[Index]:
    for value in re.findall(r"^GOPROXY=(.*)", text, re.M):
        yield from urls_in(value, main=True)


def go_checksums(setting: str) -> Iterator[Index]:
    """GOSUMDB is `off`, or `name[+key] [url]`. The go command calls it unless the proxy stands in for it."""
    name = re.split(r"[+\s]", setting.strip(), maxsplit=1)[0]
    return urls_in(setting if "://" in setting else f"https://{name}" if "." in name else "")


def maven_xml(text: str) -> Iterator[Index]:
    text = re.sub(r"<!--.*?(-->|\Z)|<distributionManagement>.*?(</distributionM|\Z)", "", text, flags=re.S)
    for _, body in re.findall(r"<(mirror|repository|pluginRepository)>(.*?)(?:</\1>|\Z)", text, re.S):
        mirrored = re.search(r"<mirrorOf>([^<]*,)?\s*+(\*|external:\*|central)\s*+[,<]", body)
        if "<blocked>true" not in body and (url := re.search(r"<url>([^<]*)", body)):
            yield from urls_in(url[1], mirrored is not None)


def gradle_script(text: str) -> Iterator[Index]:
    code = re.sub(r"^[ \t]*//.*|^[ \t]*/\*(?s:.*?)(\*/|\Z)", "", text, flags=re.M)
    repository = r"\bmaven\s*(?:\(|\{[^{}]{0,500}?\b(?:url|setUrl)\b)[^\"'\n]{0,40}[\"']([^\"']+)"
    for value in re.findall(repository, code):
        yield from urls_in(value)


def wrapper_properties(text: str) -> Iterator[Index]:
    for value in re.findall(r"^distributionUrl\s*=(.*)", text, re.M):
        yield from urls_in(value.replace("\\:", ":"))


def site_of(url: str) -> tuple[str | Address, int] | None:
    """The URL's host and port. None if it has no valid ones."""
    try:
        parts = urlsplit(url)
        host, port = parse_host(parts.hostname or ""), parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return None
    return None if host is None else (host, port)


def grant_for(url: str, source: str) -> Setting | None:
    """The setting that lets a run reach the URL's host and port. A login in the URL is left behind."""
    site = site_of(url)
    if not site:
        return None
    host, port = site
    if is_loopback(host):
        return Setting("network.host_ports", str(port), source)
    return Setting("network.allow", host_port(host, port), source)


def _uv(settings: dict[str, Any]) -> Iterator[Index]:
    for table in (settings, table_in(settings, "pip")):
        for key in ("index-url", "extra-index-url", "find-links"):
            yield from urls_in(str(table.get(key, "")), key == "index-url")
    indexes = settings.get("index")
    for index in indexes if isinstance(indexes, list) else ():
        if isinstance(index, dict):
            yield from urls_in(str(index.get("url", "")), index.get("default") is True)
