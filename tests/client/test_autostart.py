import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from box import BIN, REPOSITORY, wait_for
from deedbox.api import VERSION
from deedbox.fast.autostart import daemon_environment
from processes import has_gone


def status(box, action="status", **options):
    result = box.cli("daemon", action, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    pairs = (line.partition(":") for line in result.stdout.splitlines())
    return {name.strip(): value.strip() for name, _, value in pairs}


def start(box, **options):
    return psutil.Process(int(status(box, "start", **options)["pid"]))


@pytest.fixture
def older(box):
    """The environment in which deedbox is a copy with another version."""
    copy = box.root / "older"
    shutil.copytree(REPOSITORY / "client/deedbox", copy / "deedbox")
    constants = copy / "deedbox/api/__init__.py"
    constants.write_text(constants.read_text().replace(VERSION, "0.0.1"))
    return {"PYTHONPATH": str(copy)}


def test_many_clients_at_once_start_one_daemon(box):
    clients = [box.spawn([BIN / "deedbox", "daemon", "start"], stdout=subprocess.PIPE) for _ in range(8)]
    assert len({client.communicate()[0] for client in clients}) == 1
    assert [client.returncode for client in clients] == [0] * 8
    assert (box.root / "deedbox/daemon.err").read_text().count("listens at") == 1


def test_the_daemon_keeps_nothing_of_its_starter(box):
    box.write("grpc.py", "raise SystemExit('the project was imported')")
    held = box.write("held", "")
    box.host("trap '' INT HUP USR1; deedbox daemon start 7<held", env={"MY_TOKEN": "x", "PYTHONPATH": "."})
    daemon = start(box)
    assert daemon.cwd() == "/"
    assert os.getsid(daemon.pid) != os.getsid(0)
    assert daemon.ppid() == 1
    assert not {"MY_TOKEN", "PYTHONPATH"} & daemon.environ().keys()
    assert str(held) not in [file.path for file in daemon.open_files()]
    assert box.run("trap -p").stdout == ""


def test_relative_search_paths_and_a_projects_pythonpath_are_dropped():
    env = {"PATH": ".:/usr/bin::bin", "PYTHONPATH": "/project/src", "DEEDBOX_HOME": "/d", "API_KEY": "k"}
    assert daemon_environment(env, "/site") == {"PATH": "/usr/bin", "DEEDBOX_HOME": "/d"}
    assert daemon_environment({"PYTHONPATH": "/site/:.:/project"}, "/site") == {"PYTHONPATH": "/site"}
    assert daemon_environment({"LD_LIBRARY_PATH": "/project/lib"}, "/site") == {}


def test_a_stale_socket_is_replaced(box):
    first = start(box)
    first.kill()
    wait_for(lambda: not first.is_running())  # a zombie's other threads may still hold the socket
    assert (box.root / "deedbox/daemon.sock").is_socket()
    assert box.cli("daemon", "status").returncode == 3
    assert start(box).pid != first.pid


def test_stop_waits_until_the_daemon_has_gone_and_never_starts_one(box):
    assert "not running" in box.cli("daemon", "stop").stdout
    assert not (box.root / "deedbox").exists()
    daemon = start(box)
    assert box.cli("daemon", "stop").returncode == 0
    assert has_gone(daemon)


def test_a_home_too_long_for_a_socket_address_works(box):
    env = {"DEEDBOX_HOME": str(box.root / ("é long " * 30))}
    assert box.run("echo hi", env=env).stdout == "hi\n"
    assert box.cli("session", "list", env=env).returncode == 0
    assert "has stopped" in box.cli("daemon", "stop", env=env).stdout


@pytest.mark.parametrize("first", [0, 1])
def test_callers_with_and_without_a_runtime_folder_share_a_daemon(box, first):
    (box.root / "run").mkdir(0o700)
    envs = [{"DEEDBOX_HOME": ""}, {"DEEDBOX_HOME": "", "XDG_RUNTIME_DIR": str(box.root / "run")}]
    assert start(box, env=envs[first]) == start(box, env=envs[1 - first])
    assert (box.root / "run/deedbox/daemon.sock").exists() == bool(first)
    assert box.cli("session", "list", env=envs[1 - first]).returncode == 0
    assert "has stopped" in box.cli("daemon", "stop", env=envs[0]).stdout


def test_a_new_folder_is_made_private_but_a_shared_one_is_refused(box):
    home = Path(box.env["DEEDBOX_HOME"])
    other = box.write(home / "holiday.jpg", "")
    home.chmod(0o755)
    result = box.run("true")
    assert (result.returncode, home.stat().st_mode & 0o777) == (125, 0o755)
    assert "open to other users" in result.stderr
    other.unlink()
    start(box)
    assert home.stat().st_mode & 0o777 == 0o700


def test_another_users_folder_is_refused(box):
    foreign = Path("/usr/share")
    if os.getuid() == 0:
        (foreign := box.root / "foreign").mkdir(0o700)
        os.chown(foreign, 4243, 4243)
    result = box.cli("daemon", "start", env={"DEEDBOX_HOME": str(foreign)})
    assert result.returncode == 125
    assert "belongs to another user" in result.stderr


def test_a_start_up_failure_is_shown_and_doctor_still_examines_the_machine(box):
    box.write(box.root / "deedbox/daemon.sock/in the way", "")
    (box.root / "deedbox").chmod(0o700)
    result = box.run("true")
    assert result.returncode == 125
    assert "could not start: [Errno 21] Is a directory" in result.stderr
    doctor = box.cli("doctor")
    assert doctor.returncode == 1
    assert "FAIL  daemon: the daemon could not start" in doctor.stdout
    assert "ok    bubblewrap" in doctor.stdout


def test_an_idle_daemon_of_another_version_is_replaced(box, older):
    assert status(box, "start", env=older)["version"] == "0.0.1"
    assert box.run("echo new").stdout == "new\n"
    assert status(box)["version"] == VERSION


def test_a_busy_daemon_of_another_version_stays_and_the_user_is_told(box, older):
    argv = [BIN / "deedbox", "run", "-c", "echo ready; sleep 100"]
    with box.spawn(argv, env=older, stdout=subprocess.PIPE) as busy:
        assert busy.stdout.readline() == b"ready\n"
        result = box.run("touch ran")
        busy.send_signal(signal.SIGTERM)
    assert (result.returncode, busy.returncode) == (125, 143)
    assert "version 0.0.1" in result.stderr
    assert "deedbox daemon stop" in result.stderr
    assert not (box.project / "ran").exists()


def test_inside_a_sandbox_the_client_says_so(box):
    result = box.cli("run", "--", sys.executable, "-m", "deedbox", "run", "-c", "true")
    assert result.returncode == 125
    assert "already inside a Deedbox sandbox" in result.stderr
    result = box.cli("run", "--", sys.executable, "-m", "deedbox", "doctor")
    assert (result.returncode, result.stdout) == (125, "") and "a terminal of your own" in result.stderr
