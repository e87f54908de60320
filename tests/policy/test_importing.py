import json

import pytest

from deedboxd.errors import Refusal
from deedboxd.policy.importing import Import
from deedboxd.policy.merge import describe


def imported(document, base=None):
    found = Import(document, "s.json", "/home/me", base)
    return [describe(setting) for setting in found.settings], "\n".join(found.notes)


def test_paths_and_hosts_keep_their_meaning():
    lines, notes = imported(
        {
            "filesystem": {
                "allowWrite": [".", "/tmp", "~/out"],
                "denyWrite": [".env"],
                "denyRead": ["//srv/keys", "**/*.pem"],
                "allowRead": ["~/.ssh/known_hosts"],
            },
            "network": {
                "allowedDomains": ["*.a.test", "b.test:22", "localhost:3000"],
                "allowUnixSockets": ["/run/x.sock"],
            },
            "credentials": {"envVars": [{"name": "T", "mode": "mask", "injectHosts": ["b.test"]}]},
        }
    )
    assert lines == [
        'files.write = ["."]',
        'files.write = ["~/out"]',
        'files.read_only = ["./.env"]',
        'files.hide = ["/srv/keys"]',
        'files.hide = ["**/*.pem"]',
        'files.show = ["~/.ssh/known_hosts"]',
        'network.allow = ["*.a.test"]',
        'network.allow = ["b.test:22"]',
        "network.host_ports = [3000]",
        'network.sockets = ["/run/x.sock"]',
        'network.credentials = { "T" = ["b.test"] }',
    ]
    assert '"/tmp"' in notes
    assert "ports 80 and 443" in notes


def test_whatever_is_not_carried_over_is_listed():
    block = {"excludedCommands": ["docker"], "future": 1, "network": {"allowAllUnixSockets": True}}
    lines, notes = imported({"sandbox": block | {"filesystem": {"denyRead": ["*.{a,b}"]}}, "model": "x"})
    assert lines == []
    assert all(word in notes for word in ("docker", "future", "allowAllUnixSockets", "braces"))


def test_claudes_rules_that_widen_its_own_sandbox_are_listed():
    rules = {"allow": ["WebFetch(domain:a.test)", "Bash(ls)"], "additionalDirectories": ["../docs"]}
    lines, notes = imported({"sandbox": {}, "permissions": rules})
    assert (lines, "a.test" in notes, "../docs" in notes, "Bash" in notes) == ([], True, True, False)


def test_a_hidden_home_with_the_project_shown_works_as_it_did_there(box):
    box.project = box.project.rename(box.home / "project")
    box.write(box.home / "diary", "private")
    files = {"denyRead": ["~"], "allowRead": ["."], "allowWrite": ["."], "denyWrite": [".env"]}
    box.write(box.home / ".srt-settings.json", "\ufeff" + json.dumps({"filesystem": files}))
    assert box.host("cat ~/diary") == "private"
    assert box.cli("profile", "import", "--write").returncode == box.cli("trust").returncode == 0
    assert box.run("echo a > made; cat made ~/diary; echo b > .env").stdout == "a\n"
    assert not (box.project / ".env").exists()


def test_a_grant_that_was_overruled_there_is_not_carried_over():
    files = {"allowWrite": ["conf/local"], "denyWrite": ["conf"]}
    lines, notes = imported(
        {"filesystem": files, "network": {"allowedDomains": ["a.test"], "deniedDomains": ["*"]}}
    )
    assert lines == ['files.read_only = ["./conf"]']
    assert notes.count("overrules") == 2


def test_relative_paths_in_user_settings_start_beside_them():
    lines, _ = imported({"sandbox": {"filesystem": {"denyRead": ["./x"]}}}, base="~/.claude")
    assert lines == ['files.hide = ["~/.claude/x"]']


@pytest.mark.parametrize(
    "document",
    [
        [],
        {"permissions": {}},
        {"network": []},
        {"network": {"allowedDomains": "a.test"}},
        {"network": {"allowedDomains": ["a.test"], "deniedDomains": 5}},
    ],
)
def test_a_file_of_another_shape_is_refused(document):
    with pytest.raises(Refusal, match=r"s\.json"):
        imported(document)
