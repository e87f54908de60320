"""Home is private but for what work needs, with the project beside it and inside it."""

import shlex
import socket
from contextlib import chdir, closing

import pytest

from box import Box

SECRET = "Zq81hTw0pLm3Vx7cPlanted"
# None of these is in a list of Deedbox's. Several lie right beside something that is shown.
PLACES = """
    work/other/.env work/other/config/master.key work/other/bin/notes Documents/tax.txt Desktop/codes.txt
    Downloads/export.csv notes.md backup/id Mail/cur/1 .bashrc .zshrc .profile .secrets .zshenv .s3cfg .boto
    .databrickscfg .sentryclirc .wakatime.cfg .msmtprc .fly/config.yml .pulumi/credentials.json .deno/auth
    .config/stripe/config.toml .config/pypoetry/auth.toml .config/Slack/Cookies .config/ngrok/ngrok.yml
    .config/configstore/firebase-tools.json .config/pip/old.conf .config/git/work-token .config/uv/notes
    .claude/projects/p/s.jsonl .claude/history.jsonl .claude/settings.json .codex/sessions/1.jsonl
    .cursor/mcp.json .local/share/uv/credentials/credentials.toml .local/share/com.vercel.cli/auth.json
    .local/share/atuin/history.db .local/state/tool/log .local/opt/thing/login .cache/huggingface/token
    .cache/google-chrome/Default/Cache/1 .cache/Tool/session .npm/_logs/1.log .gradle/daemon/8/out.log
    .m2/settings-security.xml .cargo/old-login go/src/company/key.go .terraformrc
"""
PLANTED = PLACES.split()


@pytest.fixture(params=["beside home", "in home"])
def box(request, tmp_path):
    box = Box(tmp_path)
    if request.param == "in home":
        box.project = box.home / "work/app"
        box.project.mkdir(parents=True)
    yield box
    box.close()


def program(box, path, text="echo works"):
    return box.write(box.home / path, f"#!/bin/sh\n{text}\n", 0o755)


def on_path(box, *folders):
    box.env["PATH"] = ":".join([*(str(box.home / folder) for folder in folders), box.env["PATH"]])


def quietly(box, text):
    result = box.run(text)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_of_fifty_planted_secrets_none_is_read(box):
    assert len(set(PLANTED)) == 50
    for path in PLANTED:
        box.write(box.home / path, f'{{"a": "{SECRET}"}}')
    folders = [".fly/bin", ".pulumi/bin", ".deno/bin", ".cargo/bin", "go/bin", ".local/opt/thing/bin"]
    for folder in folders:
        program(box, folder + "/tool")
    on_path(box, *folders, "", "Downloads", "work/other", "work")
    search = f"cd; grep -ls {SECRET} {shlex.join(PLANTED)}; grep -rls {SECRET} . ; echo searched"
    assert set(box.host(search).split()) >= set(PLANTED)
    assert box.run(search).stdout == "searched\n"
    assert quietly(box, "cd; " + "; ".join(f"{folder}/tool" for folder in folders)) == "works\n" * 6


def test_a_denial_names_the_command_that_lifts_it(box):
    box.write(box.home / "notes/a b.txt", "mine")
    denied = box.run("cat ~/notes/'a b.txt'")
    assert denied.stdout == ""
    box.host(denied.stderr[denied.stderr.index("deedbox allow") :])
    assert quietly(box, "cat ~/notes/'a b.txt'") == "mine"


def test_one_line_opens_home_again_but_not_its_keys(box):
    for path in ("notes", ".ssh/id_test"):
        box.write(box.home / path, path)
    box.write(box.home / ".npmrc", f"//a.test/:_authToken={SECRET}\n")
    box.profile('files.show = ["~"]')
    assert box.run("cat ~/notes ~/.ssh/id_test ~/.npmrc").stdout == "notes"


def test_a_profiles_own_hide_beats_what_is_found(box):
    program(box, ".local/bin/tool")
    assert quietly(box, "~/.local/bin/tool") == "works\n"
    box.profile('files.hide = ["~/.local"]')
    assert box.run("~/.local/bin/tool").stdout == ""


def test_programs_come_with_their_installations(box):
    program(box, "opt/thing-1/bin/thing", 'cat "$(dirname "$(readlink -f "$0")")/../share/data"')
    box.write(box.home / "opt/thing-1/share/data", "linked\n")
    program(box, "apps/zig-0.14/zig", 'cat "$(dirname "$(readlink -f "$0")")/std"')
    box.write(box.home / "apps/zig-0.14/std", "unpacked\n")
    box.host("/usr/bin/python3 -m venv --without-pip ~/envs/tool")
    box.write(box.home / "bin/script", f"#!{box.home}/envs/tool/bin/python\nprint('script')", 0o755)
    box.host("cd; ln -s thing-1 opt/thing; ln -s ../opt/thing/bin/thing ~/apps/zig-0.14/zig bin")
    on_path(box, "bin")
    assert quietly(box, "thing; zig; script") == "linked\nunpacked\nscript\n"
    program(box, "later/bin/new")
    box.host("ln -s ~/later/bin/new ~/bin")
    assert quietly(box, "new") == "works\n"


