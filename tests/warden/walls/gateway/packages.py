"""A package named tiny, as each kind of registry serves it. Each function fills a folder of the site."""

import hashlib
import json
import zipfile


def _zip(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)


def for_pip(box, folder, url):
    name = "tiny-1-py3-none-any.whl"
    files = {
        "tiny.py": "print('tiny')",
        "tiny-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
        "tiny-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        "tiny-1.dist-info/RECORD": "",
    }
    _zip(box.write(folder / name, ""), files)
    box.write(folder / "tiny/index.html", f'<!DOCTYPE html><a href="{url}/{name}">{name}</a>')


def for_npm(box, folder, url):
    package = {"name": "tiny", "version": "1.0.0", "dist": {"tarball": f"{url}/t.tgz"}}
    box.write(folder / "package/package.json", json.dumps(package))
    box.write(folder / "package/index.js", "console.log('tiny')")
    box.write(folder / "tiny", json.dumps({"name": "tiny", "versions": {"1.0.0": package}}))
    box.host("tar czf t.tgz package", cwd=folder)


def for_cargo(box, folder, url):
    """The index is the repository index.git, which every version of cargo can read."""
    box.write(folder / "tiny-1.0.0/Cargo.toml", '[package]\nname = "tiny"\nversion = "1.0.0"')
    box.write(folder / "tiny-1.0.0/src/lib.rs", "")
    box.host("tar czf tiny.crate tiny-1.0.0", cwd=folder)
    checksum = hashlib.sha256((folder / "tiny.crate").read_bytes()).hexdigest()
    entry = {"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum}
    box.write(folder / "index/ti/ny/tiny", json.dumps(entry))
    box.write(folder / "index/config.json", json.dumps({"dl": url + "/{crate}.crate"}))
    box.host(
        "git init -q; git add .; git commit -qm x; git clone -q --bare . ../index.git", cwd=folder / "index"
    )


def for_go(box, folder):
    versions, module = folder / "go.test/tiny/@v", "module go.test/tiny\n"
    box.write(versions / "v1.0.0.info", '{"Version": "v1.0.0"}')
    box.write(versions / "v1.0.0.mod", module)
    _zip(versions / "v1.0.0.zip", {"go.test/tiny@v1.0.0/go.mod": module})


def for_maven(box, folder):
    box.write(folder / "test/tiny/1/tiny-1.pom", pom(f"{TINY_ID}<packaging>pom</packaging>"))


TINY_ID = "<groupId>test</groupId><artifactId>tiny</artifactId><version>1</version>"


def pom(body):
    return f"<project><modelVersion>4.0.0</modelVersion>{body}</project>"
