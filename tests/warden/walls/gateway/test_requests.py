"""Request rules, and credentials that stay outside."""

import json
import socket
import threading

from warden.walls.gateway import packages
from warden.walls.gateway.steps import FIXED, deeds, denials, network, works

TOKEN = "ghp_" + "Rea1" * 9
SESSION = ("--session", "s")


def github(box, site, extra=""):
    allow = json.dumps([f"{name}:{site.port}" for name in ("github.com", "api.github.com", "a.test")])
    box.profile(f'extends = ["github"]\n[network]\n{FIXED}\n{extra}\nallow = {allow}')


def test_fetch_works_with_a_token_that_never_enters_and_no_client_can_push(box, site):
    site.token = box.env["GH_TOKEN"] = TOKEN
    host = f"github.com:{site.port}"
    github(box, site, grant := f'credentials = {{ GH_TOKEN = ["{host}"] }}')
    works(box, f"git clone -q https://{host}/o/r.git /tmp/r && git -C /tmp/r fetch -q", *SESSION)
    commit = works(box, "git -C /tmp/r rev-parse main", *SESSION).strip()
    update = f"{'0' * 40} {commit} refs/heads/by-curl\0report-status"
    box.write("push", f"{len(update) + 4:04x}{update}0000".encode())
    box.host("git pack-objects -q --stdout </dev/null >>../../project/push", cwd=site.root / "seed")
    kind = "Content-Type: application/x-git-receive-pack-request"
    pushes = (
        "git -C /tmp/r push -q origin main:by-git",
        f"curl -sSf -u x:$GH_TOKEN -H '{kind}' --data-binary @push https://{host}/o/r.git/git-receive-pack",
    )
    for command in pushes:
        assert "deny_requests" in denials(box, command, *SESSION)
    assert not any("receive-pack" in path for _, path, _ in site.seen)

    echo = 'curl -sSi --compressed -H "Authorization: token $GH_TOKEN"'
    around = "env; cat /proc/[0-9]*/environ /dev/deedbox/*.pem /tmp/r/.git/config 2>&1"
    shown = box.run(f"{around}; {echo} https://{host}/echo", *SESSION).stdout
    assert site.seen[-1][2] == f"token {TOKEN}"
    assert TOKEN not in shown and "X: token ghp_" in shown
    assert "BEGIN CERTIFICATE" in shown and "PRIVATE KEY" not in shown
    works(box, f"{echo} https://a.test:{site.port}/echo")
    assert TOKEN not in site.seen[-1][2]
    stored = (path.read_bytes() for path in (box.root / "deedbox").rglob("*") if path.is_file())
    assert not any(TOKEN.encode() in content for content in stored)
    assert TOKEN not in box.cli("log", "--json").stdout

    network(box, grant, allow=[host])
    for command in pushes:
        works(box, command, *SESSION)
    assert box.host("git branch", cwd=site.root / "o/r.git").split() == ["by-curl", "by-git", "*", "main"]


def test_the_api_can_be_read_but_nothing_merged(box, site):
    for path in ("graphql", "repos/o/r/pulls/1/merge"):
        box.write(site.root / path, "done")
    curl, api = "curl -sSf", f"https://api.github.com:{site.port}"
    merges = (
        f"{curl} -X PUT {api}/repos/o/r/pulls/1/merge",
        f"""{curl} -d '{{"query": "mutation {{ mergePullRequest {{ id }} }}"}}' {api}/graphql""",
    )
    github(box, site)
    for merge in merges:
        assert "deny_requests" in denials(box, merge)
    assert not site.seen
    works(box, f"""{curl} {api}/hello?signature=1; {curl} -d '{{"query": "{{ a }}"}}' {api}/graphql""")
    assert [deed["target"] for deed in deeds(box, "http")] == [
        f"GET api.github.com:{site.port}/hello",
        f"POST api.github.com:{site.port}/graphql",
    ]
    network(box, allow=[f"api.github.com:{site.port}"])
    assert [works(box, merge) for merge in merges] == ["done"] * 2


def test_a_private_registry_takes_a_token_that_npm_never_held(box, site):
    site.token = box.env["NPM_TOKEN"] = TOKEN
    host = f"a.test:{site.port}"
    packages.for_npm(box, site.root / "private", f"https://{host}/private")
    box.write(box.home / ".npmrc", f"registry=https://{host}/private/\n//{host}/:_authToken=${{NPM_TOKEN}}\n")
    install = "npm i --prefix . --no-audit --no-update-notifier tiny"
    network(box, allow=[host])
    assert "E401" in box.run(install).stderr
    network(box, f'credentials = {{ NPM_TOKEN = ["{host}"] }}', allow=[host])
    assert "added 1" in works(box, install)


def test_an_upstream_certificate_must_be_trusted(box, site):
    network(box, allow_requests=[f"GET a.test:{site.port}/**"])
    fetch = f"curl -sS https://a.test:{site.port}/hello"
    assert works(box, fetch) == "hello\n"
    box.env = {name: value for name, value in box.env.items() if not value.endswith("site.pem")}
    assert "self-signed" in box.run(fetch).stdout
    assert len(site.seen) == 1


def test_allow_gh_lends_the_login_for_reading_only(box, site):
    box.write(box.home / ".config/gh/hosts.yml", f"github.com:\n  oauth_token: {TOKEN}\n  user: test\n")
    network(box)
    box.host("deedbox allow gh")
    # gh takes no port, so the site also answers on that of HTTPS.
    with type(site)(site.root, site.seen) as twin:
        twin.token, listener = TOKEN, socket.create_server(("127.0.0.1", 443))
        twin.socket = site.socket.context.wrap_socket(listener, server_side=True)
        threading.Thread(target=twin.serve_forever, args=(0.02,), daemon=True).start()
        works(box, "git clone -q https://github.com/o/r.git r")
        assert "deny_requests" in denials(box, "git -C r push -q origin main:new")
        shown = works(box, "gh api echo; gh auth token; env")
        twin.shutdown()
    assert site.seen[-1] == ("GET", "/echo", f"token {TOKEN}") and TOKEN not in shown
