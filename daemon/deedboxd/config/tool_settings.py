"""Finds the settings of git and of the package tools, and makes the copies that runs see of them."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain

from deedboxd.config.named_scripts import HOOK_NAME
from deedboxd.host import disk, repository
from deedboxd.host.own_paths import OwnPaths, names_in
from deedboxd.policy import tool_settings
from deedboxd.policy.context import Project
from deedboxd.policy.git import is_include
from deedboxd.policy.indexes import token_variable
from deedboxd.policy.profile import Profile
from deedboxd.policy.text_patterns import fits

Cleaner = Callable[[str], str]

_MAX_GIT_FILES = 64
# Settings of git's that name a file or a folder which it needs, and which holds no secret.
_GIT_PATHS = (
    "core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template", "init.templatedir",
    "gpg.ssh.allowedsignersfile", "mailmap.file", "blame.ignorerevsfile", "diff.orderfile",
)  # fmt: skip
# What leads from each of these settings of npm's to its global file.
_NPM_GLOBAL = {"prefix": "/etc/npmrc", "globalconfig": ""}
_NPM_PLACE = re.compile(r"^[ \t]*+(prefix|globalconfig)[ \t]*+=[ \t\"']*+([^\r\n\"']*[^\s\"'])", re.M)
_CERTIFICATE_VARIABLE = re.compile(r"CERT|CA_?(BUNDLE|INFO|FILE)", re.IGNORECASE)
_CERTIFICATE_SETTING = re.compile(r"(?:cert|ca(?:file|info|FilePath))\"?[ \t=:]++\"?([~/][^\n\"]*)", re.I)


class ToolSettings:
    def __init__(self, paths: OwnPaths, home: str, env: Mapping[str, str], profile: Profile) -> None:
        self._paths, self._home, self._env = paths, home, env
        self._config = self._folder("XDG_CONFIG_HOME", ".config")
        self._given = [credential.env for credential in profile.network.credentials]
        self._given += (entry.value for entry in profile.env.passed)
        # The clean content of each file, by its name and its real path.
        self.copies: dict[tuple[str, str], bytes] = {}
        # Real paths that the settings name, and that are shown as they are.
        self.needed: set[str] = set()

    def add_package_tools(self, installations: set[str]) -> None:
        for path, clean in chain(self._package_files(installations), self._npms_global_files(installations)):
            real = self._paths.resolve(path)
            if real and os.path.isfile(real):
                self._add_copy(path, real, clean(disk.peek(real)))

    def add_named_certificates(self) -> None:
        for name, value in self._env.items():
            if _CERTIFICATE_VARIABLE.search(name):
                self._add_certificates(value)

    def add_cache_settings(self, project: Project) -> None:
        """Inside, no file can be linked from a cache to the project, and two tools mind that.

        uv prints a warning. pnpm takes another store, and then refuses what was installed with the usual one.
        """
        path = self._env.get("PATH", "")
        pnpm = self._env.get("PNPM_HOME") or self._folder("XDG_DATA_HOME", ".local/share") + "/pnpm"
        if shutil.which("uv", path=path):
            self._set_default("uv/uv.toml", "link-mode", ' = "copy"')
        has_pnpm = shutil.which("pnpm", path=path) or self._paths.resolve(pnpm + "/store")
        is_set = any(b"store-dir" in text or b"storeDir" in text for text in self.copies.values())
        if has_pnpm and not is_set and _device(project.root) == _device(self._home):
            self._set_default("pnpm/rc", "store-dir", f"={pnpm}/store")
            self._set_default("pnpm/config.yaml", "storeDir", ": " + json.dumps(pnpm + "/store"))

    def _set_default(self, name: str, key: str, rest: str) -> None:
        place = f"{os.path.realpath(os.path.dirname(f'{self._config}/{name}'))}/{os.path.basename(name)}"
        copy = next((each for each in self.copies if each[0] == place), None)
        if copy or not os.path.lexists(place):
            content = self.copies.get(copy or (place, place), b"")
            line = b"" if key.encode() in content else os.fsencode(f"{key}{rest}\n")
            self.copies[copy or (place, place)] = line + content.removeprefix(b"---\n")

    def add_git(self, project: Project) -> None:
        own = [
            self._home + "/.gitconfig",
            self._config + "/git/config",
            self._env.get("GIT_CONFIG_GLOBAL", ""),
        ]
        for name in ("ignore", "attributes"):
            self._need(f"{self._config}/git/{name}")
        waiting = [*own, *self._named_by_repository(project)]
        seen: set[str] = set()
        while waiting and len(seen) < _MAX_GIT_FILES:
            path = waiting.pop()
            real = self._paths.resolve(path)
            if not real or path in seen or not os.path.isfile(real):
                continue
            seen.add(path)
            text = disk.peek(real)
            settings = repository.parse_config_exactly(os.fsencode(text)) or ()
            self._add_copy(path, real, tool_settings.clean_git(text, settings))
            for key, value in settings:
                if value and is_include(key):
                    waiting.append(self._expand(value, os.path.dirname(path)))
                elif value and key in _GIT_PATHS:
                    self._need(self._expand(value, ""))

    def _named_by_repository(self, project: Project) -> Iterator[str]:
        """Runs cannot set these two keys. An archive could bring them, so a folder must hold hooks."""
        if not project.git_common_dir:
            return
        self._paths.watch(config := project.git_common_dir + "/config")
        text = disk.peek(config)
        if not re.search("include|hookspath", text, re.IGNORECASE):
            return
        for key, value in repository.parse_config(os.fsencode(text)) or ():
            path = self._expand(value, project.git_common_dir)
            if is_include(key) and "git" in path.removeprefix(self._home).lower():
                yield path
            elif key == "core.hookspath" and any(map(HOOK_NAME.fullmatch, names_in(path))):
                self._need(path)

    def _package_files(self, installations: set[str]) -> Iterator[tuple[str, Cleaner]]:
        home, config, env = self._home, self._config, self._env
        cargo, gradle = self._folder("CARGO_HOME", ".cargo"), self._folder("GRADLE_USER_HOME", ".gradle")
        self._paths.watch(scripts := gradle + "/init.d")
        files: dict[Cleaner, list[str]] = {
            partial(tool_settings.clean_lines, keeps=self._names_a_given_variable): [
                *("/etc/pip.conf", home + "/.pip/pip.conf", config + "/pip/pip.conf"),
                *(home + "/.npmrc", config + "/pnpm/rc", home + "/.yarnrc", config + "/go/env"),
                *(env.get(name, "") for name in ("PIP_CONFIG_FILE", "GOENV")),
                *(env.get(name, "") for name in ("npm_config_userconfig", "NPM_CONFIG_USERCONFIG")),
            ],
            partial(tool_settings.clean_yaml, keeps=self._names_a_given_variable): [
                *(home + "/.yarnrc.yml", config + "/pnpm/config.yaml"),
            ],
            tool_settings.clean_conda: [
                home + "/.condarc",
                *_in_installations(
                    (each for each in installations if os.path.isdir(each + "/conda-meta")), "/.condarc"
                ),
            ],
            tool_settings.clean_toml: [
                *("/etc/uv/uv.toml", config + "/uv/uv.toml", env.get("UV_CONFIG_FILE", "")),
                *(config + "/pypoetry/config.toml", home + "/.bunfig.toml", config + "/.bunfig.toml"),
                *(cargo + "/config.toml", cargo + "/config", config + "/mise/config.toml"),
            ],
            tool_settings.clean_maven: [
                *(home + "/.m2/settings.xml", home + "/.m2/toolchains.xml"),
                *(each + "/conf/settings.xml" for each in installations if os.path.isdir(each + "/boot")),
            ],
            tool_settings.clean_properties: [gradle + "/gradle.properties"],
            tool_settings.clean_script: [
                *(gradle + "/init.gradle", gradle + "/init.gradle.kts"),
                *(f"{scripts}/{name}" for name in names_in(scripts) if name.endswith((".gradle", ".kts"))),
            ],
        }
        return ((path, clean) for clean, paths in files.items() for path in paths)

    def _npms_global_files(self, installations: set[str]) -> Iterator[tuple[str, Cleaner]]:
        """They lie under npm's prefix. The user's own settings name that, so those must be copied first."""
        settings = [(name.lower().removeprefix("npm_config_"), value) for name, value in self._env.items()]
        for (place, _), content in self.copies.items():
            settings += _NPM_PLACE.findall(os.fsdecode(content)) if place.endswith("npmrc") else ()
        paths = [value + _NPM_GLOBAL[key] for key, value in settings if key in _NPM_GLOBAL]
        # By default the prefix is where Node.js is installed.
        usual = _in_installations(
            (each.removesuffix("/bin") for each in installations), _NPM_GLOBAL["prefix"]
        )
        clean = partial(tool_settings.clean_lines, keeps=self._names_a_given_variable)
        for path in (*paths, *usual):
            yield self._expand(path.replace("${HOME}", "~"), ""), clean

    def _add_copy(self, path: str, real: str, clean: str) -> None:
        place = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        self.copies[place, real] = os.fsencode(clean)
        for named in _CERTIFICATE_SETTING.findall(clean):
            self._add_certificates(self._expand(named.strip(), ""))

    def _add_certificates(self, path: str) -> None:
        """A company's mirror needs its authority. A file that holds a key too stays out."""
        real = path.startswith(self._home + "/") and self._paths.resolve(path)
        text = disk.peek(real) if real else ""
        if real and "BEGIN CERTIFICATE" in text and "PRIVATE KEY" not in text:
            self.needed.add(real)

    def _need(self, path: str) -> None:
        real = self._paths.resolve(path)
        if real and real != self._home:
            self.needed.add(real)

    def _names_a_given_variable(self, line: str) -> bool:
        """A login line stays if it only names a variable that the profile gives to runs."""
        name = token_variable(line)
        return bool(name) and any(fits(given, name) for given in self._given)

    def _folder(self, variable: str, under_home: str) -> str:
        return self._env.get(variable) or f"{self._home}/{under_home}"

    def _expand(self, value: str, start: str) -> str:
        return self._home + value[1:] if value.startswith("~/") else os.path.join(start, value)


def _in_installations(prefixes: Iterable[str], name: str) -> list[str]:
    """The files of this name. An installation may be another project, whose runs could have left a link."""
    paths = (prefix + name for prefix in sorted(prefixes))
    return [path for path in paths if os.path.isfile(path) and os.path.realpath(path) == path]


def _device(path: str) -> int:
    return os.stat(path).st_dev if os.path.exists(path) else 0
