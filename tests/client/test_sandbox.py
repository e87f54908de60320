import asyncio
import errno
import hashlib
import io
import json
import os
import random
import re
import subprocess
import sys
import tempfile

import psutil
import pytest

from box import REPOSITORY, paths_under, wait_for
from deedbox import AsyncSandbox, Client, DeedboxError, Sandbox

pytestmark = pytest.mark.usefixtures("as_user")


def alive(marker):
    return [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", marker]]


def leftovers(box):
    with Client() as client:
        caches = (path for path in paths_under(box.root / "deedbox") if path.match("cache/projects/*"))
        return [*client.sessions(), *caches]


def test_a_workspace_cannot_touch_the_application_or_its_repository(box):
    box.host("git init -q; echo one > app; git add .; git commit -qm a; git worktree add -q jobs/tree")
    box.write("jobs/1/own", "")
    attempt = "touch made; echo two > ../../app; touch ../../.git/new ../../.git/worktrees/tree/new"
    for root in ("jobs/1", "jobs/tree"):
        assert "denied write" in box.run(attempt, "--root", root).stderr
        assert (box.project / root / "made").exists()
    assert box.host("cat app; find .git -name new") == "one\n"
    assert box.cli("undo", "--root", "jobs/1").returncode == 0
    assert not (box.project / "jobs/1/made").exists()
    box.run(attempt, cwd=box.project / "jobs/1")
    assert box.host("cat app; find .git -name new | wc -l") == "two\n2\n"


def test_the_applications_virtual_environment_works_in_a_workspace(box):
    box.write("jobs/1/own", "")
    box.write("python/bin/python3", "#!/bin/sh\necho base", 0o755)
    box.host("mkdir -p env/bin; touch env/pyvenv.cfg; ln -s $PWD/python/bin/python3 env/bin")
    env = {"PATH": f"{box.project}/env/bin:/usr/bin:/bin"}
    assert box.run("python3; ls ../..", "--root", "jobs/1", env=env).stdout == "base\nenv\njobs\npython\n"


def test_the_line_that_lifts_a_denial_names_the_root(box):
    box.write("jobs/1/own", "")
    target = box.write(box.root / "elsewhere/file", "")
    denied = box.run(f"echo x > {target}", "--root", "jobs/1")
    box.host(re.search(r"deedbox allow --root .*", denied.stderr)[0])
    assert box.run(f"echo x > {target}", "--root", "jobs/1").returncode == 0
    assert box.run(f"echo x > {target}").returncode == 1


def test_what_lies_in_the_root_neither_widens_nor_stops_it(box):
    outside = box.write(box.root / "outside/file", "old")
    box.profile(f'[files]\nwrite = ["{outside.parent}"]')
    with Sandbox(".") as sandbox:
        assert sandbox.run(f"echo new > {outside}").status == 1
    assert box.run(f"echo new > {outside}").returncode == 0
    for name in (".deedbox.toml", ".claude/settings.json", "sub/.claude/settings.json", ".mcp.json"):
        box.write(name, b"{ broken \xff")
    box.write(".codex/rules/a.rules", "(((")
    assert box.run("true").returncode == 125
    with Sandbox(".") as sandbox:
        assert sandbox.run("touch a", cwd="sub").status == 0
        assert sandbox.undo().counts == {"added": 1}


@pytest.mark.parametrize("plant", ["ln -s {} .vscode", "git init -q; git config core.hooksPath {}"])
def test_a_guard_that_the_root_leads_elsewhere_reveals_nothing(box, plant):
    with tempfile.TemporaryDirectory(dir="/tmp") as theirs:
        secret = box.write(f"{theirs}/secret", "CANARY")
        box.host(plant.format(theirs))
        assert box.run(f"cat {secret}", "--root", ".").stdout == box.run(f"cat {secret}").stdout == ""
        with Sandbox(".", policy={"files": {"show": [theirs]}}) as sandbox:
            assert sandbox.read(secret) == b"CANARY"


def test_an_inline_policy_is_checked_and_only_named_variables_pass(box, monkeypatch):
    monkeypatch.setenv("STRAY", "host")
    monkeypatch.setenv("LISTED", "host")
    box.write("b", "CANARY")
    policy = {"files": {"hide": ["b"]}, "env": {"pass": ["LISTED"]}}
    with Sandbox(".", policy=policy, env={"API_KEY": "abc-secret"}) as sandbox:
        result = sandbox.run('cat b; echo "$API_KEY,$STRAY,$LISTED,$ONCE"', env={"ONCE": "1"})
        assert result.stdout == b"abc-secret,,host,1\n"
        assert [deed.target for deed in sandbox.denials()] == [bytes(box.project / "b")]
        sandbox.run("/bin/echo $API_KEY")
    assert "abc-secret" not in json.dumps(box.log())
    for root, options, cause in [
        (".", {"policy": {"files": {"hid": ["b"]}}}, "did you mean files.hide"),
        (".", {"policy": {"limits": {"timeout": None}}}, "limits.timeout cannot take null"),
        (".", {"policy": {"extends": ["./own.toml"]}}, "can extend only"),
        (".", {"profile": "own"}, "no built-in profile"),
        (".", {"env": {"*": "1"}}, "no variable's name"),
        ("absent", {}, "not a folder"),
        (box.home, {}, "holds your home"),
    ]:
        with pytest.raises(DeedboxError, match=cause):
            Sandbox(root, **options)
    assert leftovers(box) == []


def test_files_are_reached_as_a_run_reaches_them(box):
    key = box.write(box.home / ".ssh/key", "CANARY")
    with Sandbox(".") as sandbox:
        sandbox.write("/tmp/in", b"\xff")
        sandbox.write("new/-x $(y)\n", "é")
        sandbox.write("empty", b"")
        sandbox.run(f"cp /tmp/in out; ln -s {key} result; mkfifo pipe; ln -s /dev/zero zero")
        assert (sandbox.read("out"), sandbox.read("empty")) == (b"\xff", b"")
        assert [entry[:3] for entry in sandbox.list("new")] == [("-x $(y)\n", "file", 2)]
        assert {entry.name: entry.kind for entry in sandbox.list()}.items() >= {("result", "link")}
        for call, arguments, number in [
            (sandbox.read, ["result"], errno.EACCES),
            (sandbox.write, ["result", b"new"], errno.EACCES),
            (sandbox.write, [".envrc", bytes(5 << 20)], errno.EACCES),
            (sandbox.read, ["absent"], errno.ENOENT),
            (sandbox.read, ["new"], errno.EISDIR),
            (sandbox.write, ["new", b""], errno.EISDIR),
            (sandbox.write, ["out/below", b""], errno.ENOTDIR),
            (sandbox.list, ["out"], errno.ENOTDIR),
            (sandbox.read, ["pipe"], errno.EINVAL),
            (sandbox.read, ["zero"], errno.EINVAL),
        ]:
            with pytest.raises(OSError) as caught:
                call(*arguments)
            assert caught.value.errno == number, caught.value
        assert key.read_text() == "CANARY"
        with pytest.raises(TypeError):
            sandbox.write("out", io.StringIO("text"))
        assert sandbox.read("out") == b"\xff"

        data = random.Random(0).randbytes(20 << 20)
        sandbox.write("large", io.BytesIO(data))
        chunks = list(sandbox.read_chunks("large"))
        assert len(chunks) > 1 and hashlib.md5(b"".join(chunks)).digest() == hashlib.md5(data).digest()
        with pytest.raises(OSError, match="limit"):
            sandbox.read("large", limit=1000)


def test_a_sandbox_shows_and_undoes_only_its_own_changes(box):
    with Sandbox(".") as sandbox, Sandbox(".") as other:
        assert sandbox.diff() == b""
        sandbox.write("a", "one\n")
        sandbox.run("echo two > a; touch b")
        other.write("c", "theirs\n")
        assert b"-one\n+two\n" in sandbox.diff()
        assert not re.search(b"one|theirs", sandbox.diff(everything=True))
        sandbox.undo()
        assert box.host("cat *") == "one\ntheirs\n"
        sandbox.undo(everything=True)
        assert box.host("ls") == "c\n"
        with pytest.raises(DeedboxError, match="no run of this sandbox"):
            sandbox.undo()


def test_a_shell_keeps_its_folder_and_variables_if_asked(box):
    box.write("a b/file", "")
    with Sandbox(".", keep_shell=True, env={"GONE": "1"}) as sandbox, Sandbox(".") as plain:
        slow = sandbox.start("echo up; read; export LATE=1")
        next(iter(slow))
        for each in (sandbox, plain):
            assert each.run("set -eu; cd 'a b'; export A=$'x\\n\"y'; unset GONE; exit 3").status == 3
        slow.wait()
        shown = 'echo "${PWD##*/},$A,${GONE-unset},$LATE"'
        assert sandbox.run(shown).stdout == b'a b,x\n"y,unset,1\n'
        assert plain.run(shown).stdout == b"project,,unset,\n"
        assert sandbox.run("ls", cwd=".").stdout == b"a b\n"
        assert sandbox.run("\nabsent").stderr == plain.run("\nabsent").stderr
        assert sandbox.run("echo $DEEDBOX_RUN").stdout != sandbox.run("echo $DEEDBOX_RUN").stdout
        sandbox.run('rm -r "$PWD"')
        assert b"nothing ran" in sandbox.run("touch misplaced").stderr
        assert sandbox.run("pwd; ls").stdout.decode() == f"{box.project}\n"


def test_a_run_can_have_a_pty(box):
    with Sandbox(".") as sandbox, sandbox.start("stty size; read a; stty size", pty=(10, 50)) as run:
        assert next(iter(run)).data.startswith(b"10 50")
        run.resize(20, 60)
        run.write(b"\n")
        assert b"20 60" in run.wait().stdout


def test_closing_or_dying_leaves_nothing_behind(box):
    work = "sleep 601 & mkdir -p ~/.cache/a/b && chmod 500 ~/.cache/a"
    with Sandbox(".") as sandbox:
        assert sandbox.run(work).status == 0
        wait_for(lambda: alive("601"))
        assert len(leftovers(box)) == 2
    assert (alive("601"), leftovers(box), os.listdir()) == ([], [], [])
    with pytest.raises(DeedboxError, match="closed"):
        sandbox.run("true")
    code = f"import deedbox, os; s = deedbox.Sandbox('.'); s.run({work!r}); os.kill(os.getpid(), 9)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    wait_for(lambda: not alive("601") and not leftovers(box))
    with Sandbox(".") as sandbox:
        box.cli("session", "end", sandbox.session)
        with pytest.raises(DeedboxError, match="has ended"):
            sandbox.run("true")


def test_a_sandbox_outlives_the_last_steps_of_its_daemons_start(box):
    with Sandbox(".") as sandbox:
        (box.root / "deedbox/daemon.sock").chmod(0o600)
        assert sandbox.run("true").status == 0


def test_cancelling_a_task_ends_its_run(box):
    async def main():
        async with AsyncSandbox(".") as sandbox:
            started = await sandbox.start("echo up; sleep 603")
            assert (await anext(aiter(started))).data == b"up\n"
            tasks = [asyncio.create_task(each) for each in (sandbox.run("sleep 602; :"), started.wait())]
            await asyncio.to_thread(wait_for, lambda: alive("602") and alive("603"))
            for task in tasks:
                task.cancel()
            await asyncio.to_thread(wait_for, lambda: not alive("602") and not alive("603"))
            await sandbox.write("a", "still open")
            assert [chunk async for chunk in sandbox.read_chunks("a")] == [b"still open"]

    asyncio.run(main())


def test_64_sandboxes_at_once_each_see_only_their_own_root(box):
    box.write("app.py", "the application\n")
    look = "echo $N > /tmp/n; cat ../*/name ../../app.py /tmp/n; ls ..; touch ../0/by-$N; sleep 604 &"

    async def one(number, all_open):
        root = box.write(f"jobs/{number}/name", f"job {number}\n").parent
        async with AsyncSandbox(root, env={"N": str(number)}) as sandbox:
            await all_open.wait()
            result = await sandbox.run(look)
            await all_open.wait()
            return result.stdout.decode()

    async def main():
        all_open = asyncio.Barrier(64)
        return await asyncio.gather(*(one(number, all_open) for number in range(64)))

    assert asyncio.run(main()) == [f"job {n}\n{n}\n{n}\n" for n in range(64)]
    assert (alive("604"), leftovers(box), sorted(os.listdir("jobs/0"))) == ([], [], ["by-0", "name"])
    assert box.run("cat ../*/name | wc -l", cwd=box.project / "jobs/1").stdout == "64\n"


def test_the_manuals_grpcurl_example_runs(box):
    example = re.search(r"```sh\n(call.*?)```", (REPOSITORY / "docs/api.md").read_text(), re.S)[1]
    box.cli("daemon", "start")
    example = example.replace("$HOME/.local/state/deedbox", "$DEEDBOX_HOME")
    assert '"data": "SEVMTE8="' in box.host(example)
    loud = """call Execute '{"start": {'"$context"', "text": "'$(b64 'seq 999999; exit 3')'"}}'"""
    assert re.search(r'"truncated": true,\s+"ended": {\s+"status": 3', box.host(example + loud))
