"""A hook's question and its answer, in the form that every agent shares."""

from typing import Any, Literal

from msgspec import Struct

Json = dict[str, Any]

# `before` can rewrite a tool call. `launch` comes after any rewrite, and can only refuse.
Stage = Literal["start", "before", "launch", "permission", "notification", "after"]
Use = Literal["shell", "other shell", "read", "search", "write", "delete", "patch", "fetch"]
# `once` approves each prompt for a sandboxed command. `session` also has the agent remember it.
AutoApprove = Literal["", "once", "session"]


class Tool(Struct, frozen=True):
    """What one of an agent's tools does, and the arguments that may hold its command, path or URL."""

    use: Use
    keys: tuple[str, ...]


class Event(Struct, frozen=True, kw_only=True):
    # The agent's own name for the event.
    name: str
    stage: Stage
    conversation: str
    # Where the conversation began, as far as this event tells. No tool call can choose it.
    origin: str
    # Where the tool call acts.
    cwd: str
    tool_name: str = ""
    arguments: Json = {}
    # A notification's text, if it is about a permission prompt.
    message: str = ""
    planning: bool = False


class Answer(Struct, frozen=True, kw_only=True):
    """`pass` leaves the decision to the agent. `approve` skips its prompt."""

    decision: Literal["pass", "approve", "ask", "deny"] = "pass"
    reason: str = ""
    # The tool call's new arguments, all of them.
    arguments: Json | None = None
    # Text for the model.
    note: str = ""
    # A command that the agent need not ask about again in this conversation.
    remember: str = ""


def deny(reason: str) -> Answer:
    return Answer(decision="deny", reason="deedbox: " + reason)
