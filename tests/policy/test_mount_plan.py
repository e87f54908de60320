import pytest

from deedboxd.policy.context import Project
from deedboxd.policy.exemptions import Exemptions
from deedboxd.policy.file_entries import declare
from deedboxd.policy.files import FilePolicy
from deedboxd.policy.mount_plan import plan_mounts
from deedboxd.policy.profile import Entry, Files


def policy(**lists):
    typed = {key: tuple(Entry(value, "test") for value in values) for key, values in lists.items()}
    typed["write"] = (Entry(".", "built-in default"), *typed.get("write", ()))
    entries = declare(Files(**typed), Project("/p"), ["/h"], {})
    return FilePolicy(entries, (), Exemptions((), "/p", "/h"), Project("/p"), "/h")


def mounts(files, *paths, tracked=()):
    return [(m.kind, m.path) for m in plan_mounts(files, dict.fromkeys(paths, True), frozenset(tracked))]


@pytest.mark.parametrize(
    ("lists", "access", "path", "action"),
    [
        ({"read_only": ["./gen"], "write": ["./gen/out"]}, "write", "/p/gen/out/a", "allow"),
        ({"read_only": ["./gen"], "write": ["./gen"]}, "write", "/p/gen/a", "deny"),
        ({"hide": ["~/.ssh"], "write": ["~/.ssh/x"]}, "write", "/h/.ssh/x", "deny"),
        ({"hide": ["~/.ssh"], "show": ["~"]}, "read", "/h/.ssh/x", "deny"),
        ({"hide": ["~/.ssh"], "show": ["~/.ssh/x"]}, "write", "/h/.ssh/x", "deny"),
        ({"hide": [".env*"], "show": [".env.example"]}, "read", "/p/a/.env.example", "allow"),
        ({"hide": ["/**/*.pem"]}, "read", "/p/a.pem", "deny"),
        ({"write": ["./.deedbox.toml"]}, "write", "/p/.deedbox.toml", "deny"),
    ],
)
def test_the_longest_literal_prefix_wins_and_only_show_reveals(lists, access, path, action):
    assert policy(**lists).judge(access, path).action == action


def test_a_guarded_path_in_a_writable_folder_is_left_to_the_warden():
    files = policy(read_only=["a/b/c"])
    assert mounts(files, "/p", "/p/a/b/c") == [("write", "/p")]
    assert files.judge("write", "/p/a/b/c").action == "deny"


def test_a_mount_that_would_change_nothing_is_left_out():
    files = policy(hide=["~/a", "~/a/b"], read_only=["/usr"], write=["./src"])
    assert mounts(files, "/h/a", "/h/a/b", "/usr", "/p", "/p/src") == [("hide", "/h/a"), ("write", "/p")]


def test_a_tracked_file_is_not_masked_but_stays_read_only():
    files = policy(hide=[".env"])
    assert mounts(files, "/p", "/p/.env", tracked=["/p/.env"]) == [("write", "/p")]
    assert files.judge("write", "/p/.env").action == "deny"
