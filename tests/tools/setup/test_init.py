import json
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

PAGES = {
    "/simple/my-lib/": '<a href="https://docs.test/">docs</a> <a href="https://files.test/a.whl#sha256=0">a</a>',
    "/npm/ms": json.dumps({"versions": {"1": {"dist": {"tarball": "/npm/ms.tgz"}}}}),
    "/cargo/config.json": json.dumps({"dl": "https://crates.test:8443/{crate}"}),
}


class Index(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path in PAGES else 404)
        self.end_headers()
        self.wfile.write(PAGES.get(self.path, "").encode())

    def do_HEAD(self):
        self.send_response(302)
        self.send_header("Location", "https://cdn.test/ms.tgz")
        self.end_headers()


@pytest.fixture
def index():
    with ThreadingHTTPServer(("127.0.0.1", 0), Index) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def written(box):
    return tomllib.loads((box.project / ".deedbox.toml").read_text())


def test_init_picks_toolchains_finds_download_hosts_and_trusts_the_result(box, index):
    box.write("requirements.txt", "My_Lib==1\n--extra-index-url https://extra.test/s\n-f http://localhost:22")
    box.write("web/package.json", "{}")
    box.write("Cargo.toml", "")
    cargo = f'source.crates-io.replace-with = "m"\nregistries.m.index = "sparse+{index}/cargo/"'
    box.write(box.home / ".cargo/config.toml", cargo)
    box.env |= {"PIP_INDEX_URL": index + "/simple", "npm_config_registry": index + "/npm"}
    result = box.cli("init")
    assert result.returncode == 0, result.stderr
    assert written(box)["extends"] == ["python", "node", "rust"]
    assert written(box)["network"] == {
        "allow": ["extra.test:443", "files.test:443", "cdn.test:443", "crates.test:8443"]
    }
    assert box.cli("profile", "check").returncode == 0


def test_init_works_offline_and_keeps_a_login_out_of_the_profile(box):
    box.write("pyproject.toml", "")
    result = box.cli("init", env={"PIP_INDEX_URL": "http://me:made-up@127.0.0.1:9/simple"})
    assert "127.0.0.1 did not answer" in result.stdout
    assert "made-up" not in result.stdout
    assert written(box)["extends"] == ["python"]


def test_init_restricts_nothing_and_never_overwrites(box):
    box.host("git init -q; mkdir sub; touch .env key.pem")
    assert box.cli("init", cwd=box.project / "sub").returncode == 0
    assert written(box) == {"version": 1, "files": {}, "network": {}, "commands": {}}
    box.write(".deedbox.toml", "# mine")
    again = box.cli("init")
    assert (again.returncode, (box.project / ".deedbox.toml").read_text()) == (125, "# mine")
    assert "exists already" in again.stderr


def test_init_does_not_make_home_a_project(box):
    assert box.cli("init", cwd=box.home).returncode == 125
    assert not (box.home / ".deedbox.toml").exists()
