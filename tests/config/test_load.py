import os

import pytest

from deedboxd.config.layers import built_in_names
from deedboxd.errors import Refusal
from deedboxd.policy.profile import Entry
from scratch_user import load, trust, values

WIDE = '[network]\nallow = ["example.org"]\n'


def user_profile(box, text):
    return box.write(box.root / "deedbox/profile.toml", text)


def test_lists_add_up_and_each_entry_knows_its_file(box):
    user = user_profile(box, 'files.hide = ["~/notes"]')
    shared = box.write("conf/shared.toml", 'extends = ["more.toml"]\nfiles.hide = ["a"]')
    more = box.write("conf/more.toml", 'files.hide = ["b"]')
    own = box.write(".deedbox.toml", 'extends = ["default", "conf/shared.toml"]\nfiles.hide = ["c", "a"]')
    hide = load(box).files.hide
    assert hide[0] == Entry("~/.ssh", "built-in default")
    expected = [("~/notes", user), ("b", more), ("a", shared), ("c", own)]
    assert hide[-4:] == tuple(Entry(value, str(path)) for value, path in expected)


def test_absent_profiles_are_listed_so_that_runs_cannot_make_them(box):
    assert {str(box.project / ".deedbox.toml"), str(box.root / "deedbox/profile.toml")} < set(load(box).paths)


@pytest.mark.parametrize("name", built_in_names())
def test_every_built_in_loads(box, name):
    assert "~/.ssh" in values(load(box, name).files.hide)


def test_the_same_object_comes_back_until_a_file_changes(box):
    box.write(".deedbox.toml", 'extends = ["more.toml"]')
    for name in "abcdefghij":
        box.write("more.toml", f'files.hide = ["{name}"]')
        first = load(box)
        assert first.files.hide[-1].value == name
        assert load(box) is first


@pytest.mark.parametrize(
    "text",
    [
        'mode = "enforce"\n[files]\nhide = ["a"]\nread_only = ["b"]\nwatch = "all"\nwrite = ["."]',
        '[network]\ndeny = ["a.test"]\nask = ["b.test"]\ndeny_requests = ["POST a.test/x"]\nallow = []',
        '[commands]\ndeny = ["git push"]\nask = ["gh pr merge"]',
        '[limits]\ntimeout = "9m"\nmemory = "1G"',
        'extends = ["default", "strict", "readonly"]',
    ],
)
def test_a_profile_that_only_narrows_needs_no_trust(box, text):
    user_profile(box, 'limits.timeout = "10m"')
    before = load(box)
    box.write(".deedbox.toml", text)
    assert len(load(box).settings) > len(before.settings)


@pytest.mark.parametrize(
    "line",
    [
        'mode = "audit"',
        'files.write = ["../x"]',
        'files.show = ["~/.ssh"]',
        'files.devices = ["/dev/dri"]',
        'files.caches = ["~/x"]',
        'files.watch = "writes"',
        'network.allow = ["a.test"]',
        'network.hosts = { "a.test" = "127.0.0.1" }',
        "network.host_ports = [5432]",
        "network.publish = [3000]",
        'network.sockets = ["/run/x.sock"]',
        'network.proxy = "http://proxy.test:3128"',
        'network.registries = ["go"]',
        'network.allow_requests = ["GET a.test/x"]',
        'network.credentials = { "A" = ["a.test"] }',
        'env.pass = ["A"]',
        'env.set = { "A" = "1" }',
        'rules.log_only = ["Bash(rm *)"]',
        'limits.timeout = "11m"',
        'approvals.notify = "true"',
        'approvals.timeout = "1h"',
    ],
)
def test_anything_else_is_refused_and_listed_until_it_is_trusted(box, line):
    user_profile(box, 'limits.timeout = "10m"')
    box.write(".deedbox.toml", line)
    with pytest.raises(Refusal, match="deedbox trust") as refusal:
        load(box)
    assert line in str(refusal.value)
    trust(box)
    assert any(setting.source.endswith(".deedbox.toml") for setting in load(box).settings)


def test_a_built_in_that_widens_needs_trust(box):
    box.write(".deedbox.toml", 'extends = ["go"]')
    with pytest.raises(Refusal, match="registries"):
        load(box)


@pytest.mark.parametrize("hidden", ["~", "~/.cargo", "~/**/*.pem", "~/.c*"])
def test_strict_needs_trust_where_it_would_show_what_the_user_hides(box, hidden):
    user_profile(box, f'files.hide = ["{hidden}"]')
    box.write(".deedbox.toml", 'extends = ["strict"]')
    with pytest.raises(Refusal, match=r"files\.show"):
        load(box)


