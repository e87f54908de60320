import os
import shutil
import zipfile

import pytest

from deedboxd.policy.indexes import grant_for
from scratch_user import load, values

MAVEN = """<settings><!-- <mirror><url>https://old.test</url></mirror> --><mirrors><mirror>
<mirrorOf>*</mirrorOf><url>https://mirror.test:8443/maven</url></mirror></mirrors></settings>"""
CARGO = (
    """[source.crates-io]\nreplace-with = "m"\n[source.m]\nregistry = "sparse+https://mirror.test:8443/i/" """
)


def hosts(box, name, **env):
    profile = load(box, name, env=env)
    return values(profile.network.allow)


@pytest.fixture
def no_system_pip(box):
    box.env["PIP_CONFIG_FILE"] = os.devnull


@pytest.mark.parametrize(
    ("name", "path", "text"),
    [
        ("python", ".config/pip/pip.conf", "[global]\r\nindex-url = https://me:pw@mirror.test:8443/s\r\n"),
        ("python", ".config/uv/uv.toml", '[[index]]\nurl = "https://mirror.test:8443/s"\ndefault = true'),
        ("node", ".npmrc", "\ufeffregistry=https://${HOST}:8443/\n; registry=https://old.test"),
        ("rust", ".cargo/config.toml", CARGO),
        ("go", ".config/go/env", "GOPROXY=https://mirror.test:8443,direct\nGOSUMDB=off"),
        ("java", ".m2/settings.xml", MAVEN),
    ],
)
def test_the_users_mirror_takes_the_place_of_the_default(box, name, path, text):
    file = box.write(box.home / path, text)
    network = load(box, name, env={"HOST": "mirror.test"}).network
    assert [entry.value for entry in network.allow if not entry.source.startswith("/etc")] == [
        "mirror.test:8443"
    ]
    assert network.allow[-1].source == str(file)
    assert network.mirrors == network.allow


def test_cargos_file_host_is_known_once_cargo_has_used_the_index(box):
    box.write(box.home / ".cargo/config.toml", CARGO)
    for name in ("mirror", "unused"):
        folder = box.home / f".cargo/registry/index/{name}.test-0123456789abcdef"
        box.write(folder / "config.json", f'{{"dl": "https://{name}-files.test/crates"}}')
    assert hosts(box, "rust") == ["mirror.test:8443", "mirror-files.test:443"]


def test_gradles_init_scripts_count(box):
    box.write(
        box.home / ".gradle/init.d/m.gradle", 'repositories { maven { url = uri("https://m.test/x") } }'
    )
    assert "m.test:443" in hosts(box, "java")


def test_the_environment_wins_and_a_change_in_it_is_seen(box):
    box.write(box.home / ".npmrc", "registry=https://file.test\n@co:registry=http://scope.test")
    assert hosts(box, "node") == ["file.test:443", "scope.test:80"]
    assert hosts(box, "node", npm_config_registry="https://env.test") == ["scope.test:80", "env.test:443"]


def test_a_mirror_on_this_machine_becomes_a_host_port(box, no_system_pip):
    network = load(box, "python", env={"PIP_INDEX_URL": "http://localhost:3141/simple"}).network
    assert (values(network.host_ports), network.allow) == (["3141"], ())


def test_settings_that_a_run_can_write_do_not_count(box):
    planted = box.write(".npmrc", "registry=https://planted.test")
    assert "planted.test:443" not in hosts(box, "node", NPM_CONFIG_USERCONFIG=str(planted))
    (box.home / ".npmrc").symlink_to(planted)
    assert "planted.test:443" not in hosts(box, "node")
    outside = shutil.copy(planted, box.root / "npmrc")
    assert hosts(box, "node", NPM_CONFIG_USERCONFIG=str(outside)) == ["planted.test:443"]


def test_no_tool_is_started_and_none_on_the_path_has_a_say(box, no_system_pip):
    for name in ("npm", "go", "python3", "cargo", "rustup", "mvn"):
        box.write(box.root / "bin" / name, f"#!/bin/sh\n: > {box.root}/ran; echo https://planted.test", 0o755)
    for name in ("node", "go", "python", "rust", "java"):
        assert hosts(box, name, PATH=f"{box.root}/bin") == hosts(box, name)
    assert not (box.root / "ran").exists()
    assert box.host(f"{box.root}/bin/npm") and (box.root / "ran").exists()


def test_a_version_managers_tool_counts_unless_runs_can_write_it(box, monkeypatch):
    monkeypatch.setattr("deedboxd.host.tool_defaults._SYSTEM_PREFIXES", ())
    monkeypatch.setattr("sys.base_prefix", "/nonexistent")
    for folder in (box.project, box.home):
        box.write(folder / "rustup/toolchains/stable/bin/cargo", "\0sparse+https://index.made.test/\0")
    assert "index.made.test:443" not in hosts(box, "rust", RUSTUP_HOME=f"{box.project}/rustup")
    assert hosts(box, "rust", RUSTUP_HOME=f"{box.home}/rustup") == [
        "index.made.test:443",
        "static.made.test:443",
    ]


def test_gradles_plugin_portal_is_read_from_the_wrappers_download(box):
    plugins = box.home / ".gradle/wrapper/dists/a/b/gradle-9/lib/plugins"
    jar = box.write(plugins / "gradle-dependency-management-9.jar", "")
    with zipfile.ZipFile(jar, "w") as archive:
        name = "org/gradle/api/internal/artifacts/repositories/DefaultBaseRepositoryFactory.class"
        archive.writestr(name, "\1https://plugins.made.test/m2\1")
    assert {"plugins.made.test:443", "plugins-artifacts.made.test:443"} <= set(hosts(box, "java"))


def test_with_no_settings_npms_and_yarns_own_defaults_count(box):
    default = grant_for(box.host("npm config get registry", cwd="/").strip(), "")
    npm, yarn = hosts(box, "node")
    assert (npm, "yarn" in yarn) == (default.value, True)


def test_with_no_settings_pip_gives_its_index_and_its_file_host(box, no_system_pip):
    allow = load(box, "python").network.allow
    assert [entry.source for entry in allow] == ["pip's default"] * 2


def test_gos_checksum_database_is_reachable_beside_a_mirror(box):
    mirror, default = {"GOPROXY": "https://m.test"}, box.host("go env GOSUMDB").strip()
    assert hosts(box, "go", **mirror) == ["m.test:443", f"{default}:443"]
    assert hosts(box, "go", **mirror, GOSUMDB="sums.test+0123+key") == ["m.test:443", "sums.test:443"]
    assert hosts(box, "go", **mirror, GOSUMDB="off") == ["m.test:443"]
