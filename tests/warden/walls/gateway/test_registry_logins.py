"""A registry's login stays outside, and is added to downloads alone."""

import pytest

from warden.walls.gateway import packages
from warden.walls.gateway.steps import denials, network, works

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


def test_a_projects_own_login_is_masked_and_added_to_downloads(box, site):
    site.token, place = TOKEN, f"//a.test:{site.port}/private"
    packages.for_npm(box, site.root / "private", "https:" + place)
    settings = f"registry=https:{place}/\n{place}/:_authToken={TOKEN}\naudit=false\nupdate-notifier=false\n"
    box.write(".npmrc", settings)
    box.write("package.json", '{"dependencies": {"tiny": "1"}}')
    network(box, allow=[f"a.test:{site.port}"])
    works(box, "npm install")
    assert (box.project / "node_modules/tiny").is_dir()
    assert "deedbox:" not in box.run("npm test").stderr
    assert TOKEN not in box.run("cat .npmrc; grep -r Token .").stdout

    site.seen.clear()
    call = f'curl -fsH "Authorization: Bearer $(sed -n s/.*Token=//p .npmrc)" -X PUT https:{place}/tiny'
    said = box.run(call).stderr
    assert "masked the login in .npmrc" in said and TOKEN not in site.seen[0][2]
    box.host(said[said.index("deedbox allow") :])
    works(box, call)


@pytest.mark.parametrize("where", ["home", "project"])
def test_pip_takes_its_login_from_a_netrc(box, site, where):
    site.token, url = TOKEN, f"https://a.test:{site.port}/private"
    packages.for_pip(box, site.root / "private", url)
    netrc = box.write(getattr(box, where) / ".netrc", f"machine a.test\n  login me\n  password {TOKEN}\n")
    box.env["PIP_INDEX_URL"] = url.replace("//", "//me@")
    network(box, registries=["pip"])
    works(box, f"NETRC={netrc} python -m pip install --disable-pip-version-check --no-input -t lib tiny")
    assert TOKEN not in box.run(f"cat {netrc}").stdout


def test_git_fetches_with_the_login_of_its_remote_and_never_loses_it(box, site):
    site.token, url = TOKEN, f"https://me:{TOKEN}@a.test:{site.port}/o/r.git"
    box.host(f"git init -q; git remote add origin {url}; git init -q sub; git -C sub remote add a {url}")
    network(box, allow=[f"a.test:{site.port}"])
    printed = works(box, "git fetch -q; git checkout -q main; git remote -v; git -C sub remote -v")
    assert TOKEN not in printed and printed.count("a.test") == 4
    result = box.run("cp -r sub copy; cat .git/config copy/.git/config")
    assert TOKEN not in result.stdout and "real secrets of sub/.git/config" in result.stderr
    works(box, "git remote add mine https://a:b@b.test/x; git config user.name me")
    assert box.host("git remote get-url origin; git config user.name") == url + "\nme\n"
    assert "would lose its login" in box.run("mv sub moved").stderr
    assert box.run("rm -rf sub").returncode == 0 and not (box.project / "sub").exists()

    push = "git push -q origin main:new"
    said = box.run(push).stderr
    assert "masked the login in .git/config" in said
    box.host(said[said.index("deedbox allow") :])
    works(box, push)
