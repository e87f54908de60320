"""Reads, from a package tool's installed files, which registry it calls when nothing is configured.

No tool is started, and PATH is not searched, since a run in any project may have written what is on it. Only
the places count where the system and the usual version managers install a tool. A tool that is elsewhere
opens no host: its first connection is then refused, with the command that allows it.
"""

import glob
import mmap
import os
import re
import sys
import zipfile
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from deedboxd.host import disk
from deedboxd.host.stamp_cache import StampCache, Stamps
from deedboxd.policy import indexes
from deedboxd.policy.indexes import Index

# Globs for the folders that hold a tool's bin and lib.
_SYSTEM_PREFIXES = (
    *("/usr", "/usr/local", "/usr/local/go", "/usr/lib/go*", "/usr/share/maven", "/snap/*/current"),
    *("/usr/local/rustup/toolchains/*", "/opt/hostedtoolcache/*/*/*", "/home/linuxbrew/.linuxbrew"),
    *("/home/linuxbrew/.linuxbrew/opt/*/libexec", "/opt/conda", "/opt/*maven*"),
    *("/usr/share/gradle*", "/opt/gradle*", "/opt/gradle/gradle*", "/opt/conda/share/gradle*", "/opt/yarn*"),
)
# Each version manager's variable, its usual folder under home, and the prefixes in it.
_MANAGERS = (
    ("RUSTUP_HOME", ".rustup", "toolchains/*"),
    ("NVM_DIR", ".nvm", "versions/node/*"),
    ("VOLTA_HOME", ".volta", "tools/image/node/*"),
    ("FNM_DIR", ".local/share/fnm", "node-versions/*/installation"),
    ("MISE_DATA_DIR", ".local/share/mise", "installs/*/*"),
    ("ASDF_DATA_DIR", ".asdf", "installs/*/*"),
    ("ASDF_DATA_DIR", ".asdf", "installs/golang/*/go"),
    ("PYENV_ROOT", ".pyenv", "versions/*"),
    ("SDKMAN_DIR", ".sdkman", "candidates/maven/*"),
    ("SDKMAN_DIR", ".sdkman", "candidates/gradle/*"),
    ("GRADLE_USER_HOME", ".gradle", "wrapper/dists/*/*/gradle-*"),
    ("", "sdk", "go*"),
)
_PIP_INDEX = "pip/_internal/models/index.py"
_GO_FILES = ("go.env", "share/go/go.env", "src/cmd/go/internal/cfg/cfg.go")


class _Tool(NamedTuple):
    program: str
    # Globs below a prefix.
    files: tuple[str, ...]
    read: Callable[[str], Iterator[Index]]


_answers: StampCache[tuple[str, ...]] = StampCache()


def default_urls(
    tool: str, home: str, env: Mapping[str, str], is_own: Callable[[str], bool]
) -> tuple[str, ...]:
    """What the first installation that is found says. `is_own` rejects a file that runs may write."""
    for prefix in _prefixes(_TOOLS[tool].program, home, env):
        for pattern in _TOOLS[tool].files:
            for path in filter(is_own, sorted(glob.glob(f"{prefix}/{pattern}"), reverse=True)):
                urls = _urls_in_file(tool, path)
                if urls:
                    return urls
    return ()


def _prefixes(program: str, home: str, env: Mapping[str, str]) -> Iterator[str]:
    yield from _SYSTEM_PREFIXES
    yield from map(glob.escape, (sys.base_prefix, sys.prefix))
    for variable, usual, inside in _MANAGERS:
        yield f"{glob.escape(env.get(variable) or os.path.join(home, usual))}/{inside}"
    # Nix has no fixed folder for a tool, and nobody can write its store.
    for folder in env.get("PATH", "").split(":"):
        real = os.path.realpath(f"{folder}/{program}")
        if real.startswith("/nix/store/"):
            yield glob.escape("/".join(real.split("/")[:4]))


def _urls_in_file(tool: str, path: str) -> tuple[str, ...]:
    def read(stamps: Stamps) -> tuple[str, ...]:
        stamps[path] = disk.stamp(path)
        return tuple(dict.fromkeys(index.url for index in _TOOLS[tool].read(path)))

    try:
        return _answers.get((tool, path), read)
    except (OSError, ValueError, KeyError, zipfile.BadZipFile):
        return ()  # which opens no host


