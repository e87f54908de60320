"""Finds the registries that a user's package tools will call.

Only the environment and the user's and the system's settings count. Whatever a run can write, such as a
project's own .npmrc, is passed over: a run could otherwise choose where the next one may connect.
"""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from deedboxd.host import disk
from deedboxd.host.stamp_cache import Stamps
from deedboxd.host.tool_defaults import default_urls
from deedboxd.policy import indexes, logins
from deedboxd.policy.context import Context, Project
from deedboxd.policy.endpoints import parse_endpoint
from deedboxd.policy.indexes import Index
from deedboxd.policy.layer import BUILT_IN
from deedboxd.policy.patterns import from_profile
from deedboxd.policy.profile import Login, Profile

# Tools that have defaults of their own, and take the same packages.
_ALSO_SERVES = {"npm": ("yarn",), "maven": ("gradle",)}

Parser = Callable[[str], Iterable[Index]]


class Registry(Struct, frozen=True):
    tool: str
    url: str
    # The file or variable that names it.
    source: str


def find_registries(profile: Profile, project: Project, context: Context, stamps: Stamps) -> list[Registry]:
    """The registries of the profile's tools. Each file that was consulted is added to `stamps`."""
    user = _UserSettings(profile, project, context, stamps)
    found: list[Registry] = []
    for tool in (entry.value for entry in profile.network.registries):
        named = list(_READERS[tool](user))
        found += (Registry(tool, index.url, source) for index, source in named)
        if not any(index.main for index, _ in named):
            for name in (tool, *_ALSO_SERVES.get(tool, ())):
                found += (Registry(tool, url, f"{name}'s default") for url in user.defaults(name))
    return found + [host for r in found if r.tool == "cargo" for host in _cargo_downloads(user, r)]


def find_logins(
    registries: list[Registry], profile: Profile, project: Project, context: Context, stamps: Stamps
) -> tuple[Login, ...]:
    """The logins that the user's settings hold for these registries."""
    user = _UserSettings(profile, project, context, stamps)
    found = []
    for registry in registries:
        variables = {}
        known = [*logins.in_url(registry.url)] if re.match(r"https?://[^/@]*:[^/]*@", registry.url) else []
        if registry.tool == "npm":
            known += _npm_logins(user)
        elif registry.tool == "maven":
            known += logins.maven(user.text(user.home + "/.m2/settings.xml"))
        elif registry.tool == "cargo":
            folder = user.folder("CARGO_HOME", ".cargo")
            texts = (user.text(f"{folder}/{name}.toml") for name in ("config", "credentials"))
            for url, token, name in logins.cargo(*texts):
                known.append((url, token))
                variables[token] = f"CARGO_REGISTRIES_{name.upper().replace('-', '_')}_TOKEN"
        else:
            known += _python_logins(user) if registry.tool == "pip" else ()
            known += logins.netrc(user.text(user.folder("NETRC", ".netrc")))
        # A name with no password may be a token, but more often stands for a login that is kept elsewhere.
        login = logins.login_for(registry.url, [*known, *logins.in_url(registry.url)])
        if login:
            found.append(replace(login, variable=variables.get(login.header, "")))
    tools = {entry.value for entry in profile.network.registries}
    placed = [
        *(_npm_logins(user) if "npm" in tools else ()),
        *(_python_logins(user) if "pip" in tools else ()),
    ]
    return tuple(dict.fromkeys((*found, *_for_allowed_hosts(placed, profile))))


def _for_allowed_hosts(placed: list[tuple[str, str]], profile: Profile) -> Iterator[Login]:
    """Often the project alone names a registry, and the user's settings have only the login for its URL."""
    allowed = [parse_endpoint(entry.value) for entry in profile.network.allow]
    for url, header in placed:
        login = logins.login_for("https:" + url if url.startswith("//") else url, [(url, header)])
        if login and any(endpoint.opens(login.host, login.port) for endpoint in allowed):
            yield login


