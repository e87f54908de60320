"""What a command that a hook has wrapped needs before it runs, for Gemini and for Codex."""

import os
import shlex

from deedbox.api import DeedboxError
from deedbox.api.folders import Folders
from deedbox.fast import agent_flags, dial
from deedbox.fast.more_fields import CheckTextRequest, CheckTextResponse
from deedbox.fast.small_grpc import answer_to, field


def check_allowed(argv: list[str]) -> None:
    """Gemini runs `deedbox-allow` unasked, even while its hooks are off, so this checks for itself."""
    match argv:
        case ["run", "--agent", "gemini", "--session", session, "-c", text] if folder := _folder_of(session):
            request = field(CheckTextRequest.CONTEXT, dial.context(agent="gemini", cwd=folder))
            request += field(CheckTextRequest.TEXT, os.fsencode(text))
            response = answer_to(dial.begin("/deedbox.v1.Rules/CheckText"), request)
            if response.text(CheckTextResponse.VERDICT) in ("allow", "none"):
                return
    raise DeedboxError("deedbox-allow is only for commands that Gemini's hook passed. Nothing was run")


def _folder_of(session: str) -> str:
    """Where the conversation began, if a hook has seen it. In a folder that is not trusted, none does."""
    import json

    try:
        with open(f"{Folders().state}/conversations/{os.path.basename(session)}", "rb") as file:
            return str(json.load(file)["folder"])
    except FileNotFoundError:
        return ""


def offer_apply_patch() -> None:
    """Codex carries out the shell command `apply_patch` itself, but does not see it once it is wrapped.

    Its program does the same work under that name, so the run's shell gets a function that starts it.
    """
    for pid, _ in agent_flags.ancestors():
        try:
            program = os.readlink(f"/proc/{pid}/exe")
        except OSError:
            return
        if os.path.basename(program).startswith("codex"):
            body = f'(exec -a apply_patch {shlex.quote(program)} "$@")'
            os.environ.update({"BASH_FUNC_apply_patch%%": f"() {{ {body}; }}"})
            return