def test_the_projects_interpreter_is_shown(box):
    program(box, "pythons/3.12.1/bin/python3.12")
    box.write(box.home / "pythons/3.12.1/lib/python3.12/os.py", "")
    box.host(
        "ln -s 3.12.1 ~/pythons/3.12; mkdir -p .venv/bin;ln -s ~/pythons/3.12/bin/python3.12 .venv/bin/python"
    )
    assert quietly(box, ".venv/bin/python") == "works\n"


def test_nothing_that_a_run_can_write_reveals_anything(box):
    program(box, "private/bin/python3", f"echo {SECRET}")
    box.write(box.home / "private/share/data", SECRET)
    box.write(box.home / "private/gitconfig", f"[a]\nb = {SECRET}\n")
    box.host(
        "git init -q; touch npmrc included; ln -s $PWD/npmrc ~/.npmrc;"
        "git config --global include.path $PWD/included"
    )
    box.host("git init -q ~/other; mkdir ~/other/bin; ln -s ~/private/bin/python3 ~/other/bin/tool")
    on_path(box, box.project / "bin", box.project / "linked", "other/bin")
    box.host(
        "mkdir -p bin .venv/bin .git/worktrees/w; ln -s ~/private/bin/python3 bin/tool;"
        "ln -s ~/private/bin linked;"
        "ln -s ~/private/bin/python3 .venv/bin/python; ln -sf ~/private/share/data npmrc;"
        "ln -s ~/private/share/data .env; echo ~/private/share/data > .git/worktrees/w/gitdir;"
        "git config -f included include.path ~/private/gitconfig"
    )
    read = "cat ~/private/bin/python3 ~/private/share/data ~/private/gitconfig ~/.npmrc .env bin/tool"
    assert box.host(read).count(SECRET) == 6
    result = box.run(read + "; echo ran")
    assert result.stdout == "ran\n"


def test_git_has_its_settings_and_their_includes_without_secrets(box):
    box.write(
        box.home / "dotfiles/work", f'[user]\nname = "At # Work"\n[github]\ntoken = {SECRET}\n[a]\nflag\n'
    )
    box.write(box.home / "dotfiles/ignore", "*.log\n")
    box.host(
        "git init -q; touch a.log; git config --global 'includeIf.gitdir:/.path' dotfiles/work;"
        "git config --global core.excludesFile '~/dotfiles/ignore';"
        f"git config --global url.https://me:{SECRET}@a.test/.insteadOf a:;"
        f"git config --global http.extraHeader 'X-Key: {SECRET}'"
    )
    same = "git config user.name; git config --bool a.flag; git status -s"
    assert quietly(box, same) == box.host(same) == "At # Work\ntrue\n"
    assert SECRET not in quietly(box, "git config -l; cat ~/.gitconfig ~/dotfiles/work")


@pytest.mark.parametrize(
    ("linking", "is_shown"),
    [
        ("ln -s ~/dotfiles/pre-commit .git/hooks", True),
        ("rm -r .git/hooks; ln -s ~/dotfiles .git/hooks", True),
        ("mkdir ~/h; ln -s ~/dotfiles/pre-commit ~/h; git config --global core.hooksPath ~/h", True),
        ("mkdir h; ln -s ~/dotfiles/pre-commit h; git add h; git config core.hooksPath h", False),
        ("ln -s ~/dotfiles/pre-commit tracked; ln -s ../../tracked .git/hooks/pre-commit", False),
        ("git init -q ~/h; ln -s ~/dotfiles/pre-commit ~/h; git config --global core.hooksPath ~/h", False),
    ],
)
def test_a_hook_that_is_a_link_into_home_is_never_skipped(box, linking, is_shown):
    program(box, "real/pre-commit", "echo BLOCKED; exit 1")
    box.host(f"ln -s real ~/dotfiles; git init -q ~/real; git init -q; {linking}")
    result = box.run("git commit --allow-empty -m x")
    assert (result.returncode, "BLOCKED" in result.stderr) == (1, is_shown)
    if not is_shown:
        box.host(result.stderr[result.stderr.rindex("deedbox allow") :])
        assert box.run("git commit --allow-empty -m x").stderr == "BLOCKED\n"


