"""Tools' settings without their secrets, and the logins that the gateway takes from them."""

import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deedboxd.policy import logins, tool_settings

S = "Zq81hTw0pLm3Vx7c"
URL = "https://m.test/repo/"
BASIC = logins.basic("me", S)
MAVEN = f"""<?xml version="1.0" encoding="UTF-8"?><settings xmlns="urn:m"><!-- {S} -->
<servers><server><id>m</id><username>me</username><password>{S}</password></server></servers>
<proxies><proxy><host>proxy.test</host></proxy></proxies>
<mirrors><mirror><id>m</id><url>{URL}</url></mirror></mirrors>
<profiles><profile><properties><ours>{S}</ours><gpg.passphrase>1</gpg.passphrase></properties></profile></profiles>
</settings>"""
YARN = f'npmScopes:\n  a:\n    npmRegistryServer: "{URL}"\n    npmAlwaysAuth: true\n    npmAuthToken: {S}\n'


@pytest.mark.parametrize(
    "line",
    [
        f"//m.test/:_authToken={S}",
        f"_auth = {S}",
        f'"//m.test/:_password" "{S}"',
        f"key={S}",
        f"; _authToken={S}",
        f"# my password is {S}",
        f"a: {{npmAuthToken: {S}}}",
        f"npmAuthToken: >\n  {S}",
        f"extra-index-url =\n  https://me:p@{S}@b.test/\n  https://{S}@c.test",
        "https-proxy=http://proxy.test:1",
        'httpsProxy: "http://proxy.test"',
        "proxy = proxy.test:3128",
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_line_with_a_login_or_a_proxy_goes(line, newline):
    kept = f"registry={URL}\nGOPROXY={URL},direct\nsave-exact=true\nkeyring-provider = import\n"
    clean = tool_settings.clean_lines(f"{line}\n{kept}".replace("\n", newline))
    assert (S in clean, "proxy.test" in clean) == (False, False)
    assert clean.endswith(kept.replace("\n", newline))


def test_yaml_keeps_no_empty_section():
    text = f'{YARN}npmRegistries:\n  "//m.test":\n    npmAuthToken: {S}\nplugins:\n- a\n'
    kept = f'npmScopes:\n  a:\n    npmRegistryServer: "{URL}"\nplugins:\n- a\n'
    assert tool_settings.clean_yaml(text) == kept


def test_toml_keeps_its_shape():
    text = f"""# {S}
    http.proxy = "proxy.test:1"
    env = {{ A = "1", MY_TOKEN = {{ value = "{S}" }} }}
    index = [{{ url = "https://me:{S}@m.test/repo/", password = "{S}" }}]"""
    assert tomllib.loads(tool_settings.clean_toml(text)) == {
        "http": {},
        "env": {"A": "1"},
        "index": [{"url": URL}],
    }
    assert tool_settings.clean_toml(f"token = {S}") == ""


def test_a_token_in_a_channel_or_a_command_goes():
    conda = "channels:\n  - https://c.test{}/x\nchannel_alias: https://c.test/api{}\n"
    assert tool_settings.clean_conda(conda.format(f"/t/{S}", f"/t/ab-{S}")) == conda.format("", "")
    for command in (
        f"curl -u me:{S} {URL}",
        f"tool --token {S}",
        f"curl -H 'X-Api-Key: {S}'",
        f"mysql -p{S}",
    ):
        git = tool_settings.clean_git(f'[alias]\npr = "!{command}"\n', [("alias.pr", "!" + command)])
        assert S not in git + tool_settings.clean_toml(f'alias.pr = "{command}"')
        assert S not in tool_settings.clean_git(f"# {command}\n", [])


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("env", "dev", "dev"),
        ("nexusUser", "jdoe42", "jdoe42"),
        ("revision", "1.2.0-SNAPSHOT", "1.2.0-SNAPSHOT"),
        ("argLine", f"-Xmx2g -Da=b -Dours={S}", "-Xmx2g -Da=b -Dours=masked-by-deedbo"),
        ("org.gradle.jvmargs", f"-Xmx2g -Dhttp.proxyHost=a -Dhttp.proxyPassword={S}", "-Xmx2g"),
        ("org.gradle.jvmargs", '-Da.password="b c" -Xmx2g', "-Da.password=xxx -Xmx2g"),
        ("org.gradle.jvmargs", '"-Da.password=b c" "-Db=d e"', '-Da.password=xxx "-Db=d e"'),
        ("org.gradle.jvmargs", "-Da.password=b'c -Xmx2g", "-Da.password=xxx -Xmx2g"),
        ("nexusPassword", "dev", "xxx"),
        ("dbpwd", "dev", "xxx"),
        ("args", "--password dev", "masked-by-deed"),
        ("storepass", "dev", "xxx"),
        ("nexusUser", S, "masked-by-deedbo"),
        ("repoPwdProd", "sunshine", "masked-b"),
        ("appLicense", "AB12-CD34", "masked-by"),
        ("ossrhLogin", "Xk39Jq2zzA", "masked-by-"),
        ("k", "-Xk39Jq2zzA", "masked-by-d"),
    ],
)
def test_a_plain_property_is_real_and_a_secret_one_is_not(name, value, shown):
    assert tool_settings.clean_properties(f"{name}={value}") == f"{name}={shown}\n"
    maven = "<properties><{0}>{1}</{0}></properties>\n"
    assert tool_settings.clean_maven(maven.format(name, value)) == maven.format(name, shown)


