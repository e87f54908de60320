"""Masking a .env file, as people really write them."""

import base64
import json
import random
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deedboxd.policy.dotenv import credential_stand_in, is_dotenv, mask, unmasked, values

SECRET = "Zq81hTw0pLm3Vx7c"
TOKEN = "ghp_" + "Zz09" * 9
RANDOM = SECRET + "r5NdYb2KeJ8sWfAu"
HEX = "7d3e91c4b85fa2069e1cb47d58f3a620"
UUID = "3f2b8c1d-9a4e-47b6-a5c3-d18e7f0b2c64"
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
        *(f"{name}={SECRET}" for name in ("DBPASS", "DB_PASS_PROD", "PASS_DB", "PRIVKEY", "TOTP_SEED")),
        f"NONCE_SALT='a <b> {SECRET}|'",
        f'MNEMONIC="ice oak {SECRET}"',
        f"DATABASE_URL=me:{SECRET}@tcp(db.test:3306)/app",
        f"ORACLE=jdbc:oracle:thin:me/{SECRET}@db.test:1521/app",
        f"VENDOR={RANDOM}",
        f"# VENDOR_OLD='vk_{RANDOM}'",
        f"export VENDOR=a+b/{RANDOM}==",
        f"BOT=1234567890:{RANDOM}",
        f"HEADERS=x-team={RANDOM},x-set=a",
        f"RPC_URL=https://node.test/v2/{RANDOM}",
        f"MAILER=mail://AB.{RANDOM}@default",
        f"URL=postgres://me:{SECRET}@db.test/app",
        f"URL=smtp://me@mail.test:{SECRET}@mail.test:587",
        f"URL=postgres://me:a/{SECRET}+b==@db.test/app",
        f"URL=https://files.test/a?sv=2022&sig={SECRET}%3D",
        f'CONN="Server=h;Uid=u;Pwd={SECRET};"',
        f"CONN=\"Server=h;Password='{SECRET}';\"",
        f'CONN="Server=h;Password=abcd${SECRET};"',
        f"BUS=Endpoint=sb://bus.test/;SharedAccessKeyName=root;SharedAccessKey={SECRET}",
        f'CONFIG=\'{{"user":"a","password":"{SECRET}"}}\'',
        f'CONFIG="{{\\"client_secret\\": \\"{SECRET}\\"}}"',
        f'CONFIG=\'{{\n  "auth": "{SECRET}",\n  "user": "a"\n}}\'',
        f'"api_token": "{SECRET}",',
        f'CONFIG=\'{{\n  "api_keys": ["{SECRET}"],\n  "user": "a"\n}}\'',
        f'CONFIG={{"access_token":"{SECRET}"}}',
        f"export DB_PASSWORD=Xk3;Q9={SECRET}",
        f": ${{API_TOKEN:={SECRET}}}",
        f"DB_PASSWORD=abc\\\n{SECRET}",
        f"export A=1 API_TOKEN={SECRET} B=2",
        f"export A=1; export API_TOKEN='{SECRET}'; echo",
        f"export DB_PASSWORD=abc;{SECRET}",
        f"export DB_PASSWORD=abc {SECRET}",
        f"export DB_PASSWORD=`{SECRET}`",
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


@pytest.mark.parametrize(
    "value",
    [
        "https://hooks.test/services/T1/B2/{}",
        "https://maps.test/api?zoom=3&code={}&size=2",
        "Server=h;Database=app;Password={};Pooling=true",
        "postgres://me:{0}@db.test/{0}?sslmode=require",
    ],
)
def test_a_value_with_fields_loses_only_the_random_ones(value):
    masked = mask(f"A={value.format(RANDOM)}".encode())
    assert masked == (f"A={value.format('masked-by-deedbox-'.ljust(32, 'x'))}".encode(), ("A",))
    assert mask(f"A={value.format(RANDOM)}".encode(), passed=["A"]).names == ()


def test_nearly_every_generated_key_is_masked_under_a_plain_name():
    chance = random.Random(1)
    alphabets = (
        "0123456789abcdef",
        string.ascii_letters + string.digits,
        string.ascii_lowercase + string.digits,
    )
    keys = [
        "".join(chance.choices(each, k=size))
        for each in alphabets
        for size in (24, 32, 64)
        for _ in range(100)
    ]
    keys += (base64.b64encode(chance.randbytes(32)).decode() for _ in range(100))
    assert sum(not mask(f"VENDOR={key}".encode()).names for key in keys) <= len(keys) // 100


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"{name}={RANDOM}"
            for name in ("CLIENT_ID", "PRICE_ID_PRO", "NEXT_PUBLIC_MAP", "VITE_MAP", "clientId")
        ),
        *(f"{name}={HEX}" for name in ("ACCOUNT_SID", "TOOL_MD5_ARM", "BUCKET", "APP_VERSION", "CACHE_KEY")),
        *(f"A={value}" for value in (UUID, f"{UUID},{UUID}", HEX + HEX[:8], f"0x{HEX}{HEX[:8]}")),
        *(f"A={value}" for value in (f"price_{RANDOM}", f"pk_test_{RANDOM}", f"r.test/a@sha256:{HEX}{HEX}")),
        f"A=https://{HEX}.store.test/files",
        f"A=/nix/store/{RANDOM.lower()}-tool-1.2/bin",
        f"A=postgres://me:{RANDOM}@localhost/app",
        f'A={{"appId":"{HEX}"}}',
        f'A="-----BEGIN CERTIFICATE-----\n{RANDOM}\n{RANDOM}==\n-----END CERTIFICATE-----"',
        "A=meta-llama/Llama-3.1-8B-Instruct-q4f16_1",
        "A=models.StableDiffusionXLImg2ImgPipeline",
        "A=123456789012345678901234",
        "A=" + "x" * 32,
        "A=me:dev@tcp(localhost:3306)/app",
        *("SALT_ROUNDS=10", "SALT_MASTER=salt.example.org", "BYPASS=all", "FIRST_PASS_MODEL=large-2"),
    ],
)
def test_identifiers_checksums_and_names_are_real(line):
    assert mask(line.encode()) == (line.encode(), ())


