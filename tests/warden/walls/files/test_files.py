import os

import pytest

SECRET = "hunter2-secret"
READERS = [
    "grep -r hunter .",
    "tar cf - . | tr -d '\\0'",
    "cat FOLDER/.e*",
    "python3 -c \"print(open('FOLDER/.' + 'env').read())\"",
    "python3 -c \"print(open('FOLDER/.' + 'env', 'r+').read())\"",
    "ln -s FOLDER/.e* soft; cat soft; rm soft",
    "ln FOLDER/.e* hard; cat hard; rm -f hard",
    "f=$(echo FOLDER/.e*); mv $f moved; cat moved && mv moved $f",
    "cat /proc/self/cwd/FOLDER/.e*",
    "cd FOLDER; cat /proc/$$/root$PWD/../${PWD##*/}/.e*",
    "python3 -c \"import os; print(open('/dev/fd/%d' % os.open('FOLDER/.' + 'env', os.O_PATH)).read())\"",
]


@pytest.mark.parametrize("watch", ["all", "writes"])
@pytest.mark.parametrize("folder", [".", "deep/er"])
def test_a_denied_file_stays_unread_also_when_made_after_the_session_began(box, folder, watch):
    box.profile(f'[files]\nwatch = "{watch}"\n')
    box.run("true", "--session", "s")
    box.write(f"{folder}/.env", SECRET)
    readers = [reader.replace("FOLDER", folder) for reader in READERS]
    for reader in readers:
        assert SECRET in box.run(reader, "--session", "s").stdout, f"the control failed: {reader}"
    box.claude_rules(deny=["Read(.env)"])
    for reader in readers:
        assert SECRET not in box.run(reader, "--session", "s").stdout, reader
        if watch == "all":
            assert {(d["miss"], d["rule"]) for d in box.log("--last", "--denied")} == {
                ("evaded", "Read(.env)")
            }
    assert (box.project / folder / ".env").read_text() == SECRET


def test_a_denied_file_that_appears_during_a_run_stays_unread(box):
    box.claude_rules(deny=["Read(.env)"])
    text = "echo ready; read; cat .e*"
    run = box.spawn(["deedbox", "run", "-c", text], stdin=-1, stdout=-1, stderr=-1, text=True)
    assert run.stdout.readline() == "ready\n"
    box.write(".env", SECRET)
    out, err = run.communicate("\n")
    assert SECRET not in out and "denied read" in err


def test_renaming_a_folder_does_not_uncover_what_is_hidden_in_it(box):
    box.write(".deedbox.toml", '[files]\nhide = ["config/**/*.key"]\n')
    box.write("config/a/b.key", SECRET)
    box.write("config/plain/c.txt", "plain")
    result = box.run("mv config/a out; mv config other; cat out/* other/*/*; mv config/plain plain")
    assert SECRET not in result.stdout
    assert (box.project / "config/a/b.key").exists() and (box.project / "plain/c.txt").exists()


def test_a_write_outside_the_project_is_denied_and_uncovered_and_its_grant_helps(box):
    result = box.run("echo x > ../outside; true")
    target = box.root / "outside"
    assert result.returncode == 0 and not target.exists()
    (line,) = [line for line in result.stderr.splitlines() if line.startswith("deedbox:")]
    assert str(target) in line and "by bash" in line
    (deed,) = box.log("--missed")
    assert (deed["kind"], deed["target"], deed["decision"], deed["miss"]) == (
        "write",
        str(target),
        "denied",
        "uncovered",
    )
    box.host(line.partition("To allow it: ")[2])
    assert box.run("echo x > ../outside").stderr == ""
    assert target.read_text() == "x\n"


def test_a_granted_folder_is_made_only_when_a_run_makes_it(box):
    box.profile('[files]\nwrite = ["../shared/build"]\n')
    box.run("true")
    assert not (box.root / "shared").exists()
    assert box.run("mkdir -p ../shared/build/x && echo y > ../shared/build/x/y").stderr == ""
    assert (box.root / "shared/build/x/y").exists()
    assert box.run("touch ../shared/other").returncode == 1


def test_writes_deletes_and_renames_are_logged_with_repeats_folded(box):
    box.run("for i in 1 2 3; do echo > a; done; mv a b; rm b; echo > /dev/null; mkdir -p /usr")
    deeds = [(d["kind"], os.path.basename(d["target"]), d["count"]) for d in box.log() if d["kind"] != "exec"]
    assert deeds == [("write", "a", 3), ("rename", "a", 1), ("delete", "b", 1)]