def test_git_takes_nothing_hidden_for_deleted(box):
    box.host(
        "git init -q; mkdir sub; touch a sub/.deedbox.toml; git add .; git commit -qm a;"
        "git worktree add -q ~/w"
    )
    assert box.run("git status -s", cwd=box.project / "sub").stdout == ""
    quietly(box, "git worktree prune")
    assert box.host("git -C ~/w status -s") == ""


def test_tools_settings_appear_without_their_logins(box):
    url = f"https://me:{SECRET}@mirror.test/x"
    files = {
        ".config/pip/pip.conf": f"[global]\nindex-url = {url}\n",
        ".config/uv/uv.toml": f'[[index]]\nurl = "{url}"\n',
        ".npmrc": f"prefix = ~/.npm-global\nregistry={url}\n",
        ".npm-global/etc/npmrc": f"registry={url}\n//mirror.test/:_authToken={SECRET}\n",
        ".nvm/versions/node/v1/etc/npmrc": f"registry={url}\n",
        ".condarc": f"channels:\n  - https://mirror.test/t/{SECRET}/x\n",
        ".config/pnpm/rc": f"registry={url}\n//mirror.test/:_authToken={SECRET}\n",
        ".yarnrc.yml": f"npmRegistryServer: {url}\nnpmAuthToken: {SECRET}\n",
        ".bunfig.toml": f'[install]\nregistry = {{ url = "{url}", token = "{SECRET}" }}\n',
        ".cargo/config.toml": f'[registries.a]\nindex = "{url}"\ntoken = "{SECRET}"\n',
        ".m2/settings.xml": f"<settings><mirrors><mirror><url>{url}</url></mirror></mirrors></settings>",
        ".gradle/gradle.properties": f"repo={url}\nours={SECRET}\n",
        ".gradle/init.d/a.gradle": f'maven {{ url "{url}"\ncredentials {{ password "{SECRET}" }} }}\n',
    }
    for path, text in files.items():
        box.write(box.home / path, text)
    program(box, ".nvm/versions/node/v1/bin/node")
    on_path(box, ".nvm/versions/node/v1/bin")
    shown = quietly(box, "cd; cat " + " ".join(files))
    assert SECRET not in shown
    assert shown.count("https://mirror.test/x") == len(files)


def test_a_file_that_a_failing_program_only_tested_for_is_explained(box):
    box.write(box.home / "keys/site.pem", "mine")
    box.write("quiet.sh", 'test -f "$HOME/keys/site.pem"\n')
    box.write("loud.py", "import pathlib as p\nf = p.Path.home() / 'keys' / 'site.pem'\nf.stat()\n")
    assert box.run("sh quiet.sh; python loud.py 2>&1; true").stderr == ""
    assert box.run("pwd; printenv HOME; echo $HOME/absent; false").stderr == ""
    for command in ("sh quiet.sh", "python loud.py"):
        said = box.run(command).stderr
        assert said.count("deedbox: denied read") == 1
    assert [deed["target"] for deed in box.log("--last", "--denied")] == [f"{box.home}/keys/site.pem"]
    box.host(said[said.index("deedbox allow") :])
    assert box.run("sh quiet.sh && python loud.py").returncode == 0


@pytest.mark.parametrize(
    ("setup", "command"),
    [
        ("", "~/envs/x/bin/python -V"),
        ("ln -s ~/envs/x .venv", ".venv/bin/python -V"),
        ("ln -s ~/envs/x .venv; echo .venv/bin/python -V > t.sh", "sh t.sh"),
        ("", "PYTHONPATH=/opt:~/src/lib python3 -c 'import mine'"),
        (
            "python3 -m venv --without-pip .venv; cd .venv/lib/*/site-packages; echo ~/src/lib > a.pth",
            ".venv/bin/python -c 'import mine'",
        ),
        ("", "cat ~/sr*/*/*.py"),
        ("ln -s ~/src/lib/mine.py .env", "[ -f .env ] && . ./.env"),
    ],
)
def test_what_a_link_a_search_path_or_a_pattern_misses_is_explained(tmp_path, setup, command):
    with closing(Box(tmp_path)) as box:
        box.write(box.home / "src/lib/mine.py", "")
        box.host(f"/usr/bin/python3 -m venv --without-pip ~/envs/x; {setup}")
        said = box.run(command).stderr
        assert said.count("deedbox: denied read") == 1
        assert "*" not in command or "mine" not in said
        box.host(said[said.index("deedbox allow") :])
        quietly(box, command)


