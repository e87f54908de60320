import base64
import zlib

import pytest

from deedboxd.policy.environment import scrub
from deedboxd.policy.profile import Profile
from deedboxd.runs.withheld import failure_line
from scratch_user import profile_of

TOKEN = "ghp_" + "x1" * 18


@pytest.mark.parametrize(
    "name",
    [
        *("GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID", "OPENAI_API_KEY", "STRIPE_KEY"),
        *("PGPASSWORD", "MYSQL_PWD", "DB_PASS", "npm_config__authToken", "npm_config__auth", "apiKey"),
        *("SENTRY_DSN", "SECRET_KEY_BASE", "OP_SESSION_me", "AZURE_PAT", "SLACK_WEBHOOK_URL", "API_KEY_2"),
    ],
)
def test_a_secret_name_is_dropped_and_its_value_masked(name):
    scrubbed = scrub({name: "made-up-value"}, Profile())
    assert (scrubbed.env, list(scrubbed.withheld), scrubbed.secrets) == ({}, [name], {"made-up-value"})


@pytest.mark.parametrize(
    ("value", "secret"),
    [
        (TOKEN, TOKEN),
        (f"--auth {TOKEN} -v", TOKEN),
        ("postgres://me:p%40ssword@db.test/x", "p@ssword"),
        ("redis://:made-up@db.test", "made-up"),
        ("host=db password=made-up", "made-up"),
        ("Authorization: Bearer made-up", "made-up"),
        ("-----BEGIN RSA PRIVATE KEY-----\nabc", "-----BEGIN RSA PRIVATE KEY-----\nabc"),
    ],
)
def test_a_secret_value_is_dropped_under_any_name(value, secret):
    scrubbed = scrub({"THING": value}, Profile())
    assert scrubbed.env == {}
    assert secret in scrubbed.secrets


@pytest.mark.parametrize(
    ("name", "plain", "secret"),
    [
        ("PARTITION_KEY", "eu", "9f8A7bQ2xLm04ZpR"),
        ("SORT_KEY", "customer_createdAt", TOKEN),
        ("S3_KEY", "exports/2024-01-02/orders.csv", "wJalr9Utn/K7MDENG/bPxRfi3CY"),
        ("TENANT_KEY", "eu-west-1", "hunter2"),
        ("AUTH", "basic", "me:hunter2"),
        ("TLS_PRIVATE_KEY", "/etc/ssl/site.pem", "/Jalr9Utn/K7MDENG/bPxRfi3CY"),
        ("MAX_TOKEN", "4096", "letmein"),
        ("TOKEN_URL", "https://login.test/oauth/token", "https://login.test/9f8A7bQ2xLm04ZpR"),
        ("PASSWORD_MIN_LENGTH", "12", "hunter2"),
        ("DB_PASSWORD", "", "1234"),
        ("DB_PASS", "false", "eu"),
        ("DATABASE_URL", "postgres://app:app@localhost:5432/dev", "postgres://app:app@db.test/dev"),
        ("DATABASE_URL", "redis://:pw@127.0.0.1", "postgres://a:b@localhost.test/x"),
        ("DATABASE_DSN", "mysql+pymysql://a:b@[::1]/x", "postgres://a:b@localhost/x?host=db.test"),
    ],
)
def test_name_and_value_are_judged_together(name, plain, secret):
    assert scrub({name: plain}, Profile()).env == {name: plain}
    assert scrub({name: secret}, Profile()).env == {}


def test_ordinary_variables_stay():
    env = {
        **dict.fromkeys(("PWD", "OLDPWD", "SSL_CERT_FILE", "PASSWORD_STORE_DIR", "XAUTHORITY"), "/a/b"),
        **dict.fromkeys(("KEYTIMEOUT", "MAX_THINKING_TOKENS", "USE_AUTH", "GIT_CONFIG_COUNT"), "1"),
        "GIT_AUTHOR_NAME": "Test",
        "GIT_CONFIG_KEY_0": "user.name",
        "GIT_ASKPASS": "/bin/true",
        "TOKENIZERS_PARALLELISM": "false",
        "GOPROXY": "https://mirror.test",
        "DATABASE_URL": "postgres://me@localhost:5432/x",
        "REMOTE": "ssh://git@forge.test:22/x",
        "PATH": "/srv/task-runner-with-a-long-folder-name/bin:/opt/sk-tools-with-a-long-folder-name",
        "DOCKER_HOST": "tcp://builder.test:2376",
        "ODD": "\udcff",
    }
    scrubbed = scrub(env, Profile())
    assert (scrubbed.env, scrubbed.secrets) == (env, frozenset())


def test_a_passed_secret_stays_and_is_still_masked():
    scrubbed = scrub({"MY_TOKEN": "made-up", "NPM_TOKEN": "other"}, profile_of('env.pass = ["MY_*"]'))
    assert (scrubbed.env, scrubbed.secrets) == ({"MY_TOKEN": "made-up"}, {"made-up", "other"})


def test_a_credential_stays_outside_even_when_passed():
    profile = profile_of('env.pass = ["*"]\nnetwork.credentials.PLAIN = ["a.test"]')
    scrubbed = scrub({"PLAIN": "made-up"}, profile)
    assert (scrubbed.env, scrubbed.secrets) == ({}, {"made-up"})


def test_set_values_win():
    assert scrub({"CI": "0"}, profile_of('env.set = { CI = "1" }')).env == {"CI": "1"}


def test_proxies_are_dropped():
    names = (
        "http_proxy",
        "HTTPS_PROXY",
        "no_proxy",
        "ALL_PROXY",
        "npm_config_https_proxy",
        "CARGO_HTTP_PROXY",
    )
    assert scrub(dict.fromkeys(names, "http://proxy.test"), Profile()).env == {}


@pytest.mark.parametrize("name", ["DIRENV_DIFF", "__MISE_DIFF", "__MISE_SESSION", "__shadowenv_data"])
def test_packed_copies_of_other_variables_are_withheld_and_masked(name):
    packed = base64.urlsafe_b64encode(zlib.compress(b'{"n": {"API_TOKEN": "made-up"}}')).decode()
    scrubbed = scrub({name: packed, "DIRENV_DIR": "-/work"}, Profile())
    assert (scrubbed.env, scrubbed.secrets) == ({"DIRENV_DIR": "-/work"}, {packed})
    # No program fails for want of it.
    assert name in scrubbed.withheld and not failure_line(scrubbed.withheld)
    assert scrub({name: packed}, profile_of(f'env.pass = ["{name}"]')).env == {name: packed}


def test_a_pointer_to_a_socket_stays_only_if_the_socket_is_granted():
    env = {
        "SSH_AUTH_SOCK": "/tmp/ssh-abc/agent.1",
        "DOCKER_HOST": "unix:///run/docker.sock",
        "DBUS_SESSION_BUS_ADDRESS": "unix:path=/run/user/1/bus,guid=1",
    }
    assert scrub(env, Profile()).env == {}
    granted = profile_of('network.sockets = ["/tmp/ssh-*/agent.*", "/run/docker.sock", "/run/user/1/bus"]')
    assert scrub(env, granted).env == env


def test_gits_numbered_settings_stay_complete():
    env = {"GIT_CONFIG_KEY_0": "http.extraHeader", "GIT_CONFIG_VALUE_0": "Authorization: Basic bWFkZQ=="}
    assert scrub(env, Profile()).env == env | {"GIT_CONFIG_VALUE_0": ""}