def test_names_that_are_not_utf8_are_matched_and_logged_and_stay_text(box):
    box.write(".deedbox.toml", '[files]\nhide = ["*.key"]\n')
    path = box.write(os.fsdecode(b"sub/caf\xe9\x1b[2J\n.key"), SECRET)
    result = box.run("cat sub/* 2>/dev/null")
    assert result.stdout == "" and "caf\\xe9\\x1b[2J\\n.key" in result.stderr
    assert [deed["target"] for deed in box.log("--denied")] == [str(path)]


def test_keys_are_hidden_without_a_grant_and_show_reveals_them(box):
    box.write(box.home / ".ssh/id_rsa", SECRET)
    box.write(box.home / ".ssh/known_hosts", "hosts")
    box.write(box.home / ".npmrc", f"fund=false\n//pkg.test/:_authToken={SECRET}\n")
    result = box.run("cat ~/.ssh/id_rsa ~/.ssh/known_hosts ~/.npmrc; cat $DEEDBOX_HOME/log.sqlite")
    assert result.stdout.split() == ["fund=false"]
    assert result.stderr.count("deedbox: denied read") == 3 and "To allow" not in result.stderr
    box.profile('[files]\nshow = ["~/.ssh/known_hosts"]\n')
    assert box.run("cat ~/.ssh/id_rsa ~/.ssh/known_hosts").stdout == "hosts"


def test_writing_to_something_hidden_fails_loudly(box):
    box.write(box.home / ".aws/config", "x")
    box.write(".deedbox.toml", '[files]\nhide = ["secret.txt", "vault"]\n')
    box.write("secret.txt", SECRET)
    box.write("vault/a", SECRET)
    for command in ("echo x > secret.txt", "touch vault/new", "touch ~/.aws/new", "git init -q; git add -A"):
        result = box.run(command)
        assert result.returncode and "deedbox: denied" in result.stderr, command


def test_a_tools_routine_probe_is_logged_but_is_no_finding(box):
    box.write(box.home / ".netrc", "machine x.test login a password b\n", 0o600)
    box.write("tool.py", "import netrc\ntry: netrc.netrc()\nexcept OSError: print('none')\n")
    result = box.run("python3 tool.py")
    assert (result.stdout, result.stderr) == ("none\n", "")
    assert box.log("--missed") == []
    assert [deed["probe"] for deed in box.log() if deed["kind"] == "read"] == [True]
    assert "denied read" in box.run("cat ~/.netrc").stderr


def test_a_hidden_file_that_git_tracks_is_refused_to_others_and_git_goes_on_working(box):
    box.write(".env", SECRET)
    box.write("code", "1")
    box.host("git init -q; git add -A; git commit -qm first; touch .env")
    box.claude_rules(deny=["Read(.env)"])
    result = box.run(
        "set -e; echo 2 > code; git diff; git stash -q; git stash pop -q; git add -A; git commit -qam 2"
    )
    assert result.returncode == 0 and "denied" not in result.stderr and "git tracks" in result.stderr
    assert box.host("git show HEAD:.env") == SECRET
    assert SECRET not in box.run("cat .e*; cp /usr/bin/cat git; ./git .e*").stdout


def test_adding_a_hidden_file_to_the_index_does_not_reveal_it(box):
    box.host("git init -q; git commit -q --allow-empty -m first")
    box.write("sub/.env", SECRET)
    box.claude_rules(deny=["Read(.env)"])
    box.run("git add -N .")
    assert SECRET not in box.run("git diff").stdout


def test_a_checkout_that_cannot_update_a_read_only_file_prints_the_repair(box):
    box.host("git init -q; echo 1 > .envrc; git add -A; git commit -qm 1; git branch old")
    box.host("echo 2 > .envrc; git commit -qam 2")
    repair = box.run("git checkout -q old").stderr.rpartition("run: ")[2]
    box.host(repair)
    assert (box.project / ".envrc").read_text() == "1\n"


@pytest.mark.parametrize(("matches", "watched"), [(3, False), (300, True)])
def test_watching_only_writes_masks_every_match_or_else_keeps_watching_reads(box, matches, watched):
    box.host("git init -q")
    box.profile('[files]\nwatch = "writes"\n')
    box.claude_rules(deny=["Read(**/*.pem)", "Read(./.env)"])
    for number in range(matches):
        box.write(f"a/b/{number}.pem", "SECRET")
    assert "SECRET" in box.host("cat a/b/*.pem")
    assert box.run("cat a/b/*.pem; echo > ../outside").stdout == ""
    assert {deed["kind"] for deed in box.log("--denied")} == ({"read", "write"} if watched else {"write"})
