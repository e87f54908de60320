import threading

import pytest

from tools.ci.act import Act
from tools.ci.runner import Runner
from warden.walls.gateway.conftest import Site


@pytest.fixture
def runner(box):
    return Runner(box)


@pytest.fixture
def act(box, web):
    return Act(box, web)


@pytest.fixture
def web(box):
    """A server on loopback, and the profile that gives it two names and allows one."""
    yield from serving(box, "web")


@pytest.fixture
def registry(box):
    """Another, to stand in for a package registry."""
    yield from serving(box, "registry")


def serving(box, name):
    server = Site(box.root / name, [])
    server.port = server.server_port
    server.hosts = '[network]\nhosts = { "listed.test" = "127.0.0.1", "unlisted.test" = "127.0.0.1" }\n'
    server.profile = server.hosts + f'allow = ["listed.test:{server.port}"]\n'
    box.write(server.root / "hello", "hello\n")
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
