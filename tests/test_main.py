import logging
import shutil
import signal
import socket
from subprocess import PIPE

import pytest

from box import BIN
from deedboxd.host.systemd import JournalHandler


@pytest.fixture
def mailbox(tmp_path_factory):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as mailbox:
        mailbox.bind(str(tmp_path_factory.mktemp("mail") / "s"))
        mailbox.settimeout(60)
        yield mailbox


@pytest.fixture
def daemon(box, mailbox):
    with box.spawn([BIN / "deedboxd"], env={"NOTIFY_SOCKET": mailbox.getsockname()}) as daemon:
        assert mailbox.recv(99) == b"READY=1"
        yield daemon
        daemon.kill()


def test_systemd_hears_of_reloading_and_stopping(box, daemon, mailbox):
    daemon.send_signal(signal.SIGHUP)
    assert mailbox.recv(99).startswith(b"RELOADING=1\nMONOTONIC_USEC=")
    assert mailbox.recv(99) == b"READY=1"
    daemon.terminate()
    assert mailbox.recv(99) == b"STOPPING=1"
    assert daemon.wait(30) == 0
    assert not (box.root / "deedbox/daemon.sock").exists()


def test_the_watchdog_is_fed(box, mailbox):
    env = {"NOTIFY_SOCKET": mailbox.getsockname(), "WATCHDOG_USEC": "600000"}
    with box.spawn([BIN / "deedboxd"], env=env) as daemon:
        messages = [mailbox.recv(99) for _ in range(3)]
        daemon.send_signal(signal.SIGINT)
    assert (messages, daemon.returncode) == ([b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"], 0)


def test_a_second_daemon_refuses_and_leaves_the_first_alone(box, daemon):
    second = box.call([BIN / "deedboxd"])
    assert second.returncode == 125
    assert "already runs" in second.stderr
    assert f" {daemon.pid}\n" in box.cli("daemon", "status").stdout


def test_the_daemon_leaves_when_its_folder_is_removed(box, daemon):
    shutil.rmtree(box.root / "deedbox")
    assert daemon.wait(30) == 0


def test_stopping_ends_the_runs_in_flight(box, daemon):
    with box.spawn([BIN / "deedbox", "run", "-c", "echo ready; sleep 100"], stdout=PIPE, stderr=PIPE) as run:
        assert run.stdout.readline() == b"ready\n"
        daemon.terminate()
        assert (daemon.wait(30), run.wait(30)) == (0, 137)
        assert run.stderr.read() == b"deedbox: the daemon stopped, which ended the command\n"


def test_a_newline_cannot_forge_a_journal_field(mailbox):
    record = logging.makeLogRecord({"msg": "a\nPRIORITY=0", "levelno": logging.WARNING, "deedbox_run": "r1"})
    JournalHandler(mailbox.getsockname()).emit(record)
    data, fields = mailbox.recv(9999), {}
    while data:
        name, _, data = data.partition(b"\n")
        end = 8 + int.from_bytes(data[:8], "little")
        fields[name], data = data[8:end], data[end + 1 :]
    assert (fields[b"MESSAGE"], fields[b"PRIORITY"], fields[b"DEEDBOX_RUN"]) == (
        b"a\nPRIORITY=0",
        b"4",
        b"r1",
    )
