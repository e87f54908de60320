"""What a caller with a good certificate can and cannot do."""

import importlib
import pkgutil

import grpc
import pytest

from box import wait_for
from deedbox import DeedboxError
from deedbox.api import v1
from deedbox.api.v1 import runs_pb2
from deedboxd.config.daemon_settings import RemoteProfile, parse_settings
from deedboxd.errors import Refusal
from deedboxd.rpc.remote.admission import admit, session_prefix
from processes import sleepers


def test_the_main_job_works_and_the_log_names_the_caller(box, server):
    box.host("git init -q; git commit -q --allow-empty -m first; git init -q --bare remote.git")
    box.claude_rules(deny=["Bash(git push *)"])
    box.write("sub/Makefile", "release:\n\tgit push ../remote.git HEAD\n")
    client = server.client()
    result = client.run("make release", cwd="sub")
    assert (result.status, [deed.miss for deed in result.findings]) == (2, ["evaded"])
    assert box.host("git -C remote.git for-each-ref") == ""
    assert [deed["session"] for deed in box.log("--missed")] == [f"remote/ci-1/{result.session}"]
    for selection in ({"run": result.run}, {"session": result.session}):
        assert [len(run.deeds) for run in client.log(missed=True, **selection)] == [1]
    assert client.sessions() == []
    assert client.run(["cat"], stdin=b"\xff" * (4 << 20)).stdout == b"\xff" * (4 << 20)
    assert "new" in " ".join(client.run("touch new", dry_run=True).notices)
    assert not (box.project / "new").exists()


def test_a_caller_cannot_choose_its_sandbox(box, server):
    wide = box.write("wide.toml", '[files]\nshow = ["~/.ssh/id"]\n')
    key = box.write(box.home / ".ssh/id", "fake key")
    assert box.run(f"cat {key}", "-p", wide).stdout == "fake key"
    (box.project / "out").symlink_to(box.home)
    client = server.client()
    for options, message in [
        *(({"profile": name}, "offers you no profile") for name in (wide, "wide.toml", "default")),
        *(({"cwd": cwd}, "inside the server's project") for cwd in (box.home, "..", "out", "a\0")),
        ({"env": {"HOME": str(box.project)}}, "cannot set the variable 'HOME'"),
        ({"mode": "audit"}, "cannot choose the mode"),
        ({"agent": "codex"}, "cannot set agent"),
    ]:
        with pytest.raises(DeedboxError, match=message):
            client.run("touch ran", **options)
    assert not (box.project / "ran").exists()
    box.profile(wide.read_text())
    assert client.run(f"cat {key}").stdout == b""


def test_variables_reach_the_command_but_not_the_policy(box, server):
    server.offer(extra='env = ["*"]')
    key = box.write(box.home / ".ssh/id", "fake key")
    box.write(box.home / ".claude/settings.json", '{"permissions": {"deny": ["Bash(date)"]}}')
    env = {"HOME": "/mnt", "CLAUDE_CONFIG_DIR": "/mnt", "MY_TOKEN": "made-up-value"}
    assert len(box.run(f"cat {key}; date", env=env).stdout) > len("fake key")
    result = server.client().run(
        f"cat {key}; date; echo $HOME $DEEDBOX_PRIVATE_NOTE; env echo $MY_TOKEN", env=env
    )
    assert result.stdout == b"/mnt\nmade-up-value\n"
    assert "made-up-value" not in str(box.log("--last"))
    server.offer('[env]\npass = ["DEEDBOX_PRIVATE_NOTE"]')
    assert server.client().run("echo $DEEDBOX_PRIVATE_NOTE").stdout == b"the daemon's own\n"


def test_the_servers_key_and_authority_are_out_of_reach(box, server):
    server.offer(f'[files]\nwrite = ["{box.root}"]')
    text = "cd ../tls*; cat runner-1.key; echo >> ca.pem && echo changed; touch other && echo writable"
    assert server.client().run(text).stdout == b"writable\n"
    control = box.run(text, "-p", box.root / "deedbox/shop.toml").stdout
    assert "PRIVATE KEY" in control and "changed" in control


def test_a_caller_can_only_shorten_the_time_out(server):
    server.offer("[limits]\ntimeout = 0.5")
    for asked, applied in [(600, "0.5"), (0, "0.5"), (0.25, "0.25")]:
        result = server.client().run("sleep 60", timeout=asked)
        assert result.status == 124 and f"timeout = {applied} s" in result.notices[0]


def test_only_someone_on_the_server_can_approve(box, server):
    box.claude_rules(ask=["Bash(date *)"])
    assert box.run("date +ran").stdout == "ran\n"  # a local agent has asked its user about this text
    client = server.client()
    assert "nobody was there to ask" in client.run("date +ran").notices[0]
    with pytest.raises(DeedboxError, match="only the daemon's own user"), client.watch_approvals() as waiting:
        next(waiting)
    person = box.spawn(["deedbox", "approve"], stdin=-1, stdout=-1, text=True, bufsize=1)
    assert "Waiting" in person.stdout.readline()
    person.stdin.write("o\n")
    assert client.run("date +ran").stdout == b"ran\n"
    person.kill()
    person.communicate()