def _npm_logins(user: "_UserSettings") -> logins.Found:
    for path in (_npmrc(user), user.config + "/pnpm/rc", user.config + "/pnpm/auth.ini"):
        yield from logins.npmrc(user.text(path))
    yield from logins.yarnrc(user.text(user.home + "/.yarnrc.yml"))
    yield from logins.bunfig(user.text(user.home + "/.bunfig.toml"))


def _python_logins(user: "_UserSettings") -> logins.Found:
    store = (
        user.env.get("UV_CREDENTIALS_DIR") or user.folder("XDG_DATA_HOME", ".local/share") + "/uv/credentials"
    )
    yield from logins.uv_store(user.text(store + "/credentials.toml"))
    yield from logins.poetry(
        *(user.text(f"{user.config}/pypoetry/{name}.toml") for name in ("config", "auth"))
    )


_Named = Iterator[tuple[Index, str]]


class _UserSettings:
    def __init__(self, profile: Profile, project: Project, context: Context, stamps: Stamps) -> None:
        self.env, self.home, self._stamps = context.env, context.home, stamps
        self.config = self.folder("XDG_CONFIG_HOME", ".config")
        self._writable = [
            from_profile(entry.value, project.root, context.home)
            for entry in profile.files.write
            if project.writable or not entry.source.startswith(BUILT_IN)
        ]

    def is_own(self, path: str) -> bool:
        """Whether the path, as spelt and as resolved, is beyond what runs may write."""
        names = (os.path.normpath(path), os.path.realpath(path))
        return os.path.isabs(path) and not any(p.covers(name) for p in self._writable for name in names)

    def defaults(self, tool: str) -> tuple[str, ...]:
        return default_urls(tool, self.home, self.env, self.is_own)

    def folder(self, variable: str, under_home: str) -> str:
        return self.env.get(variable) or os.path.join(self.home, under_home)

    def files(self, parse: Parser, *paths: str) -> _Named:
        return ((index, path) for path in paths for index in parse(self.text(path)))

    def text(self, path: str) -> str:
        """A settings file with its variables filled in. Nothing if a run could have written it."""
        if not self.is_own(path):
            return ""
        self._stamps[path] = disk.stamp(path)
        return re.sub(r"\$\{(?:env\.)?(\w+)\}", lambda name: self.env.get(name[1], ""), disk.peek(path))

    def scripts(self, parse: Parser, folder: str) -> _Named:
        self._stamps[folder] = disk.stamp(folder)
        return self.files(parse, *sorted(glob.glob(glob.escape(folder) + "/*")))

    def variables(self, pattern: str, main: bool = False) -> _Named:
        for name in sorted(filter(re.compile(pattern, re.I).fullmatch, self.env)):
            yield from ((index, "$" + name) for index in indexes.urls_in(self.env[name], main))


def _last_main(*places: _Named) -> _Named:
    """A tool takes its main registry from the last place that names one."""
    named = [pair for place in places for pair in place]
    winner = next((source for index, source in reversed(named) if index.main), None)
    return ((index, source) for index, source in named if not index.main or source == winner)


def _pip(user: _UserSettings) -> _Named:
    system = (f"{folder}/pip/pip.conf" for folder in user.env.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":"))
    own = (user.home + "/.pip/pip.conf", user.config + "/pip/pip.conf", user.env.get("PIP_CONFIG_FILE", ""))
    paths = () if own[-1] == os.devnull else (*system, "/etc/pip.conf", *own)
    yield from _last_main(user.files(indexes.pip_conf, *paths), user.variables("PIP_INDEX_URL", main=True))
    yield from _last_main(
        user.files(
            indexes.uv_toml,
            "/etc/uv/uv.toml",
            user.config + "/uv/uv.toml",
            user.env.get("UV_CONFIG_FILE", ""),
        ),
        user.variables("UV_INDEX_URL|UV_DEFAULT_INDEX", main=True),
    )
    yield from user.variables("(PIP|UV)_(EXTRA_INDEX_URL|FIND_LINKS)|UV_INDEX")


