import fnmatch
import posixpath
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deedboxd.errors import Refusal
from deedboxd.policy.commands import Program, names_of, operands, parse_command
from deedboxd.policy.text_patterns import fits


def program(text, names=(), argv0=None):
    first, *args = shlex.split(text)
    path = posixpath.normpath(posixpath.join("/project" if "/" in first else "/usr/bin", first))
    names = frozenset({posixpath.basename(first), *names})
    return Program(names, tuple(args), argv0 or first, path, "/project")


# An entry, the commands that it covers, and those that it does not.
MEANINGS = [
    (
        "git push",
        "git push; git -C . push; git -c a=b --no-pager push x; git --git-dir .git push; git-push origin;"
        "/usr/bin/git --work-tree=. push; git -C push push",
        "git stash push; git log --grep push; git -C push status; git commit -m push; echo git push; git;"
        "git --no-pager stash push; git pushx; gitk push; git help push; sh -c 'git push'",
    ),
    (
        "git push --force",
        "git push -f; git push origin main -f; git push -uf o m; git push origin +main; git -P push --force",
        "git push; git push --force-with-lease; git push -o -f; git push -- -f; git fetch -f; git push -of",
    ),
    ("git push -f*", "git push --force; git push -f o", "git push o"),
    ("git push --force*", "git push o -f; git push --force-with-lease", "git push --follow-tags"),
    (
        "git push --force-with-lease",
        "git push --force-with-lease=main; git push --force-w",
        "git push --force",
    ),
    ("git push origin main", "git push -u origin main; git push origin dev HEAD:main", "git push origin dev"),
    ("git reset --hard", "git reset HEAD~ --hard; git reset --har", "git reset --soft; git reset"),
    ("git commit --no-verify", "git commit -anm x; git commit --no-veri", "git commit -m -n; git commit -mn"),
    ("git branch -D", "git branch -D x; git branch --delete --force x", "git branch -d x"),
    ("git -c", "git -c a=b status", "git commit -c HEAD"),
    ("git checkout -- .", "git checkout .; git checkout HEAD -- ./", "git checkout main"),
    ("git checkout -- *", "git checkout HEAD -- a", "git checkout main"),
    ("git * main $", "git checkout main; git log --oneline main", "git checkout main2; git merge main x"),
    ("git * --force", "git push -f; git clean --force", "git push"),
    (
        "rm -rf",
        "rm -fr x; rm -r -f x; rm x -Rf; rm --recursive --force x; rm --rec --f x; rm -vrf; busybox rm -fr",
        "rm -r x; rm -f x; rm -- -rf; rm -r -- -f; rmdir -rf; busybox ls -rf",
    ),
    ("rm -rf /", "rm -fr /; rm -rf x /; rm -rf ..; rm -rf /usr/..", "rm -rf /tmp/x; rm -rf x"),
    ("rm -rf /*", "rm -fr /etc; rm -rf x /etc", "rm -rf build; rm -rf ./build"),
    ("rm -rf ~", "rm -rf /home/me/", "rm -rf /home/me/x"),
    ("cat .env", "cat ./.env; cat -n a .env; cat /project/.env", "cat .env.example"),
    ("gh pr merge", "gh pr merge 1; gh -R a/b pr merge; gh pr -R a/b merge", "gh pr view merge; gh pr"),
    ("gh api -X DELETE", "gh api x --method=DELETE; gh api -XDELETE x", "gh api -X GET DELETE"),
    ("npm install", "npm i x; npm --prefix a add x; npm --odd value install", "npm -s run install; npm ci"),
    ("npm i -g", "npm --global install x", "npm install x"),
    ("npm publish", "node /lib/npm/bin/npm-cli.js publish; npm pub", "node x.js publish; npm run publish"),
    (
        "npm run build $",
        "npm run build; npm run-script build; npm --prefix . run build",
        "npm run build x; npm run build --watch; npm run",
    ),
    (
        "pip install",
        "pip3 install x; pip3.11 -q install x; python3 -m pip install x; python3.11 -Impip install x;"
        "python -W ignore -m pip install; python /venv/bin/pip install",
        "pip list; python -c pip install; python x.py -m pip install; pipx install x",
    ),
    ("python", "python3.11 x; python3", "python-config; ipython"),
    ("python2", "python2.7", "python3"),
    ("python3 -c", "python3.11 -Ic 1", "python3 x.py -c"),
    ("python manage.py flush", "python3 -u ./manage.py flush", "python manage.py test flush"),
    (
        "./deploy.sh",
        "./deploy.sh x; bash deploy.sh; sh -eo pipefail ./deploy.sh; /project/deploy.sh",
        "cat deploy.sh; bash -n deploy.sh; bash -c deploy.sh; bash x.sh deploy.sh",
    ),
    ("./install", "./install", "install a b"),
    ("scripts/*", "scripts/a; bash ./scripts/b", "ls scripts/a; other/a"),
    ("/usr/bin/curl", "curl x; /opt/curl", "wget x"),
    ("docker push", "docker image push x; docker -H h push x", "docker run push"),
    ("docker container rm", "docker rm x", "docker image rm x"),
    ("docker-compose down", "docker compose -f x.yml down; docker-compose down", "docker compose up down"),
    ("kubectl delete", "kubectl -n prod delete pod x", "kubectl -n delete get pod"),
    ("terraform apply -auto-approve", "terraform -chdir=x apply --auto-approve", "terraform apply"),
    ("cargo publish", "cargo +nightly publish", "cargo build"),
    ("make deploy", "make -j4 X=1 build deploy", "make -C deploy; make deploy-docs"),
    ("find -delete", "find . -name x -delete", "find . -depth -ls -type d"),
    ("tool deploy", "tool --env prod deploy; tool -v deploy; tool --a=b deploy", "tool --a=b run deploy"),
    ("tool --env prod", "tool go --env prod; tool --env=prod", "tool --env test"),
    ("tool -ab", "tool -b -a; tool -ba", "tool -a"),
    ("env", "env; env -0; env A=1", "env node x.js; env -S 'node --x' y.js"),
    ("mkfs*", "mkfs.ext4 x", "ls mkfs"),
    ("*git push*", "git -C . push", "echo git push; sh -c 'echo git push'"),
    ("'*DROP TABLE*'", "psql -c 'DROP TABLE x'", "psql -c 'SELECT 1'"),
    ("'re:^git (push|pull)'", "git pull; git -C . push", "git stash push; echo git push"),
    (
        "npx dbtool reset*",
        "dbtool reset; npm exec -- dbtool reset; npm x dbtool -- reset; pnpm dlx dbtool@2 reset --force;"
        "node node_modules/.bin/dbtool reset; npx -y -p other @scope/dbtool@latest reset",
        "npx dbtool seed; npx other reset; npm install dbtool reset",
    ),
    (
        "alembic downgrade",
        "uv run alembic downgrade; uv -q run --with x python -m alembic downgrade; uvx alembic==1 downgrade;"
        "poetry -C . run alembic downgrade; uv tool run alembic downgrade",
        "uv add alembic downgrade; uv run echo alembic downgrade; uv tool install alembic downgrade",
    ),
    ("bundle exec rails db:drop $", "rails db:drop; bin/rails db:drop", "bundle exec rails db:drop x"),
    ("python -m pytest", "pytest -q; uv run pytest", "python -m build"),
    ("npx", "npx x; npm exec x", "x; npm run x"),
    ("uv run *", "uv run x", "x; uv sync"),
    ("npx -y *", "npx -y x", "x; npx x"),
    ("uv run ! uv run pytest", "uv run x", "uv run pytest"),
    ("pytest ! uv run pytest", "pytest", "uv run pytest"),
    ("rm -rf / $", "rm -v -rf /; rm -rf --no-preserve-root /; rm -rf x /", "rm -rf /tmp; rm -r /"),
    ("git push $", "git push -q; git push --verbose", "git push origin; git push --dry-run"),
    ("git push -f", "git send-pack --force u m; git -c remote.o.push=+m push; git push --mirror", "git push"),
    ("git send-pack", "git send-pack u", "git push"),
    ("git push *--force*", "git push -f; git push o +m; git -C . push -uf", "git push o; git fetch -f"),
    (
        "git commit --no-verify",
        "git -c core.hooksPath= commit; git -c CORE.HOOKSPATH=/x commit;"
        "git --config-env core.hooksPath=V commit",
        "git -c core.hooksPath=x status; git -c a=b commit; git commit -c core.hooksPath=x",
    ),
    ("*--no-verify*", "git commit -n; git -c core.hooksPath=x push", "git push -n; git commit"),
    ("git ! git status ! git log", "git push; git stash", "git status; git -C . log; ls"),
]


