"""Finds the key that git would sign with in a project."""

import os

from deedboxd.errors import Refusal
from deedboxd.host.repository import run_git
from deedboxd.policy.context import Context, Project
from deedboxd.policy.signing import FORMATS


def configured_key(project: Project, context: Context) -> str:
    """The key as a profile names it."""

    def setting(name: str, default: str = "") -> str:
        printed = run_git(project.root, "config", f"--default={default}", "--get", name, home=context.home)
        return os.fsdecode(printed).strip()

    kind, key = setting("gpg.format", "openpgp"), setting("user.signingkey")
    if kind not in FORMATS:
        raise Refusal(f"git's gpg.format is {kind}, and only {' and '.join(FORMATS)} can be lent")
    if kind == "openpgp":
        key = key or setting("user.email")
    if not key:
        raise Refusal("git has no key to sign with. Outside the sandbox, run: git config user.signingkey KEY")
    if kind == "openpgp" or key.startswith(("key::", "ssh-")):
        return f"{kind}:{key.removeprefix('key::')}"
    path = context.home + key[1:] if key.startswith("~/") else os.path.join(project.root, key)
    return "ssh:" + os.path.realpath(path)
