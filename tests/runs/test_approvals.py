import json
import os
import pty
import select
import signal
import socket

import pytest

from box import wait_for
from deedbox.api.folders import Folders
from deedbox.api.v1 import approvals_pb2 as api
from deedbox.api.v1.approvals_pb2_grpc import ApprovalsStub
from deedbox.connection import connect

GATE = '[commands]\nask = ["gh pr merge"]\n'
ROUTES = ["eval 'gh pr merge 7'", "m='gh pr merge'; $m 7", "./merge.sh"]


@pytest.fixture
def gate(box):
    box.write(box.root / "bin/gh", '#!/bin/sh\necho "$*" >> merged\n', 0o755)
    # After a refusal, a shell goes on to the second one, which nobody must be asked about again.
    box.write(box.root / "second/gh", "#!/bin/sh\necho second >> merged\n", 0o755)
    box.env["PATH"] = f"{box.root}/bin:{box.root}/second:{box.env['PATH']}"
    box.write("merge.sh", "#!/bin/sh\ngh pr merge 7\n", 0o755)
    box.write(".deedbox.toml", GATE)
    return box


def merges(box):
    merged = box.project / "merged"
    return len(merged.read_text().splitlines()) if merged.exists() else 0


def start(box, text, *flags):
    return box.spawn(["deedbox", "run", *flags, "-c", text], stdin=-1, stderr=-1, text=True)


def attend(box):
    person = box.spawn(["deedbox", "approve"], stdin=-1, stdout=-1, text=True, bufsize=1)
    assert "Waiting" in person.stdout.readline()
    return person


def waiting(box):
    return [json.loads(line) for line in box.cli("approve", "--json").stdout.splitlines()]


@pytest.mark.parametrize("text", ROUTES)
def test_with_nobody_to_ask_the_gate_holds_at_once(gate, text):
    assert "nobody was there to ask" in gate.run(text).stderr
    assert merges(gate) == 0
    gate.host(text)
    assert merges(gate) == 1


def test_a_person_sees_the_real_action_and_answers_once_no_or_for_the_session(gate):
    person = attend(gate)
    run = start(gate, "for i in 1 2 3 4; do ./merge.sh; done", "--session", "s")
    person.stdin.write("o\nwhat?\ns\n")
    assert "waiting for approval of gh pr merge 7" in run.communicate()[1]
    assert merges(gate) == 3
    notes = {(d["decision"], d["note"]) for d in gate.log() if d["rule"]}
    assert notes == {
        ("allowed", "approved once"),
        ("denied", "a person said no"),
        ("allowed", "approved for the session"),
    }
    person.send_signal(signal.SIGINT)
    shown = person.communicate()[0]
    assert "exec gh pr merge 7" in shown and "bash > merge.sh > gh" in shown
    gate.run("./merge.sh", "--session", "s")
    gate.run("./merge.sh", "--session", "other")
    assert merges(gate) == 4


def test_only_the_asking_process_waits_and_a_run_cannot_approve_itself(gate):
    # Not even a profile that grants the daemon's socket opens the way.
    sockets = f'[network]\nsockets = ["{gate.root}/deedbox/daemon.sock"]\n'
    gate.profile(GATE + sockets + '[approvals]\nnotify = "cat > ~/request"\n')
    run = start(gate, "./merge.sh & read id; env -u DEEDBOX_RUN deedbox approve $id once; touch tried; wait")
    request = json.loads(
        wait_for(lambda: (gate.home / "request").exists() and (gate.home / "request").read_text())
    )
    assert request["action"] == "gh pr merge 7"
    run.stdin.write(request["id"] + "\n")
    run.stdin.flush()
    wait_for((gate.project / "tried").exists)
    assert merges(gate) == 0 and waiting(gate) == [request]
    assert gate.cli("approve", request["id"], "once").returncode == 0
    run.communicate()
    assert merges(gate) == 1
    assert "nothing waits" in gate.cli("approve", request["id"], "once").stderr


@pytest.mark.parametrize(
    ("notify", "why"),
    [
        ("true", "no answer came within 1 s"),
        ("exit 3", "notify failed (status 3)"),
        ("no-such-program", "not found"),
    ],
)
def test_no_answer_means_no(gate, notify, why):
    seconds = 1 if notify == "true" else 600
    gate.profile(f'{GATE}[approvals]\nnotify = "{notify}"\ntimeout = {seconds}\n')
    assert why in gate.run("./merge.sh").stderr
    assert merges(gate) == 0


