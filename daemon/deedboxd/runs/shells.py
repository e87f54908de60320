"""Chooses the shell for a command's text: bash, or zsh where the agent that wrote the text uses that."""

import os
import pwd
import shutil
from contextlib import suppress

from deedbox.api import SYSTEM_PATH
from deedboxd.errors import Refusal
from deedboxd.policy.context import Context
from deedboxd.policy.deeds import Deed


def shell_for(session: str, context: Context) -> str:
    is_conversation = session.startswith(f"{context.agent}-")
    own = _agents_shell(context) if is_conversation else ""
    if os.path.isabs(own) and os.path.basename(own).startswith("zsh") and os.access(own, os.X_OK):
        return own
    if not (bash := shutil.which("bash", path=SYSTEM_PATH)):
        raise Refusal("bash is not installed. Install it, or give the command as: deedbox run -- ARGV...")
    return bash


def is_shells_start(deed: Deed) -> bool:
    """Whether it is the text's own zsh, looking for ~/.zshenv. What that sets comes along from the agent."""
    return deed.probe and len(deed.chain) == 1 and deed.target.endswith("/.zshenv")


def _agents_shell(context: Context) -> str:
    """The shell that the agent would start by itself. Gemini and Copilot always start bash."""
    if context.agent in ("claude", "cursor", "antigravity"):
        return context.env.get("SHELL", "")
    # A command that uses Codex's `apply_patch` is given it as a function, which only bash can inherit.
    if context.agent == "codex" and "BASH_FUNC_apply_patch%%" not in context.env:
        with suppress(KeyError):
            return pwd.getpwuid(os.getuid()).pw_shell
    return ""
