"""Finds the base commit at the forge, and fetches it. It runs before any step that could mislead it."""

import base64
import os
import re
import subprocess
from collections.abc import Mapping

from deedboxd.errors import Refusal
from deedboxd.tools.ci.base import read_event
from deedboxd.tools.ci.runners import Base, base_of

_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


def wanted_base(env: Mapping[str, str]) -> Base | None:
    given = env["INPUT_BASE"].strip()
    if not given:
        return base_of(env, read_event(env))
    return Base(commit=given) if _HASH.fullmatch(given) else Base(given)


def fetch_into_checkout(base: Base, env: Mapping[str, str]) -> str:
    """Returns the commit. The remote names a branch's tip, since an earlier job can move a ref."""
    checkout = env["GITHUB_WORKSPACE"]
    commit = base.commit or _tip(env, checkout, "origin", base.branch)
    query = ("rev-parse", "--verify", "--quiet", "--end-of-options", commit + "^{commit}")
    if not _git(env, checkout, *query, check=False):
        # A depth would cut the history of a full clone.
        is_shallow = _git(env, checkout, "rev-parse", "--is-shallow-repository") == "true"
        _fetch(env, checkout, "origin", commit, is_shallow)
    if not base.commit:
        _git(env, checkout, "update-ref", f"refs/remotes/origin/{base.branch}", commit)
    return commit


def fetch_apart(base: Base, env: Mapping[str, str], repository: str) -> str:
    """The same before any checkout, into a repository of the action's own."""
    url = f"{env.get('GITHUB_SERVER_URL')}/{env.get('GITHUB_REPOSITORY')}"
    _git(env, "/", "init", "--quiet", "--bare", repository)
    commit = base.commit or _tip(env, repository, url, base.branch)
    _fetch(env, repository, url, commit, True)
    return commit


def _fetch(env: Mapping[str, str], folder: str, remote: str, commit: str, shallow: bool) -> None:
    options = ["--quiet", "--no-tags", "--no-recurse-submodules", *(["--depth=1"] if shallow else [])]
    _git(env, folder, "fetch", *options, "--", remote, commit)


def _tip(env: Mapping[str, str], folder: str, remote: str, branch: str) -> str:
    ref = "refs/heads/" + branch
    for line in _git(env, folder, "ls-remote", remote, ref).split("\n"):
        commit, _, name = line.partition("\t")
        if name == ref:
            return commit
    raise Refusal(f"the profile comes from the branch {branch!r}, which origin lacks")


def _git(env: Mapping[str, str], folder: str, *args: str, check: bool = True) -> str:
    """Unlike the daemon's git, this one reaches the network, with the job's token and the user's settings."""
    own = {**env, "GIT_TERMINAL_PROMPT": "0"}
    # In a container the checkout often belongs to another user.
    settings = ["-c", "safe.directory=*", "-c", "core.hooksPath=" + os.devnull]
    token, server = env["INPUT_TOKEN"].strip(), env.get("GITHUB_SERVER_URL")
    if token and server:
        login = base64.b64encode(f"x-access-token:{token}".encode()).decode()
        own["DEEDBOX_HEADER"] = "Authorization: Basic " + login
        # The empty value drops the checkout's own header, which would otherwise be sent too.
        key = f"http.{server}/.extraheader"
        settings += ["-c", key + "=", f"--config-env={key}=DEEDBOX_HEADER"]
    done = subprocess.run(
        ["git", "-C", folder, *settings, *args], env=own, capture_output=True, errors="replace"
    )
    if check and done.returncode:
        raise Refusal(f"cannot get the base commit: git {args[0]}: {' '.join(done.stderr.split())}")
    return done.stdout.strip()
