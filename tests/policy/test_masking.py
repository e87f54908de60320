import pytest
from hypothesis import given
from hypothesis import strategies as st

from deedboxd.policy.masking import MASK, Masker, secrets_in

S = "s3cr3tVALUE"


@pytest.mark.parametrize(
    "text",
    [
        "API_TOKEN={} make",
        "export PGPASSWORD='{}'; psql",
        'DB_PASS="{}" ./run',
        "STRIPE_KEY={} node app.js",
        "aws configure set aws_secret_access_key {}",
        "npm config set //registry.test/:_authToken={}",
        "tool --password {} --verbose",
        "tool --password={} --verbose",
        "tool --api-key '{}' go",
        "git clone https://me:{}@example.org/x.git",
        "redis-cli -u redis://:{}@localhost",
        "curl 'https://example.org/?a=1&access_token={}&b=2'",
        "curl -H 'Authorization: Bearer {}' https://example.org",
        'curl -H "authorization: {}" https://example.org',
        "curl -H 'X-Api-Key: {}' https://example.org",
        "curl -H 'PRIVATE-TOKEN: {}' https://example.org",
        "curl -s -u me:{} https://example.org",
        """curl -d '{{"user": "me", "password": "{}"}}' x""",
        r"""curl -d "{{\"password\":\"{}\"}}" x""",
        "mysql -u root -p{} db",
        "docker login -u me -p {} registry.test",
        "sshpass -p {} ssh host",
        "-----BEGIN PRIVATE KEY-----{}\n-----END PRIVATE KEY-----",
    ],
)
def test_a_secret_is_masked_by_its_place_and_nothing_else_is(text):
    secret = f"\n{S}\nAAAA" if "BEGIN" in text else S
    assert Masker().text(text.format(secret)) == text.format(MASK)


@pytest.mark.parametrize(
    "token",
    [
        "ghp_" + "a1" * 18,
        "sk-ant-" + "x1-" * 9,
        "AKIA" + "A1" * 8,
        "eyJabcdefgh.eyJabcdefgh.sig",
        "npm_" + "z" * 36,
    ],
)
def test_a_token_is_masked_by_its_shape(token):
    assert Masker().text(f"/tmp/{token}/x") == f"/tmp/{MASK}/x"


@pytest.mark.parametrize(
    "text",
    [
        "git checkout 3f786850e387550fdab836ed7e6dc881de23001b",
        "docker run -u 1000:1000 -p 80:80 app@sha256:" + "ab" * 32,
        "PWD=/home/me MAX_TOKENS=100 TOKEN_FILE=/run/token sort --key=2",
        'TOKEN=$(git push) PASSWORD="$OTHER" curl -H "Authorization: Bearer $TOKEN"',
        'SECRET="a$(git push)"',
        "git commit -m 'fix the password reset token flow'",
        "docker login --password-stdin registry.test",
        "psql --no-password mydb",
        "ssh://git@example.org:22/x and http://localhost:3000/@scope/name",
        "pip install scikit-learn task-runner-with-a-very-long-name",
        "mkdir -p build; mysql -p db",
        'grep "TOKEN=" .env && git push origin "main"',
        "printf 'Password: '; git push origin 'main'",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert Masker({"true", "1", "production"}).text(text) == text


def test_a_whole_argument_is_masked_but_not_the_rest_of_a_script():
    mask = Masker().argv
    assert mask(("x", "--password", "two words", "y")) == ("x", "--password", MASK, "y")
    assert mask(("env", "SECRET=two words", "y")) == ("env", f"SECRET={MASK}", "y")
    assert mask(("sh", "-ec", "TOKEN=abc git push")) == ("sh", "-ec", f"TOKEN={MASK} git push")
    assert mask(("curl", "-u", "me:pw", "y")) == ("curl", "-u", f"me:{MASK}", "y")
    assert mask(()) == ()


def test_known_values_that_overlap_leave_nothing_behind():
    assert Masker({"abcdefgh", "efghijkl"}).text("<abcdefghijkl>") == f"<{MASK}>"


def test_a_command_gives_up_the_secrets_that_it_spells_out():
    assert secrets_in(f"TOKEN={S}; X_TOKEN='git push'; send $TOKEN") == {S}


@pytest.mark.parametrize(
    "piece",
    [
        "a",
        "token=",
        "token='",
        'token="a',
        "://a:",
        "eyJ-",
        "curl ",
        "--a",
        " ",
        "\0",
        "authorization:",
        "cookie:a",
    ],
)
def test_a_long_repetitive_text_is_masked_within_the_suites_time_limit(piece):
    assert Masker().text("token:" + piece * (400_000 // len(piece)) + f"\n;x --token {S}").endswith(MASK)


words = st.lists(st.sampled_from([*"'\"=: @\\\n", "token", "--", "://", "curl", "-u", "a"])).map("".join)


@given(st.lists(words, min_size=1), words, words)
def test_a_known_value_never_survives_and_arguments_stay_apart(argv, before, after):
    masked = Masker({S}).argv((*argv, before + S + after))
    assert len(masked) == len(argv) + 1
    assert S not in "".join(masked)
