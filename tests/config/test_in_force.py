"""Profiles as real runs meet them."""

import os
import shlex

from box import BIN


def test_an_untrusted_profile_runs_nothing_until_it_is_trusted(box):
    box.write(".deedbox.toml", 'env.set = { GREETING = "hello" }')
    refused = box.run("touch ran")
    assert (refused.returncode, (box.project / "ran").exists()) == (125, False)
    assert "GREETING" in refused.stderr
    box.host("deedbox trust")
    assert box.run("echo $GREETING").stdout == "hello\n"


def test_a_secret_enters_only_when_it_is_passed(box):
    box.env["MY_TOKEN"] = "made-up"
    assert box.run("printenv MY_TOKEN").stdout == ""
    box.profile('env.pass = ["MY_TOKEN"]')
    assert box.run("echo $MY_TOKEN").stdout == "made-up\n"


def test_strict_hides_home_but_leaves_the_project_git_and_tools_working(box):
    box.write(box.home / "notes", "private")
    box.write(box.home / ".local/bin/tool", "#!/bin/sh\necho tool", 0o755)
    project = box.write(box.home / "code/file", "").parent
    box.host("git init -q", cwd=project)
    work = box.run("git add -A && git commit -qm x && ~/.local/bin/tool", "-p", "strict", cwd=project)
    assert (work.returncode, work.stdout, work.stderr) == (0, "tool\n", "")
    box.write(box.root / "deedbox/profile.toml", 'files.show = ["~"]')
    assert box.run("cat ~/notes", cwd=project).stdout == "private"
    assert box.run("cat ~/notes", "-p", "strict", cwd=project).stdout == ""


def test_readonly_leaves_the_project_as_it_was(box):
    assert box.run("touch made", "-p", "readonly").returncode == 1
    assert os.listdir(box.project) == []
    assert box.run("touch made").returncode == 0


def test_narrowing_entries_reveal_nothing(box):
    key = box.write(box.home / ".ssh/id_test", "made up")
    box.write(".deedbox.toml", 'files.read_only = ["~/.ssh/id_test"]')
    assert box.run(f"cat {key}").stdout == ""
    box.profile('files.show = ["~/.ssh/id_test"]')
    assert box.run(f"cat {key}").stdout == "made up"


def start_daemon_under_ceiling(box, text):
    """The daemon gets an /etc of its own, in a private mount namespace."""
    box.write(box.root / "etc/deedbox/profile.toml", text)
    real = box.root / "real-etc"
    real.mkdir()
    for name in set(os.listdir("/etc")) - {"deedbox"}:
        link = os.path.realpath("/etc/" + name)
        (box.root / "etc" / name).symlink_to(real / link[5:] if link.startswith("/etc/") else link)
    rootless = ["--map-current-user", "--keep-caps"] if os.getuid() else []
    drop = "setpriv --ambient-caps=-all --inh-caps=-all" if os.getuid() else ""
    mounts = f"mount --rbind /etc {real}; mount --bind {box.root}/etc /etc"
    box.host(
        shlex.join(
            ["unshare", *rootless, "--mount", "sh", "-ec", f"{mounts}; {drop} {BIN}/deedbox profile show"]
        )
    )


def test_nothing_widens_past_the_administrators_ceiling(box):
    box.write("plan.txt", "plan")
    box.write("wide.toml", 'network.allow = ["a.test"]')
    attempts = [("--mode", "audit"), ("-p", "wide.toml")]
    assert [box.run("cat plan.txt", *flags).stdout for flags in attempts] == ["plan", "plan"]
    box.host("deedbox daemon stop")
    start_daemon_under_ceiling(box, 'files.hide = ["*.txt"]\nnetwork.allow = []\nlimits.timeout = 3')
    for flags in attempts:
        refused = box.run("true", *flags)
        assert refused.returncode == 125
        assert "ceiling in /etc/deedbox/profile.toml" in refused.stderr
    held = box.run("cat plan.txt; exec sleep 60", "--timeout", "600")
    assert (held.returncode, held.stdout) == (124, "")
    box.profile('files.show = ["./plan.txt"]')
    assert box.run("cat plan.txt").returncode == 125


def test_the_ceiling_is_read_from_etc_and_binds_a_chosen_profile(box):
    start_daemon_under_ceiling(box, 'network.allow = ["*.a.test"]')
    box.write("inside.toml", 'network.allow = ["www.a.test"]')
    box.write("past.toml", 'network.allow = ["b.test"]')
    assert box.cli("profile", "check", "-p", "inside.toml").returncode == 0
    assert "ceiling in /etc/deedbox/profile.toml" in box.cli("profile", "check", "-p", "past.toml").stderr
