import random
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from box import REPOSITORY, wait_for
from deedbox import Client, DeedboxError, Output


@pytest.fixture
def client(box, as_user):
    with Client() as client:
        yield client


def test_importing_the_package_does_not_load_grpcio():
    code = "import deedbox, sys; print('grpc' in sys.modules); deedbox.Client; print('grpc' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"False\nTrue\n"


def test_a_run_gives_its_status_and_output(box, client):
    result = client.run("echo out; echo err >&2; exit 3")
    assert (result.status, result.stdout, result.stderr) == (3, b"out\n", b"err\n")
    assert client.run("echo a; echo b >&2", merge_output=True).stdout == b"a\nb\n"
    assert client.run(["sleep", "30"], timeout=0.2).status == 124
    data = random.Random(0).randbytes(8 << 20)
    assert client.run(["cat"], stdin=data).stdout == data
    folder = box.write("sub/file", "").parent
    assert client.run("echo $PWD $A", cwd="sub", env=box.env | {"A": "1"}).stdout == f"{folder} 1\n".encode()


def test_a_denial_is_a_finding_and_a_refusal_is_an_exception(box, client):
    box.claude_rules(deny=["Bash(git push *)"])
    box.write("Makefile", "release:\n\tgit push\n")
    result = client.run("make release")
    assert [(deed.kind, deed.decision, deed.miss) for deed in result.findings] == [
        ("exec", "denied", "evaded")
    ]
    assert "git push" in result.notices[0]
    assert [client.check(text).verdict for text in ("git push", "make release")] == ["deny", "none"]
    [logged] = client.log(missed=True)
    assert (logged.id, logged.deeds[0].miss) == (result.run, "evaded")
    with pytest.raises(DeedboxError, match="absent"):
        client.run("true", profile="absent")
    with pytest.raises(TypeError, match="profil"):
        client.run("true", profil="strict")


def test_a_started_run_converses_and_takes_signals_ahead_of_unread_input(client):
    with client.start("read a; echo got $a; sleep 100") as run:
        run.write(b"this\n" + bytes(8 << 20))
        assert next(iter(run)) == Output("stdout", b"got this\n")
        run.send_signal(signal.SIGTERM)
        assert run.wait().status == 143


def test_leaving_the_block_ends_the_run(client):
    with client.start("echo ready; sleep 100", session="s") as run:
        next(iter(run))
        assert [(session.name, session.active_runs) for session in client.sessions()] == [("s", 1)]
    with pytest.raises(DeedboxError, match="cancelled"):
        run.wait()
    wait_for(lambda: not client.sessions()[0].active_runs)
    client.end_session("s")
    assert client.sessions() == []


def test_threads_share_a_client_and_it_outlives_a_daemon(box, client):
    with ThreadPoolExecutor(4) as pool:
        outputs = pool.map(lambda n: client.run(f"echo {n}", session="s").stdout, range(12))
        assert list(map(int, outputs)) == list(range(12))
    box.cli("daemon", "stop")
    assert client.run("echo again").stdout == b"again\n"


def test_health_and_reflection_describe_every_service(client):
    database = ProtoReflectionDescriptorDatabase(client.channel())
    services = [name for name in database.get_services() if name.startswith("deedbox.v1.")]
    assert {"deedbox.v1.Runs", "deedbox.v1.Doctor"} <= set(services)
    health = health_pb2_grpc.HealthStub(client.channel())
    for name in services:
        described = database.FindFileContainingSymbol(name)
        assert name.removeprefix("deedbox.v1.") in [service.name for service in described.service]
        assert health.Check(health_pb2.HealthCheckRequest(service=name)).status == 1
    with pytest.raises(grpc.RpcError):
        health.Check(health_pb2.HealthCheckRequest(service="deedbox.v1.Absent"))


def test_the_manuals_examples_run(box):
    box.write("Makefile", "release:\n\t@echo released\n")
    box.write("jobs/1/Makefile", "out.csv: in.csv\n\tsort in.csv > out.csv\n")
    examples = re.findall("```python\n(.*?)```", (REPOSITORY / "docs/api.md").read_text(), re.DOTALL)
    outputs = [box.call([sys.executable, "-c", example]).stdout for example in examples]
    assert outputs == ["0 b'a\\nb\\n' []\n", "stdout b'hello world\\n'\n", "0 released\n\n", "a\nb\n0\n"]


@pytest.mark.parametrize(
    "left",
    [
        "run = client.start('echo a; sleep 1000'); next(iter(run))",
        "run = client.start('yes'); next(iter(run))",
        "run = client.start('true'); run.wait()",
        "client.run('true'); runs = client.log(follow=True); next(runs)",
        "watch = client.watch_approvals(); watch.__enter__()",
        # A thread that Python freezes at exit may hold the call's lock.
        "run = client.start('true'); run.wait(); client.close(); import threading; "
        "holder = threading.Thread(target=run._events._state.condition.acquire); holder.start(); "
        "holder.join(); del holder",
    ],
)
def test_a_program_exits_whatever_it_left_open(box, left):
    program = f"from deedbox import Client; client = Client(); {left}; raise SystemExit(7)"
    result = box.call([sys.executable, "-c", program], timeout=60)
    assert (result.returncode, result.stderr) == (7, "")


def test_a_forked_child_exits_and_leaves_the_parents_run_alone(box):
    program = """if 1:
        import os
        from deedbox import Client
        client = Client()
        run = client.start("echo began; cat")
        next(iter(run))
        if not os.fork():
            raise SystemExit(7)
        run.write(b"%d" % os.waitstatus_to_exitcode(os.wait()[1]))
        print(run.wait().stdout.decode())
    """
    assert box.call([sys.executable, "-c", program], timeout=60).stdout == "7\n"


def test_a_run_whose_client_was_closed_says_so(client):
    run = client.start("echo began; sleep 1000")
    next(iter(run))
    client.close()
    with pytest.raises(DeedboxError, match="the client was closed"):
        run.wait()


def test_approvals_are_watched_listed_and_answered(box, client):
    box.write(".deedbox.toml", '[commands]\nask = ["date"]\n')
    with client.watch_approvals() as waiting:
        run = client.start("date +one; date +two")
        for word, answer in [(b"+one", "no"), (b"+two", "once")]:
            approval = next(waiting)
            assert approval.deed.argv == [b"date", word]
            assert client.approvals() == [approval]
            client.answer(approval.id, answer)
        assert run.wait().stdout == b"two\n"
        with pytest.raises(DeedboxError, match="nothing waits"):
            client.answer(approval.id, "once")
    assert list(waiting) == client.approvals() == []
    assert "nobody was there to ask" in client.run("date").notices[0]