def _npmrc(user: _UserSettings) -> str:
    return user.env.get("npm_config_userconfig") or user.folder("NPM_CONFIG_USERCONFIG", ".npmrc")


def _npm(user: _UserSettings) -> _Named:
    system = user.env.get("npm_config_globalconfig") or user.env.get("NPM_CONFIG_GLOBALCONFIG", "")
    systems = [system] if system else ["/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc"]
    yield from _last_main(
        user.files(indexes.npmrc, *systems, _npmrc(user)), user.variables("npm_config_registry", main=True)
    )
    others = (
        *user.files(indexes.npmrc, user.config + "/pnpm/rc", user.home + "/.yarnrc"),
        *user.files(indexes.yarnrc, user.home + "/.yarnrc.yml", user.config + "/pnpm/config.yaml"),
        *user.files(indexes.bunfig, user.home + "/.bunfig.toml"),
        *user.variables("npm_config_@.*:registry|YARN_REGISTRY|YARN_NPM_REGISTRY_SERVER"),
    )
    yield from ((Index(index.url), source) for index, source in others)


def _cargo(user: _UserSettings) -> _Named:
    folder = user.folder("CARGO_HOME", ".cargo")
    yield from user.files(indexes.cargo_config, folder + "/config", folder + "/config.toml")
    yield from user.variables(r"CARGO_REGISTRIES_\w+_INDEX")


def _cargo_downloads(user: _UserSettings, registry: Registry) -> Iterator[Registry]:
    """Cargo keeps a copy of each index's own settings, which name the host of its files."""
    folder = user.folder("CARGO_HOME", ".cargo") + "/registry/index/"
    if registry.source == "cargo's default":
        # A fresh home has no copy yet. The default index keeps its files on this host beside it.
        yield Registry("cargo", registry.url.replace("//index.", "//static.", 1), registry.source)
    if host := re.match(r"https?://([\w.-]+)", registry.url):
        paths = sorted(glob.glob(glob.escape(folder + host[1]) + "-" + "?" * 16 + "/config.json"))
        yield from (
            Registry("cargo", index.url, path) for index, path in user.files(indexes.cargo_index, *paths)
        )


def _go(user: _UserSettings) -> _Named:
    path = user.env.get("GOENV") or user.config + "/go/env"
    yield from _last_main(user.files(indexes.go_env, path), user.variables("GOPROXY", main=True))
    if setting := user.env.get("GOSUMDB"):
        yield from ((index, "$GOSUMDB") for index in indexes.go_checksums(setting))
    elif settings := list(user.files(_go_checksum_setting, path)):
        yield from ((index, path) for index in indexes.go_checksums(settings[-1][0].url))
    else:
        urls = user.defaults("go checksums")
        yield from ((Index(url), "go's default") for url in urls)


def _go_checksum_setting(text: str) -> Iterator[Index]:
    return map(Index, re.findall(r"^GOSUMDB=(.+)", text, re.M))


def _maven(user: _UserSettings) -> _Named:
    installed = (user.env.get(name, "/usr/share/maven") for name in ("MAVEN_HOME", "M2_HOME"))
    settings = (*(folder + "/conf/settings.xml" for folder in installed), user.home + "/.m2/settings.xml")
    yield from user.files(indexes.maven_xml, *settings)
    gradle = user.folder("GRADLE_USER_HOME", ".gradle")
    yield from user.files(indexes.gradle_script, gradle + "/init.gradle", gradle + "/init.gradle.kts")
    yield from user.scripts(indexes.gradle_script, gradle + "/init.d")


_READERS = {"pip": _pip, "npm": _npm, "cargo": _cargo, "go": _go, "maven": _maven}
