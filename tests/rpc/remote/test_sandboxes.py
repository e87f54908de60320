import pytest

from deedbox import DeedboxError, Sandbox


def test_a_remote_sandbox_does_all_that_a_local_one_does(server):
    box = server.box
    server.offer(extra='env = ["API_*"]')
    box.write("jobs/1/b", "CANARY")
    box.write("jobs/1/.claude/settings.json", "{ broken")
    box.write("jobs/2/theirs", "CANARY")
    options = {"policy": {"files": {"hide": ["./b"]}}, "env": {"API_KEY": "abc"}, "keep_shell": True}
    with Sandbox("jobs/1", remote=server.remote(), **options) as sandbox:
        assert sandbox.root == str(box.project / "jobs/1")
        sandbox.write("sub/in", bytes(20 << 20))
        sandbox.run("cd sub; export A=1; cat ../b > out; touch ../../2/new")
        result = sandbox.run("cat ../../2/theirs; echo $A $API_KEY $DEEDBOX_PRIVATE_NOTE | tee -a out")
        assert result.stdout == sandbox.read("sub/out") == b"1 abc\n"
        assert [entry[:3] for entry in sandbox.list("sub")] == [("in", "file", 20 << 20), ("out", "file", 6)]
        assert sandbox.run("test -t 0", pty=True).status == 0
        with pytest.raises(PermissionError):
            sandbox.read("b")
        assert {"read", "write"} <= {deed.kind for deed in sandbox.denials()}
        assert b"+1 abc" in sandbox.diff()

        stranger = server.client("ci-2")
        assert stranger.changes() == []
        for call in (stranger.diff, stranger.undo):
            for choice in ({"run": result.run}, {"session": sandbox.session}, {"session": ""}, {}):
                with pytest.raises(DeedboxError):
                    call(**choice)
        sandbox.undo(everything=True)
    assert box.host("ls jobs/*") == "jobs/1:\nb\n\njobs/2:\ntheirs\n"
    assert server.client().sessions() == []


def test_a_remote_caller_can_only_narrow(server):
    box = server.box
    server.offer('[limits]\ntimeout = "1m"\n[files]\nread_only = ["./vendor"]')
    box.write(".deedbox.toml", '[files]\nhide = ["*.key"]')
    box.claude_rules(deny=["Bash(uname *)"])
    box.write("vendor/deep/a.key", "CANARY")
    box.host(f"ln -s {box.home} link")
    for root, policy, cause in [
        ("..", {}, "inside the server's project"),
        ("link", {}, "inside the server's project"),
        (".", {"network": {"allow": ["example.org"]}}, "only narrow"),
        (".", {"network": {"ask": ["example.org"]}}, "only narrow"),
        (".", {"files": {"show": ["./vendor/deep/a.key"]}}, "only narrow"),
        (".", {"files": {"read_only": ["/tmp/a"]}}, "in its root"),
        (".", {"limits": {"timeout": "2m"}}, "only narrow"),
        (".", {"mode": "audit"}, "only narrow"),
        (".", {"approvals": {"notify": "true"}}, "only narrow"),
        (".", {"extends": ["github"]}, "only narrow"),
    ]:
        with pytest.raises(DeedboxError, match=cause):
            Sandbox(root, remote=server.remote(), policy=policy)
    with pytest.raises(DeedboxError, match="cannot set the variable"):
        Sandbox(".", remote=server.remote(), env={"A": "1"})
    for root in ("vendor/deep", ".claude"):
        with Sandbox(root, remote=server.remote(), policy={"files": {"write": ["."]}}) as sandbox:
            assert sandbox.run("cat a.key; uname -a; echo > settings.json && echo wrote").stdout == b""
    with Sandbox(".", remote=server.remote(), policy={"limits": {"timeout": 0.3}}) as sandbox:
        assert sandbox.run("sleep 20").limit == "timeout"


def test_callers_in_different_roots_share_no_var_tmp(server):
    for job in ("1", "2"):
        server.box.write(f"jobs/{job}/file", "")
    client = server.client()
    assert client.run("touch /var/tmp/one && test -e /var/tmp/one", root="jobs/1").status == 0
    assert client.run("test -e /var/tmp/one", root="jobs/2").status == 1
