"""A daemon that listens on loopback, with certificates made as docs/fleets.md says."""

import re
import socket
from contextlib import ExitStack

import pytest

from box import REPOSITORY, Box, wait_for
from deedbox import Client, Remote

PROFILES = """
[remote.profiles.shop]
project = "../project"
clients = ["ci-*"]
"""


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """Two folders, each with its own authority, and certificates with the same names."""
    recipe = re.search(r"```sh\n(.*?openssl.*?)```", (REPOSITORY / "docs/fleets.md").read_text(), re.S)[1]
    recipe = recipe.replace("DNS:runner-1.example.org", "IP:127.0.0.1")
    boxes = [Box(tmp_path_factory.mktemp("authority")) for _ in range(2)]
    for box in boxes:
        box.host(
            recipe + "".join(f"issue {name} extendedKeyUsage=clientAuth\n" for name in ("ci-2", "guest"))
        )
    return [box.project for box in boxes]


class Server:
    def __init__(self, box, certificates, clients):
        self.box, self._clients = box, clients
        self.ours, self.foreign = certificates
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self.folder = box.root / "tls [1]"
        for name in ("runner-1.pem", "runner-1.key", "ca.pem"):
            box.write(self.folder / name, (self.ours / name).read_bytes())
        (box.root / "deedbox").mkdir(0o700)
        self.configure()

    def configure(self, profiles=PROFILES):
        files = {"cert_file": "runner-1.pem", "key_file": "runner-1.key", "client_ca_file": "ca.pem"}
        lines = "".join(f'{key} = "{self.folder / name}"\n' for key, name in files.items())
        self.save(f'[remote]\nlisten = "{self.address}"\n{lines}{profiles}')

    def save(self, text):
        self.box.write("../deedbox/new", text).rename(self.box.root / "deedbox/daemon.toml")

    def offer(self, profile="", extra=""):
        self.box.write("../deedbox/shop.toml", profile)
        self.configure(f'{PROFILES}profile = "shop.toml"\n{extra}')

    def wait_until(self, state):
        wait_for(lambda: state in self.box.cli("daemon", "start").stdout)

    def remote(self, name="ci-1", signer=None, trusted=None):
        signer, authority = signer or self.ours, (trusted or self.ours) / "ca.pem"
        files = {
            "cert_file": signer / f"{name}.pem",
            "key_file": signer / f"{name}.key",
            "ca_file": authority,
        }
        return Remote(self.address, **files)

    def client(self, *args, **options):
        return self._clients.enter_context(Client(self.remote(*args, **options)))


@pytest.fixture
def server(box, certificates):
    box.env["DEEDBOX_PRIVATE_NOTE"] = "the daemon's own"
    with ExitStack() as clients:
        server = Server(box, certificates, clients)
        server.wait_until(f"listening at {server.address}")
        yield server
