"""Steps that the network's tests share."""

import itertools
import json
import os
import socket

FIXED = 'hosts = { "a.test" = "127.0.0.1", "b.test" = "127.0.0.1", "github.com" = "127.0.0.1", '
FIXED += '"api.github.com" = "127.0.0.1" }'
# Each worker has its own, below those that the kernel gives to any test that asks for port 0.
_PORTS = itertools.count(20_000 + 100 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]))


def table(extra="", **lists):
    return "\n".join(["[network]", FIXED, extra, *(f"{k} = {json.dumps(v)}" for k, v in lists.items())])


def network(box, extra="", **lists):
    box.profile(table(extra, **lists))


def works(box, text, *flags, **options):
    result = box.run(text, *flags, **options)
    assert result.returncode == 0 and "deedbox:" not in result.stderr, result.stdout + result.stderr
    return result.stdout


def denials(box, text, *flags, **options):
    """What Deedbox says of a command that must fail."""
    result = box.run(text, *flags, **options)
    said = result.stderr[result.stderr.find("deedbox: denied") :]
    assert result.returncode not in (0, 124, 125) and len(said) > 1, result.stdout + result.stderr
    return said


def needs_its_entry(box, command, port, inspected=False, **lists):
    """The output of a command that calls a.test, and fails if only another name or port is allowed."""

    def allowing(endpoint):
        grant = {"allow_requests": [f"* {endpoint}/**"]} if inspected else {"allow": [endpoint]}
        return "-p", box.write(box.root / f"{endpoint}.toml", table(**grant, **lists))

    assert "dns a.test" in denials(box, command, *allowing(f"b.test:{port}"))
    assert f"deedbox allow a.test:{port}" in denials(box, command, *allowing(f"a.test:{port - 1}"))
    return works(box, command, *allowing(f"a.test:{port}"))


def seeing(file, at, script):
    """The argv of a shell script that finds the file at another path, in a mount namespace of its own."""
    rootless = ["--map-current-user", "--keep-caps"] if os.getuid() else []
    start = f'mount --bind {file} {at} && exec setpriv --ambient-caps -all sh -ec "$0"'
    return ["unshare", *rootless, "--mount", "sh", "-c", start, script]


def deeds(box, kind):
    return [deed for deed in box.log("--last") if deed["kind"] == kind]


def free_port():
    return next(_PORTS)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
