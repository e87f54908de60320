from pathlib import Path

import pytest

from deedboxd.policy.deeds import Deed, Grant
from deedboxd.policy.learning import learn
from deedboxd.policy.merge import merge
from scratch_user import settings

DEFAULT = settings((Path(__file__).parents[2] / "profiles/default.toml").read_text(), "built-in default")


def deed(key, value, kind="write", target="x", **fields):
    return Deed(time=0, kind=kind, target=target, grant=Grant(key, value), **{"decision": "denied"} | fields)


def learned(*deeds, text=""):
    lesson = learn(
        deeds, merge(DEFAULT + settings(text)), "/home/me/code/app", "/home/me", ["/home/me/state/box"]
    )
    return [setting.value for setting in lesson.additions]


def test_repeats_probes_and_what_is_granted_already_add_nothing():
    deeds = [
        *(deed("files.write", path) for path in ("~/out/a", "~/out", "~/out", "~/old/x")),
        deed("files.write", "~/probed", probe=True),
        deed("files.write", "~/fine", decision="allowed"),
        deed("network.host_ports", 5432, decision="audited"),
    ]
    assert learned(*deeds, text='files.write = ["~/old"]') == ["~/out", "5432"]


def test_a_lookup_gives_way_to_the_port_that_was_dialled():
    lookups = [deed("network.allow", name, "dns", name) for name in ("db.test", "web.test")]
    dialled = deed("network.allow", "db.test:5432", "connect", "db.test:5432")
    assert learned(*lookups, dialled) == ["db.test:5432", "web.test"]


@pytest.mark.parametrize(
    ("folder", "folded"), [("~/out", True), ("~", False), ("~/.config", False), ("/srv", False)]
)
def test_many_files_in_a_folder_become_the_folder_if_that_is_safe(folder, folded):
    paths = [f"{folder}/{name}" for name in "abc"]
    assert learned(*(deed("files.write", path) for path in paths)) == ([folder] if folded else paths)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("files.write", path) for path in ("~/.ssh/x", "~/.config", "~", "/", "..", "~/.bashrc", "/etc/x")),
        *(("files.write", path) for path in ("./.git/hooks/x", "./.deedbox.toml", "./.vscode/x", "~/*")),
        *(("files.write", path) for path in ("~/state/box/log", "~/.local/bin/git", "./migrations/1.sql")),
        ("files.write", "~/\udcff"),
        ("files.show", "~/.aws/config"),
        ("files.show", "~/deploy.pem"),
        ("network.sockets", "/run/docker.sock"),
        ("network.allow", "denied.test"),
        ("network.allow", "denied.test:22"),
        ("network.allow", "169.254.169.254"),
        ("network.allow_requests", "POST a.test/**"),
        ("env.pass", "MY_TOKEN"),
    ],
)
def test_a_secret_or_guarded_thing_is_never_proposed(key, value):
    text = 'files.read_only = ["./migrations"]\nnetwork.deny = ["denied.test"]'
    assert learned(deed(key, value), deed("files.write", "~/out"), text=text) == ["~/out"]


def test_under_strict_a_plain_file_can_be_shown_but_no_key():
    deeds = [deed("files.show", path, "read") for path in ("~/.editorconfig", "~/.ssh/config")]
    assert learned(*deeds, text='files.hide = ["~"]') == ["~/.editorconfig"]