@pytest.mark.parametrize(("entry", "covered", "spared"), MEANINGS, ids=[row[0] for row in MEANINGS])
def test_an_entry_covers_what_a_command_means(entry, covered, spared):
    pattern = parse_command(entry, "/home/me")
    assert [text for text in covered.split(";") if not pattern.matches(program(text))] == []
    assert [text for text in spared.split(";") if pattern.matches(program(text))] == []
    assert all(pattern.programs & names_of(program(text)) for text in covered.split(";") if pattern.programs)


def test_argv0_counts_only_where_the_program_goes_by_it():
    push, remove = parse_command("git push"), parse_command("rm -rf")
    assert push.matches(program("git push", argv0="ls"))
    assert push.matches(program("git origin", argv0="git-push"))
    assert push.matches(program("./link push", names=["git"]))
    assert not push.matches(program("git-push status", names=["git"], argv0="git"))
    assert not push.matches(program("echo push", argv0="git"))
    assert remove.matches(program("busybox -rf x", argv0="rm"))
    assert not remove.matches(program("ls -rf x", argv0="rm"))


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ("rm -rf a /b -- -c", ("/project/a", "/b", "/project/-c")),
        ("chmod -R 755 a", ("/project/a",)),
        ("chmod -x a", ("/project/a",)),
        ("chown --reference r a", ("/project/a",)),
        ("mv -t /d a", ("/project/a", "/d/a")),
        ("install -m 644 a /b", ("/b/a",)),
        ("cp -rT a /b", ("/b",)),
        ("cp -r a/. /b", ("/b/.",)),
        ("ln -s /a/b", ("/project/./b",)),
        ("truncate -s 0 a", ("/project/a",)),
        ("busybox rm a", ("/project/a",)),
        ("git rm a", None),
        ("bash rm a", None),
    ],
)
def test_a_file_utility_gives_the_paths_that_it_changes(text, paths):
    assert getattr(operands(program(text)), "changed", None) == paths