def test_plain_values_and_references_are_no_secrets():
    content = (
        b"PORT=3000\nAPI_TOKEN=\nDB_PASSWORD=${OTHER}\nURL=postgres://me:${PW}@db.test/\nSECRET= # none\n"
    )
    assert mask(content) == (content, ())
    assert values(mask(content, every_value=True).content)["PORT"] == "xxxx"


@pytest.mark.parametrize(
    "line",
    [
        *("TOKEN_ALGORITHM=HS256", "JWT_SECRET_EXPIRES_IN=7d", "PASSWORD_HASHER=argon2id"),
        *("export A_TOKEN=`cat token`", "export A_TOKEN=$(get-token)", 'AUTH_TOKEN="Bearer ${API_TOKEN}"'),
        *(
            "URL=http://mirror.test:8080/@scope/a",
            "URL=git+ssh://git@code.test:me/app.git@v1",
            "PWD=/home/me",
        ),
        *("ARGS=--private-key=~/.ssh/id_rsa", 'MODEL={"pad_token": "[PAD]", "id-token": "write"}'),
        *(
            "URL=git+ssh://git@code.test:app.git@main",
            "URL=git+ssh://code.test:me/app@main",
            "A=ls; PWD=/tmp",
        ),
        'CONFIG={"use_token":"true","token":"${A}"}',
    ],
)
def test_what_only_looks_like_a_secret_is_real(line):
    assert mask(line.encode()) == (line.encode(), ())


def test_the_rest_of_a_shells_line_stays():
    masked = mask(f"export A_TOKEN={SECRET} PORT=1; export B_TOKEN='{SECRET}'; export C=2".encode())
    shown = b"export A_TOKEN=masked-by-deedbo PORT=1; export B_TOKEN='masked-by-deedbo'; export C=2"
    assert masked == (shown, ("A_TOKEN", "B_TOKEN"))


def test_json_over_several_lines_stays_json_and_goes_by_its_variable():
    content = f'ACCOUNT=\'{{\n "client_secret": "{SECRET}",\n "id": "a"\n}}\'\nDB_PASSWORD=abc\n'.encode()
    masked = mask(content)
    assert json.loads(values(masked.content)["ACCOUNT"]) == {"client_secret": "masked-by-deedbo", "id": "a"}
    assert masked.names == ("ACCOUNT", "DB_PASSWORD")
    assert mask(content, passed=masked.names).content == content


def test_an_edited_copy_gets_back_a_value_of_several_lines():
    real = f'SIGNER="{KEY}"\nPORT=1\n'.encode()
    shown = mask(real).content
    assert unmasked(shown + b"MORE=2\n", shown, real) == real + b"MORE=2\n"


def test_a_passed_name_is_real_and_a_credential_has_the_gateways_stand_in():
    masked = mask(f"A_TOKEN={TOKEN}\nB_TOKEN={TOKEN}\n".encode(), passed=["A_*"], credentials=["B_TOKEN"])
    assert values(masked.content) == {"A_TOKEN": TOKEN, "B_TOKEN": credential_stand_in("B_TOKEN", TOKEN)}
    assert masked.names == ("B_TOKEN",)


def test_a_credential_with_no_name_unmasks_nothing():
    assert mask(f"A_TOKEN={TOKEN}\n".encode(), credentials=[""]).names == ("A_TOKEN",)


def test_which_names_are_dotenv_files():
    real = [".env", ".env.local", ".env.production.local", "a/b/prod.env", ".dev.vars", ".env.bak"]
    other = [".env.example", ".env.local.sample", "example.env", ".envrc", ".env.d.ts", "node_modules/a/.env"]
    real += [
        ".env~",
        "#.env#",
        ".env copy",
        "prod.env.bak",
        "env.local",
        ".env.dist.local",
        ".envs/.live/.db",
    ]
    other += [".env.example~", "env.py", ".envs/.local/.db", ".envs/venv/bin/python", "a.env.ts.bak"]
    assert [name for name in real + other if is_dotenv("/p/" + name)] == real


PIECES = ["A_TOKEN", "B", "=", ": ", "#", " ", "\n", "\r", '"', "'", "`", "\\", TOKEN, KEY, "://a:b@", "é"]
PIECES += ["export ", ";", "B=", '"key": ', ": ${A_TOKEN:=", "}"]


@given(st.lists(st.sampled_from(PIECES)), st.booleans())
def test_the_length_never_changes(pieces, every_value):
    content = "".join(pieces).encode()
    assert len(mask(content, every_value=every_value).content) == len(content)
