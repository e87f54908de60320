"""Ordinary work needs no configuration, and prints no denial."""

import json
import os
import zipfile

import pytest


def work(box, text, *flags, **options):
    result = box.run("set -e; " + text, *flags, **options)
    assert result.returncode == 0, result.stderr
    assert "deedbox:" not in result.stderr
    assert box.log("--missed") == []
    return result.stdout


@pytest.mark.parametrize("linked", [False, True])
def test_git(box, linked):
    box.host("git init -q; git init -q --bare ../remote.git")
    box.profile(f'[files]\nwrite = ["{box.root}/remote.git"]\n')
    box.claude_rules(deny=["Bash(sudo *)"])
    box.host("git add -A; git commit -qm first; git worktree add -q ../linked")
    folder = box.root / "linked" if linked else box.project
    work(
        box,
        "git branch base; git checkout -qb topic; echo a > a; git add -A; git commit -qm a;"
        "echo b >> a; git stash -u; git checkout -q base; echo c > c; git add -A; git commit -qm c;"
        "git checkout -q topic; git rebase base; git stash pop; git commit -qam b; git gc -q;"
        f"git remote add origin {box.root}/remote.git; git push -u origin topic; git config user.name Other;"
        "git branch -m base renamed; git checkout -qb config; git push -qu origin config; git fetch -q",
        cwd=folder,
    )
    assert box.host("git config branch.topic.remote; git status --porcelain", cwd=folder) == "origin\n"
    assert box.host("git -C ../remote.git log --format=%s topic").split() == ["b", "a", "c", "first"]


def test_new_repositories_clones_worktrees_and_submodules(box):
    work(
        box,
        "git init -q; echo a > a; git add a; git commit -qm a; git clone -q . copy; git worktree add -q tree",
    )
    work(box, "git -c protocol.file.allow=always submodule add -q ./copy lib; git commit -qm lib")
    work(
        box,
        "cd lib; git commit -q --allow-empty -m in; git config user.name X; cd ..; git worktree remove tree",
    )
    work(
        box,
        "rm -rf copy; cd /tmp; git init -q r; cd r; git config core.editor vi; touch .git/hooks/pre-commit",
    )
    assert box.host("git -C lib log -1 --format=%s") == "in\n"