def test_every_other_method_is_denied(box, server):
    channel, answered = server.client().channel(), set()
    for module in pkgutil.iter_modules(v1.__path__):
        if module.name.endswith("_pb2"):
            services = importlib.import_module(f"{v1.__name__}.{module.name}").DESCRIPTOR.services_by_name
            for method in (method for service in services.values() for method in service.methods):
                call = channel.stream_stream(f"/{method.containing_service.full_name}/{method.name}")
                if call(iter([b""]), timeout=2).code() != grpc.StatusCode.PERMISSION_DENIED:
                    answered.add(method.name)
    assert answered == {
        *("Run", "ListSessions", "EndSession", "Status", "ReadLog", "GetLogHead"),
        *("ListChanges", "Diff", "Undo", "Open", "Execute", "ReadFile", "WriteFile", "ListFiles"),
    }
    assert box.cli("daemon", "status").returncode == 0


def test_each_client_has_only_its_own_sessions_and_log(box, server):
    box.run("echo local > /tmp/mark", "--session", "s")
    first, second = server.client("ci-1"), server.client("ci-2")
    mine = first.run("cat /tmp/mark; echo first > /tmp/mark; sleep 61 &", session="s")
    assert (mine.stdout, mine.session) == (b"", "s")
    assert second.sessions() == []
    for name in ("s", "remote/ci-1/s", "../ci-1/s"):
        with pytest.raises(DeedboxError, match="no session"):
            second.end_session(name)
        with pytest.raises(DeedboxError, match="no session"):
            list(second.log(session=name))
    for selection, message in [
        ({"run": mine.run}, "not one of yours"),
        ({}, "by session"),
        ({"last": 1}, "by session"),
    ]:
        with pytest.raises(DeedboxError, match=message):
            list(second.log(**selection))
    assert second.run("cat /tmp/mark", session="s").stdout == b""
    assert first.run("cat /tmp/mark", session="s").stdout == b"first\n"
    assert [session.name for session in first.sessions()] == ["s"]
    wait_for(lambda: sleepers(box) == ["61"])
    first.end_session("s")
    assert sleepers(box) == []
    assert session_prefix("a/b") != session_prefix("a") + "b/"


def test_profiles_belong_to_their_clients_and_a_change_applies_at_once(box, server):
    (box.root / "other").mkdir()
    server.offer(extra='[remote.profiles.other]\nproject = "../other"\nclients = ["ci-2"]')
    first, second = server.client("ci-1"), server.client("ci-2")
    with pytest.raises(DeedboxError, match=r"choose from shop$"):
        first.run("true", profile="other")
    with pytest.raises(DeedboxError, match="name a profile"):
        second.run("true")
    assert second.run("pwd", profile="other", session="s").stdout.endswith(b"/other\n")
    with pytest.raises(DeedboxError, match="began in another project"):
        second.run("true", profile="shop", session="s")
    server.configure('[remote.profiles.gone]\nproject = "../gone"\nclients = ["ci-2"]')
    with pytest.raises(DeedboxError, match="may do nothing"):
        first.run("true")
    with pytest.raises(DeedboxError, match="is not a folder"):
        second.run("true")


def test_a_run_ends_when_its_caller_goes(box, server):
    client = server.client()
    run = client.start("sleep 62")
    wait_for(lambda: sleepers(box) == ["62"])
    client.close()
    wait_for(lambda: sleepers(box) == [])
    with pytest.raises(DeedboxError):
        run.wait()


@pytest.mark.parametrize(
    "fields",
    [
        {"shown_text": b"ls"},
        {"return_file": b"/tmp/x"},
        {"step": {}},
        {"context": {"allow_tools": ["shell"]}},
    ],
)
def test_fields_for_local_agents_are_refused(fields):
    offered = {"shop": RemoteProfile("/srv/shop", ("*",))}
    assert admit(runs_pb2.Start(text=b"true"), offered) is offered["shop"]
    with pytest.raises(Refusal, match="cannot set"):
        admit(runs_pb2.Start(text=b"true", **fields), offered)


@pytest.mark.parametrize(
    "listen", ["7443", "unix:/tmp/x", "unix:1", "::1:7443", "127.0.0.1:70000", "127.0.0.1:"]
)
def test_listen_is_an_address_and_a_port(listen):
    text = '[remote]\nlisten = "%s"\ncert_file = "c"\nkey_file = "k"\nclient_ca_file = "a"\nprofiles = {}'
    assert parse_settings((text % "[::1]:7443").encode(), "daemon.toml").remote.address() == ("::1", 7443)
    with pytest.raises(Refusal, match="must be an IP address and a port"):
        parse_settings((text % listen).encode(), "daemon.toml")