def test_a_name_that_only_sounds_secret_keeps_its_setting():
    cargo = '[alias]\ngen-key = "run --bin k"\n'
    assert tool_settings.clean_toml(cargo) == cargo
    settings = [("hooks.bypass", "lint"), ("a.usetoken", "false"), ("sendemail.smtppass", "word")]
    assert tool_settings.clean_git("", settings) == '[hooks]\n\tbypass = "lint"\n[a]\n\tusetoken = "false"\n'


def test_maven_and_gradle_keep_their_mirrors():
    cleaned = [
        tool_settings.clean_maven(MAVEN),
        tool_settings.clean_properties(
            f"a={URL}\nb : x\\\n  {S}\nsystemProp.https.proxyHost=proxy.test\n#{S}"
        ),
        tool_settings.clean_script(f"maven {{ url '{URL}'; credentials {{ password = '{S}' }} }}"),
    ]
    for text in cleaned:
        assert (URL in text, S in text, "proxy.test" in text) == (True, False, False)
    assert "credentials { password = '" in cleaned[2]


@pytest.mark.parametrize(
    ("found", "header"),
    [
        (logins.in_url(f"https://me:{S}@m.test/repo/"), BASIC),
        (logins.npmrc(f"//m.test/other/:_authToken=no\r\n//m.test/repo/:_authToken={S}\r\n"), f"Bearer {S}"),
        (logins.npmrc(f"//m.test/:_auth={BASIC[6:]}"), BASIC),
        (logins.yarnrc(YARN), f"Bearer {S}"),
        (logins.yarnrc(f'npmRegistries:\n  "//m.test/repo":\n    npmAuthIdent: "me:{S}"\n'), BASIC),
        (logins.bunfig(f'install.scopes.a = {{ url = "{URL}", token = "{S}" }}'), f"Bearer {S}"),
        (logins.maven(MAVEN), BASIC),
        (logins.netrc(f"machine b.test password no\nmachine m.test\n login me\n password {S}"), BASIC),
    ],
)
def test_a_login_is_found_for_its_registry_alone(found, header):
    found = list(found)
    login = logins.login_for(URL, found)
    assert (login.host, login.port, login.folder, login.header) == ("m.test", 443, ("repo",), header)
    assert S not in repr(login)
    assert logins.login_for("https://other.test/repo/", found) is None


def test_cargos_token_is_found_by_the_registrys_name():
    found = logins.cargo(f'registries.a.index = "sparse+{URL}"', f'registries.a.token = "{S}"')
    assert list(found) == [(URL, S, "a")]


@given(
    st.sampled_from(["GET", "PUT", "POST"]),
    st.lists(st.sampled_from(["repo", "..", "%2e%2e", "a", "simple"])),
)
def test_a_login_goes_only_with_a_download_below_its_registry(method, names):
    login = logins.login_for(URL + "simple", [("//m.test", BASIC)])
    wanted = method == "GET" and names[:1] == ["repo"] and not {"..", "%2e%2e"} & set(names)
    assert (logins.login_for_request([login], method, "/" + "/".join(names)) is login) == wanted


def test_cargo_keeps_its_credential_provider():
    text = '[registry]\nglobal-credential-providers = ["cargo:token"]\n'
    assert tool_settings.clean_toml(text + 'token = "abc"\n') == text


def test_uvs_store_and_poetrys_name_their_registries():
    store = '[[credential]]\nservice = "https://r.test/"\nusername = "a"\npassword = "b"\n'
    poetry = 'repositories.m.url = "https://r.test/"', 'http-basic.m = { username = "a", password = "b" }'
    assert [*logins.uv_store(store)] == [*logins.poetry(*poetry)] == [("https://r.test/", "Basic YTpi")]


def test_a_jvm_option_is_judged_also_where_java_has_escaped_it():
    text = f"org.gradle.jvmargs=-Xmx2g -Dhttp.proxyPassword\\={S}"
    assert tool_settings.clean_properties(text) == "org.gradle.jvmargs=-Xmx2g\n"
