"""Targets: .env files, tools' settings, and the logins in them."""

import os

from deedboxd.policy import dotenv, git_masking, indexes, logins, secret_files, tool_settings
from deedboxd.policy.path_words import paths_in, relative_paths_in
from fuzz.target import KIB, MIB, halves, os_text, target

KEY = "-----BEGIN PRIVATE KEY-----\nabc=\n-----END PRIVATE KEY-----"
DOTENV = f"export A=1 # b\n# OLD_TOKEN=abc123xyz\nB_SECRET='x y'\nU=postgres://a:b@c.test/d\nK=\"{KEY}\"\n"
DOTENV += "R=https://c.test/Zq81hTw0pLm3Vx7cr5Nd?a=7d3e91c4b85fa2069e1c\n"
LINES = (
    '[a]\nregistry=https://a:b@c.test/\n//c.test/:_authToken=x\nnpmScopes:\n  a:\n    npmAuthIdent: "a:b"\n'
)
TOML = '[install]\nregistry = { url = "https://c.test", token = "x" }\n[registries.a]\ntoken = "x"\n'
XML = "<s><server><id>a</id><password>b</password></server><mirror><id>a</id><url>//c.test</url></mirror></s>"


@target(MIB, DOTENV, DOTENV.encode("utf-16"))
def dotenv_files(data):
    for masked in (dotenv.mask(data, ["A*"], ["U"]), dotenv.mask(data, every_value=True)):
        assert len(masked.content) == len(data) or data[:2] in (b"\xff\xfe", b"\xfe\xff")
    dotenv.has_stand_in(data)
    copy, real = halves(data)
    dotenv.unmasked(copy, dotenv.mask(real).content, real)


@target(MIB, LINES, TOML, "machine c.test login a password b", f'key="{KEY}"')
def project_settings(data):
    for name in (".npmrc", ".netrc"):
        shown = secret_files.mask(name, data, (), ()).content
        assert len(shown) == len(data)
        for login in logins.in_masked_file(os.fsdecode(data), os.fsdecode(shown), ["c.test:81"], "//c.test"):
            assert login.header.isprintable()


@target(128 * KIB, "-C a show HEAD:.env", "grep -A 3 x HEAD -- y", "no '~/a b' in $HOME/c.")
def named_paths(data):
    text = os_text(data)
    assert all(path.startswith("/") for path in (*paths_in(text, "/a", "/b"), *relative_paths_in(text, "/a")))
    git_masking.version_name("/tmp/" + text[:4096])
    for read in (git_masking.way_to_mask, git_masking.named_versions, git_masking.searched_places):
        read(["git", *text.split(" ")])


@target(MIB, LINES, TOML, XML, "a.b=c\\\n d\ncredentials { password 'x' }\n")
def clean_settings(data):
    text = os.fsdecode(data)
    for name in ("conda", "toml", "maven", "properties", "script"):
        os.fsencode(getattr(tool_settings, "clean_" + name)(text))
    tool_settings.clean_git(text, [tuple(map(os_text, halves(data)))])


@target(MIB, LINES, TOML, XML, "machine c.test login a password b")
def registry_logins(data):
    text = os.fsdecode(data)
    parsers = (logins.in_url, logins.npmrc, logins.yarnrc, logins.bunfig, logins.maven, logins.netrc)
    found = [pair for parse in parsers for pair in parse(text)]
    found += (*logins.uv_store(text), *logins.poetry(text, text))
    list(logins.in_git_config([tuple(map(os_text, halves(data)))]))
    list(logins.cargo(text, text))
    list(indexes.bunfig(text))
    login = logins.login_for("https://c.test/", found)
    if login:
        assert login.header.isprintable()
        logins.login_for_request([login], "GET", text)
