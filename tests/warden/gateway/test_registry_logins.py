"""A registry's login stays outside, and is added to downloads alone."""

from warden.gateway import packages
from warden.gateway.steps import denials, network, works

TOKEN = "Zq81hTw0pLm3Vx7cMadeUp"


def test_npm_installs_from_a_private_registry_and_cannot_publish(box, site):
    site.token, place = TOKEN, f"//a.test:{site.port}/private"
    packages.for_npm(box, site.root / "private", "https:" + place)
    settings = f"registry=https:{place}/\n{place}/:_authToken={TOKEN}\naudit=false\nupdate-notifier=false\n"
    box.write(box.home / ".npmrc", f"{settings}https-proxy=http://b.test:{site.plain}\n")
    box.write("package.json", '{"dependencies": {"tiny": "1"}}')
    network(box, registries=["npm"])
    assert TOKEN not in works(box, "npm install; cat ~/.npmrc; env")
    assert (box.project / "node_modules/tiny").is_dir()

    site.seen.clear()
    url = f"https://a.test:{site.port}"
    others = f"{url}/hello {url}/private/-/npm/v1/tokens {url}/private/%2e%2e/hello"
    works(box, f"curl -s -X PUT -d x {url}/private/tiny; curl -s --path-as-is {others}")
    assert [login for _, _, login in site.seen] == [""] * 4
    assert "b.test" in denials(box, f"curl http://b.test:{site.plain}/hello")


def test_a_login_in_a_variables_url_is_added_and_not_echoed(box, site):
    box.env["PIP_INDEX_URL"] = f"https://me:{TOKEN}@a.test:{site.port}/simple"
    network(box, registries=["pip"])
    printed = works(box, 'url=$(printenv PIP_INDEX_"URL"); echo $url; curl -s --compressed ${url%simple}echo')
    assert printed.startswith(f"https://a.test:{site.port}/simple\nBasic masked-by-deedbox-")
    assert site.seen[-1][2].startswith("Basic bWU6")


def test_a_credential_can_come_from_a_dotenv_file(box, site):
    site.token = TOKEN
    box.write(site.root / "private/a", "let in\n")
    box.write(".env", f"SERVICE={TOKEN}\n")
    network(box, f'credentials.SERVICE = ["a.test:{site.port}"]', allow=[f"a.test:{site.port}"])
    call = f'curl -sH "Authorization: Bearer $SERVICE" https://a.test:{site.port}/private/a'
    result = box.run(f"cat .env; . ./.env; {call}")
    assert result.stdout.endswith("let in\n")
    assert TOKEN not in result.stdout
