"""A project's tool settings lose their logins, and nothing else."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deedboxd.policy import logins, secret_files
from deedboxd.policy.patterns import PathPattern
from deedboxd.policy.secret_files import GLOBS, may_hold_secrets

LOGINS = [
    (".npmrc", "//r.test/:_authToken={}\r\n"),
    (".npmrc", '; old: //r.test/:_authToken = "{}"\n'),
    (".npmrc", "//r.test/:username=me\n//r.test/:_password={}\n"),
    (".yarnrc", '"//r.test/:_authToken" "{}"\n'),
    (".yarnrc.yml", "npmScopes:\n  a:\n    npmAuthToken: {} # mine\n"),
    ("bunfig.toml", '[install]\nregistry = {{ url = "https://r.test", token = "{}" }}\n'),
    (".pypirc", "[pypi]\nusername = __token__\npassword: two {}\n"),
    ("pip.conf", "[global]\nindex-url = https://me:{}@r.test/simple\n"),
    (".netrc", "machine r.test login me password\n  {}\n"),
    (".git-credentials", "https://{}@r.test\n"),
    (".envrc", "use flake\nexport API_TOKEN={}\n"),
]
HARMLESS = [
    (".npmrc", "# token: see the wiki\n//r.test/:_authToken=${NPM_TOKEN?}\nalways-auth=true\n"),
    (".yarnrc.yml", 'npmAuthToken: "${NPM_TOKEN:-}"\nnpmAuthIdent: "${A}:${B}"\nnpmAlwaysAuth: true\n'),
    ("bunfig.toml", 'a = { token = "$NPM_TOKEN" }\n'),
    ("uv.toml", 'cache-keys = [{ file = "a" }]\nindex-url = "https://me:${PASSWORD}@r.test"\n'),
    (".envrc", 'export API_TOKEN="$(pass show work/api)"\nexport OTHER_TOKEN=${API_TOKEN:-}\n'),
]


def mask(name, text):
    return secret_files.mask(name, text.encode(), (), ()).content.decode()


@pytest.mark.parametrize(("name", "form"), LOGINS)
def test_only_the_secret_changes(name, form):
    chance = random.Random(form)
    for _ in range(20):
        secret = "".join(chance.choices("ABCDEFGHJKLMN23456789", k=chance.randrange(20, 60)))
        text = form.format(secret)
        shown = mask(name, text)
        assert secret_files.may_hold_secrets("/p/" + name)
        assert (secret[:8] in shown, secret[-8:] in shown, len(shown)) == (False, False, len(text))
        assert shown.startswith(text[: text.index(secret) - 4]) and shown.endswith(text.partition(secret)[2])
        assert mask(name, shown) == shown


@pytest.mark.parametrize(("name", "text"), HARMLESS)
def test_settings_with_no_secret_stay(name, text):
    assert mask(name, text) == text


def test_a_projects_login_goes_only_where_its_own_file_says():
    real = "//r.test/npm/:_authToken=Zq81hTw0pLm3Vx7c\n//other.test/:_authToken=${SECRET}\n"
    found = list(logins.in_masked_file(real, mask(".npmrc", real), ["other.test", "r.test:81"], ""))
    assert {(each.host, each.folder, each.header) for each in found} == {
        ("r.test", ("npm",), "Bearer Zq81hTw0pLm3Vx7c")
    }


@given(
    st.lists(st.sampled_from([".env", "env", ".local", ".bak", "a", "~", "#", " ", ".dev.vars", ".envs/.a/"]))
)
@settings(max_examples=1000)
def test_the_globs_cover_every_name_that_is_masked(pieces):
    path = "/p/" + "".join(pieces)
    assert not may_hold_secrets(path) or any(PathPattern("/p", "**/" + glob).covers(path) for glob in GLOBS)
