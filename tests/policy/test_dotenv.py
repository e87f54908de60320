"""Masking a .env file, as people really write them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deedboxd.policy.dotenv import credential_stand_in, is_dotenv, mask, values

SECRET = "Zq81hTw0pLm3Vx7c"
TOKEN = "ghp_" + "Zz09" * 9
KEY = f"-----BEGIN PRIVATE KEY-----\n{SECRET}\n{SECRET}==\n-----END PRIVATE KEY-----"


@pytest.mark.parametrize(
    "line",
    [
        f"API_TOKEN={SECRET}",
        f"export API_TOKEN = '{SECRET}' # ours",
        f'  DB_PASSWORD="a \\" {SECRET}"',
        f'DB_PASSWORD="a"{SECRET}',
        f'DB_PASSWORD="{SECRET}',
        f"DB_PASSWORD=#{SECRET}",
        f"DB_PASSWORD=a#{SECRET}",
        f"DB_PASSWORD=é{SECRET}",
        f"api.secret: {SECRET}",
        f"# API_TOKEN={SECRET}",
        f"# the old one was {TOKEN}",
        f"A=1 # or {TOKEN}",
        f"PLAIN={TOKEN}",
        f"URL=postgres://me:{SECRET}@db.test/app",
        f'NOTE="unclosed\nAPI_TOKEN={SECRET}\nB="',
        f'SIGNER="{KEY}"',
        f"SIGNER={KEY}",
        "SIGNER=" + KEY.replace("\n", "\\n"),
        "# " + KEY.replace("\n", "\n# "),
    ],
)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_secret_is_masked_and_the_rest_stays(line, encoding, newline):
    content = f"{line}\nPORT=3000\n".replace("\n", newline).encode(encoding)
    masked = mask(content)
    shown = masked.content.decode(encoding) + "".join(masked.names)
    assert SECRET not in shown
    assert TOKEN not in shown
    assert values(masked.content)["PORT"] == "3000"
    assert len(masked.content) == len(content)


def test_a_url_keeps_all_but_its_password():
    masked = mask(b"URL=postgres://postgres:postgres@db.test/app\n")
    assert masked == (b"URL=postgres://postgres:masked-b@db.test/app\n", ("URL",))


def test_plain_values_and_references_are_no_secrets():
    content = (
        b"PORT=3000\nAPI_TOKEN=\nDB_PASSWORD=${OTHER}\nURL=postgres://me:${PW}@db.test/\nSECRET= # none\n"
    )
    assert mask(content) == (content, ())
    assert values(mask(content, every_value=True).content)["PORT"] == "xxxx"


def test_a_passed_name_is_real_and_a_credential_has_the_gateways_stand_in():
    masked = mask(f"A_TOKEN={TOKEN}\nB_TOKEN={TOKEN}\n".encode(), passed=["A_*"], credentials=["B_TOKEN"])
    assert values(masked.content) == {"A_TOKEN": TOKEN, "B_TOKEN": credential_stand_in("B_TOKEN", TOKEN)}
    assert masked.names == ("B_TOKEN",)


def test_which_names_are_dotenv_files():
    real = [".env", ".env.local", ".env.production.local", "a/b/prod.env", ".dev.vars", ".env.bak"]
    other = [".env.example", ".env.local.sample", "example.env", ".envrc", ".env.d.ts", "node_modules/a/.env"]
    assert [name for name in real + other if is_dotenv("/p/" + name)] == real


PIECES = ["A_TOKEN", "B", "=", ": ", "#", " ", "\n", "\r", '"', "'", "`", "\\", TOKEN, KEY, "://a:b@", "é"]


@given(st.lists(st.sampled_from(PIECES)), st.booleans())
def test_the_length_never_changes(pieces, every_value):
    content = "".join(pieces).encode()
    assert len(mask(content, every_value=every_value).content) == len(content)