def _in_archive(path: str, name: str) -> bytes:
    with zipfile.ZipFile(path) as archive:
        return archive.read(name)


def _pip(path: str) -> Iterator[Index]:
    text = _in_archive(path, _PIP_INDEX).decode() if path.endswith(".whl") else disk.peek(path)
    for url, files in re.findall(
        r'^PyPI = PackageIndex\(\s*"(.+?)",\s*file_storage_domain="(.+?)"', text, re.M
    ):
        yield from (Index(url.rstrip("/") + "/simple"), Index("https://" + files))


def _npm(path: str) -> Iterator[Index]:
    return map(Index, re.findall(r"\('registry', \{\s*default: '(https://.+?)'", disk.peek(path)))


def _go_setting(path: str, name: str) -> str:
    """Go has had its defaults in go.env since 1.21, and in its source before."""
    found = re.search(rf'(?:^{name}=|envOr\("{name}", ")([^"\s]+)', disk.peek(path), re.M)
    return found[1] if found else "off"


def _go(path: str) -> Iterator[Index]:
    return indexes.urls_in(_go_setting(path, "GOPROXY"))


def _go_checksums(path: str) -> Iterator[Index]:
    return indexes.go_checksums(_go_setting(path, "GOSUMDB"))


def _cargo(path: str) -> Iterator[Index]:
    """Cargo's default is among the program's strings."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as program:
        found = re.findall(rb"sparse\+(https://index\.[a-z.]+/)", program)
    return indexes.urls_in(b" ".join(found).decode())


def _maven(path: str) -> Iterator[Index]:
    """Maven's default is in the POM that every project inherits."""
    return indexes.maven_xml(_in_archive(path, "org/apache/maven/model/pom-4.0.0.xml").decode())


def _yarn(path: str) -> Iterator[Index]:
    """Yarn 1 names its default. So does Corepack, which comes with Node.js and fetches Yarn from there."""
    with open(path, "rb") as file:
        found = re.findall(
            rb"YARN_REGISTRY = '(https://[\w.]+)'|\"(https://[\w.]+)/yarn/-/yarn-", file.read()
        )
    return (Index((named or fetched).decode()) for named, fetched in found)


def _gradle(path: str) -> Iterator[Index]:
    """Its plugin portal and Maven's repository. The portal keeps its files on a host beside it."""
    name = "org/gradle/api/internal/artifacts/repositories/DefaultBaseRepositoryFactory.class"
    for url in map(bytes.decode, re.findall(rb"https://[\w.-]+/(?:m2|maven2)", _in_archive(path, name))):
        yield from (Index(url), Index(url.replace("//plugins.", "//plugins-artifacts.")))


_YARN_FILES = (
    *("lib/node_modules/corepack/dist/lib/corepack.cjs", "lib/node_modules/yarn/lib/cli.js"),
    *("share/yarn/lib/cli.js", "lib/cli.js"),
)
_PIP_FILES = (
    "lib/python3*/*-packages/" + _PIP_INDEX,
    "lib/python3*/ensurepip/_bundled/pip-*.whl",
    "share/python-wheels/pip-*.whl",
)
_NPM_FILES = tuple(
    f"{folder}/{name}/definitions.js"
    for folder in ("lib/node_modules*", "share/nodejs")
    for name in (
        "npm/node_modules/@npmcli/config/lib/definitions",
        "@npmcli/config/lib/definitions",
        "npm/lib/utils/config",
    )
)
_TOOLS = {
    "pip": _Tool("python3", _PIP_FILES, _pip),
    "npm": _Tool("npm", _NPM_FILES, _npm),
    "yarn": _Tool("yarn", _YARN_FILES, _yarn),
    "gradle": _Tool("gradle", ("lib/plugins/gradle-dependency-management-*.jar",), _gradle),
    "cargo": _Tool("cargo", ("bin/cargo", "bin/.cargo-wrapped"), _cargo),
    "go": _Tool("go", _GO_FILES, _go),
    "go checksums": _Tool("go", _GO_FILES, _go_checksums),
    "maven": _Tool("mvn", ("lib/maven-model-builder*.jar", "maven/lib/maven-model-builder*.jar"), _maven),
}