def test_trust_ends_when_the_profile_or_a_file_that_it_extends_changes(box):
    box.write(".deedbox.toml", 'extends = ["more.toml"]')
    box.write("more.toml", WIDE)
    for name in ("more.toml", ".deedbox.toml"):
        trust(box)
        assert values(load(box).network.allow) == ["example.org"]
        box.host(f"printf '\\n# changed' >> {name}")
        with pytest.raises(Refusal, match="not trusted"):
            load(box)


def test_each_accepted_version_stays_trusted_until_it_is_withdrawn(box):
    for host in ("a.test", "b.test"):
        box.profile(f'network.allow = ["{host}"]')
    box.write(".deedbox.toml", 'network.allow = ["a.test"]')
    assert values(load(box).network.allow) == ["a.test"]
    box.host("deedbox trust --only")
    box.write(".deedbox.toml", 'network.allow = ["b.test"]')
    with pytest.raises(Refusal, match="not trusted"):
        load(box)


def test_a_worktree_shares_trust_and_a_clone_does_not(box):
    box.write(".deedbox.toml", WIDE)
    box.host(
        "git init -q; git add -A; git commit -qm x; git worktree add -q ../tree; git clone -q . ../clone"
    )
    trust(box)
    assert values(load(box, cwd=box.root / "tree").network.allow) == ["example.org"]
    with pytest.raises(Refusal, match="not trusted"):
        load(box, cwd=box.root / "clone")
    box.write(box.root / "tree/.deedbox.toml", WIDE + "publish = [80]")
    trust(box, cwd=box.root / "tree")
    assert load(box).network.publish == ()


@pytest.mark.parametrize(("content", "said"), [("{", "damaged"), ('{"version": 2}', "newer")])
def test_unreadable_trust_records_trust_nothing(box, content, said):
    box.write(".deedbox.toml", WIDE)
    trust(box)
    load(box)
    box.write(box.root / "deedbox/trust.json", content)
    with pytest.raises(Refusal, match=said):
        load(box)


def test_a_chosen_profile_is_trusted_and_keeps_only_the_projects_narrowing(box):
    box.write(".deedbox.toml", 'files.hide = ["a"]\nlimits.timeout = 5\n' + WIDE)
    box.write("sub/mine.toml", 'network.allow = ["mine.test"]\nlimits.timeout = 50')
    profile = load(box, "mine.toml", cwd=box.project / "sub")
    assert values(profile.network.allow) == ["mine.test"]
    assert (profile.files.hide[-1].value, profile.limits.timeout) == ("a", 50)


def test_a_file_cannot_stand_in_for_a_built_in(box):
    box.write("strict", WIDE)
    assert load(box, "strict").network.allow == ()


@pytest.mark.parametrize(
    ("setup", "said"),
    [
        ("""echo 'extends = ["a"]' | tee a > .deedbox.toml""", "cycle"),
        ("""echo 'extends = ["strcit"]' > .deedbox.toml""", 'did you mean "strict"'),
        ("""echo 'extends = ["/dev/zero"]' > .deedbox.toml""", "not a regular file"),
        ("mkfifo .deedbox.toml", "not a regular file"),
        ("ln -s gone .deedbox.toml", "link to gone"),
        ("truncate -s 1G .deedbox.toml", "limit of 1 MiB"),
        (
            """for i in {0..30}; do echo "extends = ['$((i+1))']" > $i; done; mv 0 .deedbox.toml""",
            "16 levels",
        ),
    ],
)
def test_a_profile_that_cannot_be_read_is_refused_with_the_cause(box, setup, said):
    box.host(setup)
    with pytest.raises(Refusal, match=said):
        load(box)


def test_a_linked_profile_is_guarded_under_both_names(box):
    real = box.write("conf/real.toml", "")
    os.symlink(real, box.project / ".deedbox.toml")
    assert {str(real), str(box.project / ".deedbox.toml")} < set(load(box).paths)


@pytest.mark.parametrize("target", ["nowhere", ".deedbox.toml"])
def test_a_broken_link_in_place_of_no_profile_is_noticed(box, target):
    load(box)
    os.symlink(target, box.project / ".deedbox.toml")
    with pytest.raises(Refusal, match=r"\.deedbox\.toml"):
        load(box)
