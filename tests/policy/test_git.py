import pytest

from deedboxd.policy.git import is_control_file, risky_change


@pytest.mark.parametrize(
    ("key", "value", "harmless"),
    [
        ("branch.a.b.remote", "origin", True),
        ("remote.origin.url", "git@example.org:a/b.git", True),
        ("remote.origin.url", "https://example.org/a::b", True),
        ("remote.origin.url", "../other", True),
        ("alias.lg", "log --oneline --graph", True),
        ("remote.origin.url", "ext::sh -c x", False),
        ("remote.origin.url", "helper://x", False),
        ("remote.origin.url", "ssh://-oProxyCommand=x/y", False),
        ("branch.a.remote", "ext::x", False),
        ("remote.origin.uploadpack", "x", False),
        ("alias.x", "!sh", False),
        ("alias.x", "rebase -x sh", False),
        ("submodule.a.update", "!sh", False),
        ("core.worktree", "../..", False),
        ("core.fsmonitor", "x", False),
        ("filter.a.clean", "x", False),
        ("includeif.gitdir:/.path", "x", False),
        ("gc.auto", "0", True),
        ("blame.ignorerevsfile", ".git-blame-ignore-revs", True),
        ("blame.ignorerevsfile", "~/.ssh/id_rsa", False),
        ("color.diff.meta", "blue", True),
        ("gc.recentobjectshook", "x", False),
        ("gc.repackfilterto", "/elsewhere", False),
        ("gc.a.auto", "0", False),
        ("pack.afuturekey", "x", False),
        ("remote.origin.pushurl", "https://example.org/a", False),
        ("remote.origin.mirror", "true", False),
        ("remote.origin.push", "+refs/*:refs/*", False),
        ("a.future.setting", "x", False),
    ],
)
def test_only_settings_that_are_known_to_be_harmless_may_be_added(key, value, harmless):
    assert risky_change([], [(key, value)], "/p/.git") == (None if harmless else key)


def test_a_risky_setting_may_stay_but_not_go_or_change_places():
    old = [("core.hookspath", "a"), ("core.hookspath", "b")]
    assert risky_change(old, [*old, ("user.name", "x")], "/p/.git") is None
    assert (
        risky_change(old, old[:1], "/p/.git") == risky_change(old, old[::-1], "/p/.git") == "core.hookspath"
    )


def test_a_submodules_worktree_stays_in_its_superproject():
    assert risky_change([], [("core.worktree", "../../../lib")], "/p/.git/modules/lib") is None
    assert risky_change([], [("core.worktree", "../../../../lib")], "/p/.git/modules/lib")


@pytest.mark.parametrize(
    ("path", "control"),
    [
        ("/p/.git/hooks/pre-push", True),
        ("/p/remote.git/config", True),
        ("/p/.git/modules/a/b/hooks/x", True),
        ("/p/.git/commondir", True),
        ("/p/.git/hooks/pre-push.sample", False),
        ("/p/.git/refs/heads/config", False),
        ("/p/.git/modules/a/refs/heads/hooks/x", False),
        ("/p/src/hooks/use.js", False),
    ],
)
def test_control_files_are_told_from_branches_and_source(path, control):
    assert is_control_file(path) == control