def test_a_venv_with_pip(box):
    with zipfile.ZipFile(box.project / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny/__init__.py", "print('imported')")
        wheel.writestr("tiny/.envrc", "")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    box.write(box.home / ".netrc", "machine x.test login a password b\n")
    text = "/usr/bin/python3 -m venv v; v/bin/pip install -q --no-index *.whl; v/bin/python -c 'import tiny'"
    assert work(box, text) == "imported\n"


def test_npm_install_and_test(box):
    box.write("../dep/package/package.json", json.dumps({"name": "dep", "version": "1.0.0"}))
    box.write("../dep/package/index.js", "console.log('required')")
    box.write("../dep/package/.claude/settings.local.json", "{}")
    box.host("tar czf dep.tgz -C ../dep package")
    box.write("package.json", json.dumps({"scripts": {"test": "node -e \"require('dep')\""}}))
    box.write(box.home / ".npmrc", "update-notifier=false\naudit=false\n")
    assert "required" in work(box, "npm install --offline ./dep.tgz; npm test")
    assert list((box.home / ".npm").iterdir()) == []


def test_make_with_gcc(box):
    box.write("main.c", '#include <stdio.h>\nint main(void) { puts("built"); }\n')
    box.write("Makefile", "all: main\n\t@./main\n")
    assert work(box, "make -s -j4") == "built\n"


def test_cargo(box):
    box.write(box.home / ".cargo/credentials.toml", '[registry]\ntoken = "x"\n')
    assert "Hello" in work(box, "cargo new -q app; cd app; cargo run -q --offline; cargo test -q --offline")


def test_python_multiprocessing(box):
    box.write(
        "pool.py",
        "import multiprocessing as m\nif __name__ == '__main__':\n"
        "    for method in m.get_all_start_methods():\n"
        "        with m.get_context(method).Pool(2) as pool: print(sum(pool.map(abs, [-1, -2])))\n"
        "    with m.Manager() as manager: print(manager.list([3])[0])\n",
    )
    assert work(box, "python3 pool.py").split() == ["3"] * 4


@pytest.mark.parametrize("profile", ["default", "strict"])
def test_symlinked_dotfiles(box, profile):
    box.host(
        "cd; mkdir -p dotfiles/aws cache .ssh; mv .gitconfig dotfiles/git; ln -s dotfiles/git .gitconfig;"
        "echo key > dotfiles/aws/credentials; ln -s dotfiles/aws .aws; ln -s /dev/null .bash_history;"
        "echo key > dotfiles/id; ln -s ../dotfiles/id .ssh/id_rsa; ln -s absent .netrc; ln -s cache .cache"
    )
    assert work(box, "git config user.name; echo > /dev/null", "-p", profile) == "Test\n"
    keys = "~/.aws/credentials ~/dotfiles/aws/credentials ~/.ssh/id_rsa ~/dotfiles/id"
    assert box.host(f"cat {keys}") == "key\n" * 4
    assert box.run(f"cat {keys}", "-p", profile).stdout == ""


def test_caches_persist_for_the_project_and_never_touch_the_hosts(box):
    box.write(box.home / ".cache/tool/entry", "host")
    work(box, "mkdir -p ~/.cache/tool ~/go/pkg/mod; echo run > ~/.cache/tool/entry; echo go > ~/go/pkg/mod/x")
    assert work(box, "cat ~/.cache/tool/entry ~/go/pkg/mod/x") == "run\ngo\n"
    assert (box.home / ".cache/tool/entry").read_text() == "host"
    assert list((box.home / "go/pkg").iterdir()) == []
    (other := box.root / "other").mkdir()
    assert box.run("cat ~/.cache/tool/entry", cwd=other).returncode == 1


def test_strict_hides_home_but_not_a_project_in_it(box):
    box.write(box.home / "notes.txt", "private")
    project = box.write(box.home / "code/app/file", "mine").parent
    assert (
        work(box, "cat file; touch new; ls ..; mkdir -p ~/.cache/x", "-p", "strict", cwd=project)
        == "mineapp\n"
    )
    result = box.run("cat ~/notes.txt", "-p", "strict", cwd=project)
    assert result.stdout == "" and "deedbox allow ~/notes.txt" in result.stderr
    assert box.host("cat ~/notes.txt") == "private"


def test_readonly_and_home_are_not_writable(box):
    assert box.run("touch /tmp/a && ! touch a", "-p", "readonly").returncode == 0
    assert box.run("ls && ! touch a", cwd=box.home).returncode == 0
    assert not (box.project / "a").exists() and not (box.home / "a").exists()


def test_debuggers_pipes_and_ssh_work(box):
    text = "strace -o /tmp/trace true; cat <(echo a) > /dev/stdout; script -qc tty /dev/null;"
    # ssh fails anywhere for a user who has no entry in /etc/passwd.
    text += (ssh := "ssh -G x.test > /dev/null 2>&1 && echo works || echo nameless")
    assert work(box, text).split() == ["a", "/dev/pts/0", box.host(ssh).strip()]


def test_git_init_in_a_repository_keeps_its_settings(box):
    box.host("git init -q")
    before = box.host("stat -c %a .git/config; cat .git/config")
    work(box, "git init -q")
    assert box.run("chmod o+w .git/config").returncode == 1
    assert box.run("chmod u+x .git/config", "-p", "readonly").returncode == 1
    assert box.host("stat -c %a .git/config; cat .git/config") == before


def test_the_hosts_devices_can_be_touched_only_by_those_who_cannot_change_them(box):
    assert (box.run("touch /dev/null").returncode == 0) == (os.stat("/dev/null").st_uid != os.getuid())
    assert box.run("chmod --reference=/dev/null /dev/null").returncode == 1


def test_a_headless_browser_has_a_place_for_its_profile(box):
    box.write(box.home / ".config/chromium/Cookies", "")
    crashes = "import os\ntry: os.mkdir(os.path.expanduser('~/.config/chromium/Crash Reports'))\nexcept: pass"
    box.write("browser.py", crashes)
    work(box, "mkdir -p ~/.config/chromium-headless/scoped_dir; python3 browser.py")
    assert not (box.home / ".config/chromium-headless/scoped_dir").exists()


def test_bundlers_lock_among_the_installed_gems_is_only_a_probe(box):
    """Bundler tries to make it before each install, and goes on without."""
    box.write("../gems/present", "")
    box.write(
        "bundle.py", "import sys\ntry: open('../gems/bundler.' + sys.argv[1], 'w')\nexcept OSError: pass"
    )
    assert box.run("python3 bundle.py lock").stderr == ""
    assert "denied write" in box.run("python3 bundle.py rb").stderr


@pytest.mark.parametrize("text", ["sed -i s/a/b/ ../other/file", "git push -q ../remote.git main"])
def test_the_grant_that_is_offered_helps_a_tool_that_writes_under_random_names(box, text):
    box.write("../other/file", "a")
    box.host("git init -q; git commit -q --allow-empty -m 1; git init -q --bare ../remote.git")
    refused = box.run(text)
    assert refused.returncode != 0
    box.host(refused.stderr.partition("To allow it: ")[2].splitlines()[0])
    assert box.run(text).returncode == 0


def test_a_worktree_inside_a_project_that_tracks_its_settings(box):
    box.claude_rules(deny=["Bash(git push *)"])
    box.write(".envrc", "use nix\n")
    box.host("git init -q; echo .worktrees >.gitignore; git add -A; git commit -qm first")
    work(box, "git worktree add -q .worktrees/a; git clone -q . .worktrees/b; rm -r .worktrees/b/.claude")
    assert box.host("git status --short; cat .envrc", cwd=box.project / ".worktrees/a") == "use nix\n"
    work(box, "git worktree add -q .worktrees/c")
    work(box, "git worktree remove .worktrees/c")
    assert not (box.project / ".worktrees/c").exists()
    for text in ("echo >>.worktrees/a/.envrc", "git -C .worktrees/a rm -qr .claude", "cp .envrc .worktrees"):
        assert "denied" in box.run(text).stderr