@pytest.mark.parametrize("entry", ["", " ", "git 'push", "curl x | sh", "re:(", "! git", "$", "bin/"])
def test_an_entry_that_cannot_be_read_is_refused(entry):
    with pytest.raises(Refusal, match="cannot read the command"):
        parse_command(entry)


WORDS = st.lists(st.text("-=ab.*/+:mc", max_size=6), max_size=6)
NAMES = st.sampled_from(
    ["git", "rm", "python3", "bash", "npm", "tool", "find", "busybox", "chmod", "curl", "npx"]
)


@given(NAMES, WORDS)
def test_an_entry_covers_its_own_text(name, words):
    text = shlex.join([name, *words])
    assert parse_command(text).matches(program(text))
    assert parse_command(text + " $").matches(program(text))


@given(st.text("ab*", max_size=8), st.text("ab", max_size=8))
def test_wildcards_agree_with_fnmatch(pattern, text):
    assert fits(pattern, text) == fnmatch.fnmatchcase(text, pattern)


def test_a_regex_that_would_backtrack_for_ever_gets_an_answer():
    pattern = parse_command(r"'re:^git (.*\s+)*--force'")
    assert not pattern.matches(program("git " + "a\udcff " * 200))
    assert pattern.matches(program("git a\udcff --force"))
