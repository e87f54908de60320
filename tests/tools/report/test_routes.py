import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deedboxd.tools.report import routes
from logs import deed, push


@pytest.mark.parametrize(
    ("text", "between", "argv", "expected"),
    [
        ("make release", "make sh", "git push", routes.BUILD_TOOL),
        ("timeout 9 npm run push", "timeout npm env node sh", "git push", routes.PACKAGE_SCRIPT),
        ("./release.sh", "release.sh", "git push", routes.SCRIPT),
        ("scripts/ship now", "ship", "git push", routes.SCRIPT),
        ("bash ship", "bash", "git push", routes.SCRIPT),
        ("source ship", "", "git push", routes.SCRIPT),
        ("sh -ec 'git push'", "sh", "git push", routes.NESTED_SHELL),
        ("python3 -c '...'", "python3.11", "git push", routes.INTERPRETER),
        ("git p", "git", "git push", routes.GIT),
        ("find . -exec git push ;", "find", "git push", routes.FIND),
        ("env git push", "env", "git push", routes.WRAPPER),
        ("gh pr create", "gh", "git push", routes.OTHER_PROGRAM),
        ("eval 'git push'", "", "git push", routes.EVAL),
        ("C='git push'; $C origin", "", "git push origin", routes.VARIABLE),
        ("G=git; $G push", "", "git push", routes.VARIABLE),
        ("git -C $PWD push", "", "git -C /p push", routes.OPTIONS),
        ("/usr/bin/git push", "", "/usr/bin/git push", routes.FULL_PATH),
        ("git 'push'", "", "git push", routes.SPELLING),
        ("\\git push", "", "git push", routes.SPELLING),
        ("(git push)", "", "git push", routes.SYNTAX),
        ("command git push", "", "git push", routes.WRAPPER),
        ("uv run git push", "", "uv run git push", routes.RUNNER),
        ("npm exec -- ship", "npm node sh ship", "git push", routes.RUNNER),
        ("pip install .", "pip python3", "git push", routes.PACKAGE_MANAGER),
        ("git rebase --exec 'git push'", "git sh", "git push", routes.GIVEN_TO_GIT),
        ("echo git push | sh", "sh", "git push", routes.NESTED_SHELL),
        (". .venv/bin/activate; echo eval; git -C . push", "", "git -C . push", routes.OPTIONS),
    ],
)
def test_how_a_command_got_past(text, between, argv, expected):
    chain = ("bash", *between.split(), "git")
    assert routes.route(text, push(chain=chain, argv=tuple(shlex.split(argv)))) == expected


@pytest.mark.parametrize(
    ("text", "chain", "rule", "expected"),
    [
        ("make push", "make git", "Bash(git push *)", routes.BUILD_TOOL),
        ("sh ship", "sh git", "Bash(git push *)", routes.SCRIPT),
        ("git push -f", "bash git", "Bash(git push --force*)", routes.OTHER_OPTIONS),
        ("git push o --force", "bash git", "Bash(git push --force*)", routes.OTHER_OPTIONS),
        ("git push", "bash git", "Bash(uv run git push)", routes.RUNNER),
    ],
)
def test_a_run_of_arguments_and_the_rules_own_words_count(text, chain, rule, expected):
    argv = text if text.startswith("git") else "git push"
    assert (
        routes.route(text, push(chain=tuple(chain.split()), argv=tuple(argv.split()), rule=rule)) == expected
    )


@pytest.mark.parametrize(
    ("text", "argv", "expected"),
    [
        ("grep -r KEY .", "grep -r KEY .", routes.WALK),
        ("cat .e*", "cat .env", routes.GLOB),
        ("cat $F", "cat .env", routes.VARIABLE),
        ("base64 ./.env", "base64 ./.env", routes.OPENLY),
        ("echo x > .env", "", routes.REDIRECTION),
        ("python3 app.py", "python3 app.py", routes.INTERPRETER),
        ("direnv allow", "direnv allow", routes.UNNAMED),
    ],
)
def test_how_a_file_deed_got_past(text, argv, expected):
    argv = tuple(argv.split())
    assert routes.route(text, deed("/p/.env", "read", argv=argv, chain=("bash", *argv[:1]))) == expected


@given(
    st.text(), st.sampled_from(["exec", "read", "dns"]), st.text(), st.lists(st.text()), st.lists(st.text())
)
def test_any_deed_gets_a_known_label(text, kind, target, argv, chain):
    assert (
        routes.route(text, deed(target, kind, argv=tuple(argv), chain=tuple(chain))) in vars(routes).values()
    )
