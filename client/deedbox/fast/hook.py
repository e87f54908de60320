"""deedbox hook: answer an agent's hook.

The daemon knows the protocols. This only carries bytes to it, and blocks when no answer comes. Agents call
it for every tool call, so it imports neither argparse nor, unless something failed, json.
"""

import _signal  # type: ignore[import-not-found]
import os
import sys

from deedbox.api import MAX_MESSAGE_BYTES, DeedboxError
from deedbox.fast import dial
from deedbox.fast.fields import HookRequest, HookResponse
from deedbox.fast.small_grpc import answer_to, field

HELP = """\
usage: deedbox hook AGENT [OPTIONS]

Answer one call of an agent's hook: its JSON on stdin, the answer on stdout. `deedbox install`
writes these lines for you. If anything fails, the tool call is blocked.

AGENT is claude, codex, gemini, copilot, cursor or antigravity.

options:
  --event NAME                  the agent's name for the event, for input that lacks it
  --auto-approve once|session   as for deedbox install
  --deny-tool RULE              one of Copilot's deny rules (may be repeated)
  --allow-tool RULE             one of Copilot's allow rules (may be repeated)
  -h, --help                    show this help"""

# The shortest default time-out of any agent is 30 s, and after a time-out most carry on unchecked.
DEADLINE_SECONDS = 20
_MAX_INPUT_BYTES = MAX_MESSAGE_BYTES - (1 << 20)
_FLAGS = ("--event", "--auto-approve", "--deny-tool", "--allow-tool")
_EXIT_BLOCK = 2
_INFORMING = {
    "sessionstart", "sessionend", "notification", "posttooluse", "posttoolusefailure", "aftertool",
    "preinvocation",
}  # fmt: skip


def main(argv: list[str]) -> int:
    if "-h" in argv or "--help" in argv:
        print(HELP)
        return 0
    agent, event, payload = "".join(argv[:1]), "", b""
    _signal.signal(_signal.SIGALRM, _too_slow)
    _signal.alarm(DEADLINE_SECONDS)
    try:
        flags = _parse(argv)
        event = "".join(flags["--event"][-1:])
        payload = sys.stdin.buffer.read(_MAX_INPUT_BYTES + 1)
        if len(payload) > _MAX_INPUT_BYTES:
            raise DeedboxError(f"the hook's input is over the limit of {_MAX_INPUT_BYTES >> 20} MiB")
        call = dial.begin("/deedbox.v1.Agents/Hook")
        from deedbox.fast import agent_flags  # while the daemon sets the call up

        program = "copilot" if "COPILOT_CLI" in os.environ else agent
        words = agent_flags.command_line(program)
        if program == "copilot":
            agent_flags.add_copilot_rules(flags, words)
        context = dial.context(None, agent, flags["--deny-tool"], flags["--allow-tool"], _folder())
        request = field(HookRequest.CONTEXT, context) + field(HookRequest.INPUT, payload)
        request += field(HookRequest.EVENT, event)
        request += field(HookRequest.AUTO_APPROVE, "".join(flags["--auto-approve"][-1:]))
        for folder in agent_flags.added_folders(program, words):
            request += field(HookRequest.FOLDERS, os.fsencode(folder))
        output = answer_to(call, request).blob(HookResponse.OUTPUT)
        _signal.alarm(0)
    except Exception as error:
        _signal.alarm(0)
        return _fail(agent, event, payload, str(error) or repr(error))
    sys.stdout.buffer.write(output)
    return 0


def _too_slow(*_: object) -> None:
    raise DeedboxError(f"no answer came within {DEADLINE_SECONDS} seconds")


def _folder() -> str:
    # The input says where the agent is, so a folder that a command removed need not end the conversation.
    try:
        return os.getcwd()
    except FileNotFoundError:
        return "/"


def _parse(argv: list[str]) -> dict[str, list[str]]:
    if not argv or argv[0].startswith("-"):
        raise DeedboxError("name an agent first. See deedbox hook --help")
    flags: dict[str, list[str]] = {name: [] for name in _FLAGS}
    words = iter(argv[1:])
    for word in words:
        name, joined, value = word.partition("=")
        if name not in flags:
            raise DeedboxError(f"unknown option {word!r}. See deedbox hook --help")
        if not (value := value if joined else next(words, "")):
            raise DeedboxError(f"{name} needs a value")
        flags[name].append(value)
    return flags


def _fail(agent: str, event: str, payload: bytes, cause: str) -> int:
    """Blocks the tool call in the agent's own way. An event that only informs is let pass."""
    import json

    try:
        given = dict(json.loads(payload))
    except (ValueError, TypeError, RecursionError):
        given = {}
    event = str(event or given.get("hook_event_name") or given.get("hookEventName") or "").lower()
    # Copilot and Antigravity name no event.
    is_call = "toolResult" not in given and given.keys() & {"toolName", "toolCall", "stepIdx"}
    is_news = not event and not is_call and given.keys() & {"sessionId", "conversationId"}
    if event in _INFORMING or is_news:
        print(f"deedbox: {cause}", file=sys.stderr)
        print("{}")
        return 0
    reason = f"deedbox: blocked, because this could not be checked: {cause}"
    print(reason, file=sys.stderr)
    answer: dict[str, object]
    if event == "permissionrequest" and agent != "copilot":
        decision = {"behavior": "deny", "message": reason}
        answer = {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": decision}}
    elif agent == "copilot":
        answer = {"permissionDecision": "deny", "permissionDecisionReason": reason}
    elif agent == "antigravity":
        answer = {"decision": "deny", "reason": reason}
    else:
        if agent == "cursor":
            print(json.dumps({"permission": "deny", "user_message": reason, "agent_message": reason}))
        return _EXIT_BLOCK
    print(json.dumps(answer))
    return 0
