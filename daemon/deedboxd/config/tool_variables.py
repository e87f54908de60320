"""The variables that keep package tools working inside, and what they install usable outside."""

import base64
import glob
import hashlib
import os
import re
from collections.abc import Mapping

from deedboxd.host import disk
from deedboxd.policy.context import Context, Project
from deedboxd.policy.dotenv import stand_in
from deedboxd.policy.profile import Profile
from deedboxd.policy.secret_values import is_secret
from deedboxd.policy.tool_settings import without_url_logins

_REGISTRY = re.compile(
    r"(PIP|UV)_(\w+_)?(INDEX|INDEX_URL|FIND_LINKS)|(NPM_CONFIG|YARN|BUN_CONFIG)_(\S+[_:])?REGISTRY(_SERVER)?"
    r"|GOPROXY|CARGO_REGISTRIES_\w+_INDEX",
    re.IGNORECASE,
)


def tool_variables(
    kept: Mapping[str, str], context: Context, project: Project, profile: Profile
) -> dict[str, str]:
    """What to add to the variables that a run keeps of its caller's."""
    added = {}
    for name in context.env.keys() - kept.keys():
        clean = without_url_logins(context.env[name])
        if _REGISTRY.fullmatch(name) and not is_secret(name, clean):
            added[name] = clean  # the gateway adds the login
    # Cargo asks nothing of a private registry unless it has a token. The gateway replaces this one.
    added |= {login.variable: stand_in(18) for login in profile.network.registry_logins if login.variable}
    # These two install into their caches, and the host would never see what a run put there.
    if _needs_poetry_environment(project.root, context):
        added["POETRY_VIRTUALENVS_IN_PROJECT"] = "true"
    if _uses_plug_and_play(project.root):
        added["YARN_ENABLE_GLOBAL_CACHE"] = "false"
    return {name: value for name, value in added.items() if name not in kept}


def _needs_poetry_environment(root: str, context: Context) -> bool:
    """Whether it is a project of Poetry's that has no environment on the host."""
    if not os.access(root + "/poetry.lock", os.F_OK) and "poetry" not in disk.peek(root + "/pyproject.toml"):
        return False
    env = context.env
    cache = env.get("POETRY_CACHE_DIR") or env.get("XDG_CACHE_HOME", context.home + "/.cache") + "/pypoetry"
    mark = base64.urlsafe_b64encode(hashlib.sha256(os.fsencode(root)).digest()).decode()[:8]
    return not glob.glob(f"{glob.escape(cache)}/virtualenvs/*-{mark}-py*")


def _uses_plug_and_play(root: str) -> bool:
    if not os.access(root + "/package.json", os.F_OK):
        return False
    settings = disk.peek(root + "/.yarnrc.yml")
    is_modern = settings or re.search(r'"yarn@[2-9]', disk.peek(root + "/package.json"))
    return bool(is_modern) and not re.search(r"^nodeLinker:\W*(node-modules|pnpm)", settings, re.MULTILINE)