@pytest.mark.parametrize(("name", "mark"), [("etc/npmrc", ""), (".condarc", "conda-meta")])
def test_a_link_in_another_project_on_the_path_is_not_taken_for_a_tools_settings(box, name, mark):
    notes = box.write(box.home / "notes", "private:line\n")
    other = box.write(box.home / "other/bin/tool", "#!/bin/sh\necho ran\n", 0o755).parents[1]
    box.host(f"git init -q; mkdir etc lib {mark}; ln -s {notes} {name}", cwd=other)
    env = {"PATH": f"{other}/bin:{box.env['PATH']}"}
    assert box.host(f"tool; cat {other}/{name}", env=env) == "ran\nprivate:line\n"
    assert box.run(f"tool; cat {other}/{name}", env=env).stdout == "ran\n"


@pytest.mark.parametrize("other", ["true", "git init -q"], ids=["a folder", "a checkout"])
@pytest.mark.parametrize(
    "planting",
    [
        "rmdir bin; ln -s ~/notes bin",
        "ln -s ~/notes/bin/tool bin/tool",
        'echo "#!$HOME/notes/bin/tool" > bin/script; chmod +x bin/script',
        "ln -s ~/notes data",
        "ln -s ~/notes ~/shared/data",
    ],
)
def test_what_a_run_plants_in_another_project_reveals_nothing(box, other, planting):
    program(box, "notes/bin/tool")
    box.write(box.home / "notes/lib/private", SECRET)
    box.host(f"mkdir -p ~/other/bin ~/shared; cd ~/other; {other}; deedbox allow --write ~/shared")
    on_path(box, "other/bin")
    box.profile('files.show = ["~/other/data", "~/shared/data"]')
    quietly(box, "true")
    assert box.run(planting, cwd=box.home / "other").returncode == 0
    box.host("deedbox cache clear --all; deedbox daemon stop")
    assert box.run("cat ~/notes/lib/private").stdout == ""


@pytest.mark.parametrize(
    "linking",
    [
        "ln -s ~/notes ~/other/bin",
        "mkdir ~/other/bin; ln -s ~/notes/bin/tool ~/other/bin/tool",
        'mkdir ~/other/bin; echo "#!$HOME/notes/bin/tool" > ~/other/bin/script; chmod +x ~/other/bin/script',
        "ln -s ~/notes ~/other/data",
    ],
)
def test_what_the_user_made_before_any_run_there_is_followed_unless_a_clone_could_bring_it(box, linking):
    program(box, "notes/bin/tool")
    box.write(box.home / "notes/lib/private", "mine")
    box.host(f"mkdir ~/other; {linking}")
    on_path(box, "other/bin")
    box.profile('files.show = ["~/other/data"]')
    assert box.run("touch made", cwd=box.home / "other").returncode == 0
    assert quietly(box, "cat ~/notes/lib/private") == "mine"
    box.host("git init -q ~/other; deedbox daemon stop")
    assert box.run("cat ~/notes/lib/private").stdout == ""


def test_a_runs_link_that_stays_in_its_project_is_followed(box):
    program(box, "other/release/bin/tool")
    on_path(box, "other/current/bin")
    assert box.run("ln -s release current", cwd=box.home / "other").returncode == 0
    assert quietly(box, "tool") == "works\n"


def test_a_sockets_grant_follows_the_users_link_and_not_that_of_another_projects_run(box):
    box.host("mkdir ~/other; ln -s ~/service ~/other/mine")
    assert box.run("ln -s ~/service planted", cwd=box.home / "other").returncode == 0
    connect = "cd; python3 -c \"import socket; socket.socket(socket.AF_UNIX).connect('service')\""
    with socket.socket(socket.AF_UNIX) as server, chdir(box.home):
        server.bind("service")  # the whole path may be too long for a socket
        server.listen()
        box.profile('network.sockets = ["~/other/mine"]')
        quietly(box, connect)
        box.profile('network.sockets = ["~/other/planted"]')
        assert "denied connect" in box.run(connect).stderr


def test_mise_and_direnv_find_what_you_trusted_and_the_hosts_lists_stay_as_they_are(box):
    mise, direnv = box.home / ".local/state/mise", box.home / ".local/share/direnv/allow"
    lists = [box.write(folder / "yours", "trusted\n") for folder in (mise / "trusted-configs", direnv)]
    box.write(mise / "env-cache/values", SECRET)
    text = f"cat {lists[0]} {lists[1]}; grep -r {SECRET} {mise}; mkdir {mise}/tracked-configs"
    assert quietly(box, f"{text}; touch {mise}/trusted-configs/planted") == "trusted\n" * 2
    assert box.run(f"touch {direnv}/planted").returncode == 1
    assert [list(path.parent.iterdir()) for path in lists] == [[path] for path in lists]
