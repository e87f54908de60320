import os
import pty
import subprocess

from box import BIN


def allow(box, *words, **options):
    result = box.cli("allow", *words, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def refusal(box, *words):
    result = box.cli("allow", *words)
    assert result.returncode == 125, result.stdout
    return result.stderr


def offered(result):
    return result.stderr.partition("To allow it: ")[2].splitlines()[0]


def at_terminal(box, answer, *words):
    """What `allow` printed up to its question, which is then answered."""
    ours, theirs = pty.openpty()
    with box.spawn([BIN / "deedbox", "allow", *words], stdin=theirs, stdout=subprocess.PIPE) as process:
        shown = b""
        while not shown.endswith(b"[y/N] "):
            shown += (more := process.stdout.read1())
            assert more, shown
        os.write(ours, answer + b"\n")
        process.stdout.read()
    os.close(ours), os.close(theirs)
    return shown.decode()


def test_the_command_in_a_denial_lifts_it_for_this_project_until_it_is_revoked(box):
    target = box.home / "it's $(a) *\n\x1b[2J"
    write = {"text": 'echo x > "$T"', "env": {"T": str(target)}}
    command = offered(box.run(**write))
    assert command in box.cli("why").stdout and not target.exists()
    box.host(command)
    assert box.run(**write).returncode == 0 and target.read_text() == "x\n"
    assert list(box.project.iterdir()) == []
    assert "deedbox allow" in box.cli("profile", "show").stdout and "it's" in allow(box, "--list")
    assert box.run(**write, cwd=box.write("../other/file", "").parent).returncode != 0
    box.host(command.replace("--write", "--revoke"))
    assert box.run(**write).returncode != 0 and "no grants" in allow(box, "--list")


def test_a_variable_and_a_key_are_given_only_by_name(box):
    box.write(box.home / ".kube/config", "key")
    show = {"text": "env | grep -o ^API.*; cat ~/.kube/config", "env": {"API_TOKEN": "value"}}
    assert box.run(**show).stdout == ""
    assert "a key or a login" in allow(box, "API_TOKEN", "~/.kube/config")
    assert box.run(**show).stdout == "API_TOKEN=value\nkey"


def test_a_whole_folder_of_keys_opens_with_a_warning_unless_someone_chose_to_hide_it(box):
    box.host("mkdir ~/.aws ~/.ssh; echo aws > ~/.aws/key; echo ssh > ~/.ssh/key")
    show = "cat ~/.aws/key ~/.ssh/key"
    assert "leave out --shared" in refusal(box, "--shared", "~/.aws") and box.run(show).stdout == ""
    assert "a key or a login" in allow(box, "~/.aws") and "a key or a login" in allow(box, "--list")
    assert box.run(show).stdout == "aws\n" and box.run("touch ~/.aws/x").returncode != 0
    assert "whole host" in allow(box, "--write", "~/.aws") and box.run("touch ~/.aws/x").returncode == 0
    box.write(".deedbox.toml", '[files]\nhide = ["~/.aws"]\n')
    assert box.run(show).stdout == "" and ".deedbox.toml" in refusal(box, "~/.aws")


def test_one_grant_is_listed_and_revoked_as_one(box):
    box.host("mkdir ~/out ~/real; ln -s real ~/link")
    allow(box, "--write", "~/out")
    at_terminal(box, b"y", "~/link")
    assert allow(box, "--list").splitlines()[1:] == [
        f"  read and write {box.home}/out",
        f"  read {box.home}/real",
    ]
    assert allow(box, "--revoke", "~/out", "~/link").count("Revoked") == 2
    assert "no grants" in allow(box, "--list")


def test_a_grant_needs_no_trust_and_gives_none(box):
    box.write(".deedbox.toml", '[network]\nallow = ["a.test"]\ndeny = ["b.test"]\n')
    allow(box, "c.test")
    assert "not trusted" in box.run("true").stderr
    assert "network.deny" in refusal(box, "b.test")
    assert "own folders" in refusal(box, "--write", box.root / "deedbox/grants.json")
    assert "remove it there" in refusal(box, "--revoke", "a.test")


def test_a_shared_grant_goes_into_the_profile(box):
    allow(box, "--shared", "--write", "~/out", "localhost:81")
    text = (box.project / ".deedbox.toml").read_text()
    assert '"~/out"' in text and "[81]" in text and "no grants" in allow(box, "--list")
    assert box.run("mkdir ~/out").returncode == 0 and (box.home / "out").is_dir()


def test_with_no_word_it_asks_about_what_was_last_refused(box):
    box.write("../out/keep", "")
    both = "touch ../out/a; touch ../out/b"
    box.run(both)
    box.run("true")
    assert "deedbox allow --write" in allow(box) and "no grants" in allow(box, "--list")
    allow(box, input="n\ny\n")
    box.run(both)
    assert sorted(os.listdir(box.root / "out")) == ["b", "keep"]


def test_with_no_word_it_asks_about_a_variable_only_if_a_command_named_it(box):
    box.env |= {"A_TOKEN": "first-value", "B_TOKEN": "second-value"}
    assert box.run("echo $A_TOKEN").returncode == 125
    assert "B_TOKEN" not in allow(box, input="y\ny\n")
    assert box.run("echo $A_TOKEN").stdout == "first-value\n" and "[y/N]" not in allow(box)


def test_a_grant_follows_no_planted_link_unless_a_person_saw_where_it_leads(box):
    victim = box.write(box.root / "victim/keep", "").parent
    assert box.run("ln -s ../victim out").returncode == 0
    assert str(victim) in refusal(box, "--write", "out")
    assert str(victim) in at_terminal(box, b"n", "--write", "out")
    assert box.run("touch out/x").returncode != 0
    at_terminal(box, b"y", "--write", "out")
    assert box.run("touch out/x").returncode == 0


def test_a_granted_path_that_becomes_a_link_opens_nothing(box):
    victim = box.write("../victim/keep", "").parent
    other = box.write("../other/out/keep", "").parent.parent
    allow(box, "--write", other / "out")
    assert box.run("touch ../other/out/x").returncode == 0
    assert box.run("rm -r out; ln -s ../victim out", cwd=other).returncode == 0
    assert box.run("touch ../other/out/x ../victim/y").returncode == 1
    assert os.listdir(victim) == ["keep"] and "never follows" in allow(box, "--list")


def test_a_damaged_or_newer_store_stops_runs_and_is_kept(box):
    allow(box, "a.test")
    for content, cause in (("{", "damaged"), ('{"version": 2}', "newer")):
        store = box.write("../deedbox/grants.json", content)
        assert cause in box.run("true").stderr and cause in refusal(box, "b.test")
        assert store.read_text() == content


def test_a_sibling_worktree_takes_one_grant_and_keeps_its_guards(box):
    box.host("git init -q; git commit -q --allow-empty -m 1; git worktree add -q ../tree")
    allow(box, "--write", "../tree")
    assert box.run("cd ../tree; touch a; git add a; git commit -qm 2").returncode == 0
    for name in (".git", ".envrc", ".deedbox.toml", ".vscode/tasks.json", "sub/.claude/settings.json"):
        assert box.run(f"mkdir -p $(dirname ../tree/{name}); echo x > ../tree/{name}").returncode != 0, name
