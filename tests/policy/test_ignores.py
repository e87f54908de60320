import subprocess

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from deedboxd.policy.ignores import Ignores

PATHS = ["a", "a/a", "a/b", "a/a/b", "a/a/a b", "b", "ab", "ab/b", "#"]
FOLDERS = {"a", "a/a", "ab"}
PIECES = st.sampled_from(["a", "b", "/", "*", "/**/", "/**", "?", "!", "[ab]", " ", "#", "\\#"])
FILES = st.lists(st.lists(PIECES, min_size=1, max_size=4).map("".join), max_size=4).map("\n".join)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(FILES, FILES)
def test_what_is_ignored_agrees_with_git(tmp_path, top, nested):
    def git(*args, **options):
        env = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path)}
        return subprocess.run(
            ["git", *args], cwd=tmp_path, env=env, capture_output=True, text=True, **options
        )

    if not (tmp_path / ".git").exists():
        git("init")
        for path in PATHS:
            (tmp_path / path).mkdir() if path in FOLDERS else (tmp_path / path).touch()
    (tmp_path / ".gitignore").write_text(top)
    (tmp_path / "a/.gitignore").write_text(nested)
    ignores = Ignores({"": top, "a/": nested})
    expected = git("check-ignore", "--stdin", input="\n".join(PATHS)).stdout.splitlines()
    assert [path for path in PATHS if ignores.covers(path, path in FOLDERS)] == expected