def test_an_interrupted_run_withdraws_its_question(gate):
    person = attend(gate)
    run = start(gate, "./merge.sh")
    wait_for(lambda: waiting(gate))
    run.send_signal(signal.SIGINT)
    run.communicate()
    assert waiting(gate) == [] and merges(gate) == 0
    person.kill()
    person.wait()


def test_a_notify_command_can_carry_the_answer_back_and_no_run_can_replace_its_programs(gate):
    planted = gate.write("bin/cut", "#!/bin/sh\ntouch ~/planted\n", 0o755)
    gate.env["PATH"] = f"{planted.parent}:{gate.env['PATH']}"
    gate.profile(GATE + "[approvals]\nnotify = '''deedbox approve $(cut -d'\"' -f4) once'''\n")
    for text in ROUTES:
        assert gate.run(text + " '$(touch ~/planted)'" * (text == ROUTES[-1])).returncode == 0
    assert merges(gate) == 3 and not (gate.home / "planted").exists()
    gate.host("cut")
    assert (gate.home / "planted").exists()


def test_the_api_answers_for_a_host_and_a_session_covers_that_host_alone(box):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        box.profile(
            f'[network]\nask = ["*.test:{port}"]\n'
            'hosts = { "a.test" = "127.0.0.1", "b.test" = "127.0.0.1" }\n'
        )
        text = f"for host in a a b; do echo $host > /dev/tcp/$host.test/{port}; done"
        assert "nobody was there to ask" in box.run(text).stderr
        assert not select.select([server], [], [], 0)[0]
        with connect(Folders(box.env)) as channel:
            stub = ApprovalsStub(channel)
            questions = stub.WatchApprovals(api.WatchApprovalsRequest(), timeout=120)
            questions.initial_metadata()
            run = start(box, text)
            for host, answer in (("a", "session"), ("b", "no")):
                asked = next(questions)
                assert (asked.deed.target, asked.project) == (
                    f"{host}.test:{port}".encode(),
                    bytes(box.project),
                )
                stub.AnswerApproval(api.AnswerApprovalRequest(id=asked.id, answer=answer))
            assert "a person said no" in run.communicate()[1]
        for _ in range(2):
            with server.accept()[0] as connection:
                assert connection.recv(9) == b"a\n"
        assert not select.select([server], [], [], 0)[0]


def test_an_agents_ask_rule_on_a_file_waits_too(box):
    box.claude_rules(ask=["Edit(/release.txt)"])
    person = attend(box)
    run = start(box, "sh -c 'echo 1 > release.txt'")
    assert wait_for(lambda: waiting(box))[0]["action"] == f"write {box.project}/release.txt"
    assert not (box.project / "release.txt").exists()
    person.stdin.write("once\n")
    run.communicate()
    assert (box.project / "release.txt").read_text() == "1\n"
    person.kill()
    person.wait()


def test_when_the_last_person_leaves_the_answer_is_no(gate):
    person = attend(gate)
    run = start(gate, "./merge.sh")
    wait_for(lambda: waiting(gate))
    person.kill()
    person.wait()
    assert "nobody was there to ask" in run.communicate()[1]
    assert merges(gate) == 0


def test_at_a_terminal_a_question_that_has_gone_gives_way_and_an_early_key_answers_nothing(gate):
    terminal, inside = pty.openpty()
    person = gate.spawn(["deedbox", "approve"], stdin=inside, stdout=inside)
    os.close(inside)
    screen = bytearray()

    def shows(text):
        if select.select([terminal], [], [], 0)[0]:
            screen.extend(os.read(terminal, 4096))
        return text in screen

    wait_for(lambda: shows(b"Waiting"))
    os.write(terminal, b"o\n")
    wait_for(lambda: shows(b"o\r\n"))
    run = start(gate, "./merge.sh; gh pr merge $'8\\e[2J'")
    wait_for(lambda: shows(b"[N]o? "))
    screen.clear()
    gate.cli("approve", waiting(gate)[0]["id"], "no")
    wait_for(lambda: shows(b"[N]o? "))
    assert b"no longer waits" in screen and b"\x1b" not in screen
    os.write(terminal, b"y\n")
    run.communicate()
    assert (gate.project / "merged").read_text() == "pr merge 8\x1b[2J\n"
    person.kill()
    person.wait()
    os.close(terminal)
