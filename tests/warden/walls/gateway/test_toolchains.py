"""From `deedbox init` to an installed package, through a mirror that only the user's settings name."""

import os
import tomllib

import pytest

from warden.walls.gateway import packages
from warden.walls.gateway.steps import denials, works


def python(box, folder, url):
    packages.for_pip(box, folder, url)
    box.write(box.home / ".config/pip/pip.conf", f"[global]\nindex-url = {url}\nretries = 0\n")
    box.write("requirements.txt", "tiny\n")
    return "python -m pip install --disable-pip-version-check -t lib -r requirements.txt"


def node(box, folder, url):
    packages.for_npm(box, folder, url)
    box.write(box.home / ".npmrc", f"registry={url}\nfetch-retries=0\naudit=false\nupdate-notifier=false\n")
    box.write("package.json", '{"dependencies": {"tiny": "1"}}')
    return "npm install"


def rust(box, folder, url):
    packages.for_cargo(box, folder, url)
    settings = f'net.retry = 0\nsource.crates-io.replace-with = "m"\nsource.m.registry = "{url}/index.git"'
    box.write(box.home / ".cargo/config.toml", settings)
    box.write("Cargo.toml", '[package]\nname = "app"\nversion = "1.0.0"\n[dependencies]\ntiny = "1"')
    box.write("src/lib.rs", "")
    return "cargo fetch"


def go(box, folder, url):
    packages.for_go(box, folder)
    box.host(f"go env -w GOPROXY={url} GONOSUMDB=go.test")
    box.write("go.mod", "module app\n")
    return "go mod download go.test/tiny@v1.0.0"


def java(box, folder, url):
    packages.for_maven(box, folder)
    mirror = f"<mirror><id>m</id><mirrorOf>*</mirrorOf><url>{url}</url></mirror>"
    box.write(box.home / ".m2/settings.xml", f"<settings><mirrors>{mirror}</mirrors></settings>")
    box.write("pom.xml", packages.pom(f"<parent>{packages.TINY_ID}</parent><artifactId>app</artifactId>"))
    # Java takes the home folder from the user database.
    box.env["MAVEN_OPTS"] = f"-Duser.home={box.home} -XX:TieredStopAtLevel=1"
    return "mvn -B -U validate"


@pytest.mark.parametrize("toolchain", [python, node, rust, go, java])
def test_init_makes_the_users_mirror_reachable(box, site, heard, toolchain):
    command = toolchain(box, site.root / "m", f"http://a.test:{site.plain}/m")
    box.env["PIP_TRUSTED_HOST"] = "a.test"
    assert "dns a.test" in denials(box, command)
    assert not site.seen
    assert box.cli("init").returncode == 0
    assert tomllib.loads((box.project / ".deedbox.toml").read_text())["extends"] == [toolchain.__name__]
    site.seen.clear()
    works(box, command)
    assert any("tiny" in path for _, path, _ in site.seen)


def test_init_finds_the_download_host_behind_a_companys_certificate(box, heard, site):
    packages.for_pip(box, site.root / "m", f"https://b.test:{site.port}/m")
    box.write("requirements.txt", "tiny\n")
    box.env |= {"PIP_INDEX_URL": f"https://a.test:{site.port}/m", "PIP_CONFIG_FILE": os.devnull}
    assert box.cli("init").returncode == 0
    assert tomllib.loads((box.project / ".deedbox.toml").read_text())["network"] == {
        "allow": [f"b.test:{site.port}"]
    }
    assert "b.test" not in heard
