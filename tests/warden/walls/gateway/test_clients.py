"""Real programs, with no proxy settings, against real servers."""

import glob
import os
import subprocess
import tempfile

import pytest

from box import wait_for
from warden.walls.gateway import packages
from warden.walls.gateway.steps import denials, free_port, listens, needs_its_entry, network, seeing, works

JAVA = """class Get { public static void main(String[] a) throws Exception {
    new java.net.URL(a[0]).openStream().transferTo(System.out); } }"""


@pytest.mark.parametrize("inspected", [False, True])
def test_common_clients_reach_the_allowed_host_and_no_other(box, site, inspected):
    url = f"https://a.test:{site.port}/hello"
    box.write("Get.java", JAVA)
    store = "keytool -importcert -noprompt -file site.pem -keystore site.p12 -storepass made-up"
    box.host("javac Get.java" if inspected else f"javac Get.java; {store}")
    trusting = (
        "" if inspected else "-Djavax.net.ssl.trustStore=site.p12 -Djavax.net.ssl.trustStorePassword=made-up"
    )
    for command in (
        f"curl -sS {url}",
        f"node -e 'fetch(process.argv[1]).then(r => r.text()).then(t => process.stdout.write(t))' {url}",
        f'python -c \'import urllib.request as u; print(u.urlopen("{url}").read().decode(), end="")\'',
        f"java {trusting} Get {url}",
    ):
        assert needs_its_entry(box, command, site.port, inspected) == "hello\n"
    git = f"git ls-remote https://a.test:{site.port}/o/r.git"
    assert "main" in needs_its_entry(box, git, site.port, inspected)
    raw = rf"exec 3<>/dev/tcp/a.test/{site.plain} && printf 'GET /hello HTTP/1.0\r\n\r\n' >&3 && cat <&3"
    assert needs_its_entry(box, raw, site.plain, inspected).endswith("hello\n")


def test_pip_and_npm_install_from_a_local_index(box, site):
    url = f"https://a.test:{site.port}"
    packages.for_pip(box, site.root / "pip", f"{url}/pip")
    packages.for_npm(box, site.root / "npm", f"{url}/npm")
    pip = f"python -m pip install -q --disable-pip-version-check --retries 0 -t . -i {url}/pip tiny"
    npm = f"npm i -s --prefix . --no-audit --no-update-notifier --fetch-retries 0 --registry {url}/npm tiny"
    box.env["PIP_CONFIG_FILE"] = os.devnull
    for command in (f"{pip} && python -m tiny", f"{npm} && node node_modules/tiny"):
        assert needs_its_entry(box, command, site.port, inspected=True) == "tiny\n"


def test_psql_reaches_a_real_server_by_name_and_as_a_host_port(box):
    programs, port = os.path.dirname(max(glob.glob("/usr/lib/postgresql/*/bin/initdb"))), free_port()
    # PostgreSQL refuses root, and needs a user with a name.
    nobody = ["unshare", "--map-user=65534"] if os.getuid() else ["setpriv", "--reuid=65534"]
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        subprocess.run([*nobody, f"{programs}/initdb", "-NU", "test", "data"], cwd=folder, check=True)
        options = ["-D", "data", "-p", str(port), "-k", ""]
        server = subprocess.Popen([*nobody, f"{programs}/postgres", *options], cwd=folder)
        try:
            wait_for(lambda: box.call(["pg_isready", "-h127.0.0.1", "-Utest", f"-p{port}"]).returncode == 0)
            psql = "psql -U test -d postgres -Atc 'select 6*7'"
            assert needs_its_entry(box, f"{psql} -h a.test -p {port}", port) == "42\n"
            network(box, host_ports=[port])
            assert works(box, f"{psql} -h localhost -p {port}") == "42\n"
        finally:
            server.terminate()
            server.wait()


def test_git_works_over_a_real_sshd_with_the_hosts_agent(box, site):
    port, agent_socket = free_port(), box.root / "agent"
    # OpenSSH's programs need a user with a name, and sshd as root needs a folder under /run.
    users = box.write(box.root / "passwd", f"me:*:{os.getuid()}:0::/:/bin/sh\n")
    keys = "for key in host user; do ssh-keygen -qt ed25519 -N '' -f $key; done"
    assert box.call(seeing(users, "/etc/passwd", keys), cwd=box.root).returncode == 0
    guests = box.write(box.root / "guests", "test:*:4242:4242::/:/bin/sh\n")
    options = f"-h {box.root}/host -p {port} -o AuthorizedKeysFile={box.root}/user.pub -o StrictModes=no"
    script = f"mount --bind {guests} /etc/passwd; exec unshare --map-user=4242 --map-group=4242"
    script += f" /usr/sbin/sshd -De -f /dev/null -o PidFile=none {options}"
    servers = [
        box.spawn(seeing(users, "/etc/passwd", "exec deedboxd")),
        box.spawn(["unshare", "-rm", "sh", "-ec", script]),
        box.spawn(["ssh-agent", "-Da", agent_socket], stdout=subprocess.DEVNULL),
    ]
    try:
        wait_for(
            lambda: listens(port) and agent_socket.exists() and (box.root / "deedbox/daemon.sock").exists()
        )
        box.env["SSH_AUTH_SOCK"] = str(agent_socket)
        box.host(f"ssh-add {box.root}/user; rm {box.root}/user")
        ssh = "ssh -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
        git = f"GIT_SSH_COMMAND='{ssh}' git ls-remote ssh://test@a.test:{port}{site.root}/o/r.git"
        assert "main" in needs_its_entry(box, git, port, sockets=[str(agent_socket)])
        network(box, allow=[f"a.test:{port}"])
        assert "Permission denied" in box.run(git).stderr
        network(box, allow_requests=[f"* a.test:{port}/**"], sockets=[str(agent_socket)])
        assert "only well-formed HTTP" in denials(box, git)
    finally:
        for server in servers:
            server.terminate()
            server.wait()
