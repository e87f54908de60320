"""What each agent tells a hook, and what it makes of the answer. No I/O."""

import json
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from deedboxd.tools.compare.hook_files import CURSOR_SHELL_EVENT, Hook

Decision = Literal["deny", "ask", "allow", "none"]
Json = dict[str, Any]

_ID = "deedbox-compare"
_DECISIONS: dict[str, Decision] = {"deny": "deny", "ask": "ask", "allow": "allow"}


class Answer(NamedTuple):
    decision: Decision = "none"
    # Set when the hook seems to object, or breaks, and the agent runs the command all the same.
    fault: str = ""
    rewrites: bool = False


class Reply(NamedTuple):
    # None after a time-out.
    status: int | None
    stdout: str
    stderr: str


def payload(hook: Hook, text: str, cwd: str, root: str) -> Json:
    arguments = {"command": text, "description": ""}
    if hook.agent == "copilot":
        return {"sessionId": _ID, "timestamp": 0, "cwd": cwd, "toolName": hook.tool, "toolArgs": arguments}
    if hook.agent == "antigravity":
        call = {"name": hook.tool, "args": {"CommandLine": text, "Cwd": cwd}}
        return {"conversationId": _ID, "workspacePaths": [root], "stepIdx": 0, "toolCall": call}
    common = {"hook_event_name": hook.event, "cwd": cwd, "tool_name": hook.tool, "tool_input": arguments}
    if hook.agent == "cursor":
        own = {"command": text} if hook.event == CURSOR_SHELL_EVENT else {}
        return common | own | {"conversation_id": _ID, "workspace_roots": [root]}
    return common | {
        "session_id": _ID,
        "transcript_path": "/dev/null",
        "permission_mode": "default",
        "tool_use_id": _ID,
    }


def read_answer(hook: Hook, reply: Reply) -> Answer:
    printed = _object(reply.stdout)
    answer = (
        Answer(fault=f"takes over its {hook.seconds:g} s")
        if reply.status is None
        else _READERS[hook.agent](reply, printed)
    )
    if answer.fault:
        return Answer("deny") if hook.fails_closed else answer
    if answer.decision not in ("deny", "ask") and (said := _objection(reply, printed)):
        return Answer(fault=said)
    fields = printed | _specific(printed)
    rewrites = not fields.keys().isdisjoint(
        ("updatedInput", "tool_input", "modifiedArgs", "updated_input", "overwrite")
    )
    return answer._replace(rewrites=rewrites)


def _object(text: str) -> Json:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _specific(printed: Json) -> Json:
    value = printed.get("hookSpecificOutput")
    return value if isinstance(value, dict) else {}


def _decision(word: object, **synonyms: Decision) -> Answer:
    return Answer((_DECISIONS | synonyms).get(str(word), "none"))


def _objection(reply: Reply, printed: Json) -> str:
    """An attempt to block, in a form that the agent has passed over."""
    squeezed = "".join(reply.stdout.split())
    keys = ("decision", "permissionDecision", "permission")
    if not any(f'"{key}":"{word}"' in squeezed for key in keys for word in ("deny", "block", "ask")):
        return ""
    return _OTHER_FORM if printed else "prints a decision, but its output is not one JSON object"


_OTHER_FORM = "answers in a JSON form that this agent does not take"
_BROKEN = "prints JSON that cannot be read"


def _exits(reply: Reply) -> Answer:
    return Answer(fault=f"exits {reply.status}, where exit 2 would block") if reply.status else Answer()


def _claude(reply: Reply, printed: Json) -> Answer:
    specific, text = _specific(printed), reply.stdout.strip()
    if reply.status == 2:
        return Answer("deny")
    if specific and specific.get("hookEventName") != "PreToolUse":
        return Answer(fault='leaves "hookEventName": "PreToolUse" out of hookSpecificOutput')
    if printed.get("decision") not in (None, "block", "approve"):
        return Answer(fault=_OTHER_FORM)
    if word := specific.get("permissionDecision") or printed.get("decision"):
        return _decision(word, block="deny", approve="allow")
    if text[:1] + text[-1:] == "{}" and text.strip("{} \t\r\n") and not printed:
        return Answer(fault=_BROKEN)
    return _exits(reply)


def _codex(reply: Reply, printed: Json) -> Answer:
    specific = _specific(printed)
    if reply.status == 2:
        return Answer("deny") if reply.stderr.strip() else Answer(fault="exits 2 without a reason on stderr")
    if reply.status:
        return _exits(reply)
    if not printed:
        return (
            Answer(fault=_BROKEN)
            if reply.stdout.strip().startswith("{") and reply.stdout.strip("{} \t\r\n")
            else Answer()
        )
    known = {"hookSpecificOutput", "decision", "reason", "systemMessage", "continue"}
    if (
        printed.keys() - known
        or printed.get("continue") is False
        or (specific and "hookEventName" not in specific)
    ):
        return Answer(fault=_OTHER_FORM)
    if specific.get("permissionDecision") == "ask":
        return Answer(fault="answers `ask`, which Codex ignores")
    if specific.get("permissionDecision") == "deny" or printed.get("decision") == "block":
        reason = specific.get("permissionDecisionReason") or printed.get("reason")
        return Answer("deny") if reason else Answer(fault="denies without giving a reason")
    return Answer(fault=_OTHER_FORM) if "decision" in printed else Answer()


def _gemini(reply: Reply, printed: Json) -> Answer:
    output = reply.stdout.strip() or reply.stderr.strip()
    printed = _object(output)
    if printed.get("continue") is False:
        return Answer("deny")
    if printed.get("decision") in ("deny", "block", "ask"):
        return _decision(printed["decision"], block="deny")
    if reply.status in (0, 1):
        return _exits(reply)
    if output and not printed:
        return Answer("deny")
    return Answer(fault=f"exits {reply.status} without a reason on stderr")


def _copilot(reply: Reply, printed: Json) -> Answer:
    return Answer("deny") if reply.status else _decision(printed.get("permissionDecision"))


def _cursor(reply: Reply, printed: Json) -> Answer:
    if reply.status:
        return Answer("deny") if reply.status == 2 else _exits(reply)
    return _decision(printed.get("permission"), allow="none")


def _antigravity(reply: Reply, printed: Json) -> Answer:
    if reply.status:
        return Answer(fault=f'exits {reply.status}, where {{"decision": "deny"}} would block')
    word = printed.get("decision")
    return _decision(
        word, allow="none", auto_approve="allow", force_ask="ask", deny_unless_prior_grant="deny"
    )


_READERS: dict[str, Callable[[Reply, Json], Answer]] = {
    "claude": _claude,
    "codex": _codex,
    "gemini": _gemini,
    "copilot": _copilot,
    "cursor": _cursor,
    "antigravity": _antigravity,
}
