"""A hook's question and its answer in the form that every agent shares, and helpers for their JSON."""

from typing import Any, Literal, TypeVar

from msgspec import Struct

from deedboxd.errors import Refusal

T = TypeVar("T")
Json = dict[str, Any]

# `before` can rewrite a tool call. `launch` comes after any rewrite, and can only refuse.
Stage = Literal["start", "before", "launch", "permission", "notification", "after", "end"]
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
    # The tool call's id, and after a call, its command if it ran to a good end.
    call: str = ""
    succeeded: str = ""
    # Whether an `ask` is sure to be put to a person, and nothing but their answer can settle it.
    is_attended: bool = False


class Answer(Struct, frozen=True, kw_only=True):
    """`pass` leaves the decision to the agent. `approve` skips its prompt."""

    decision: Literal["pass", "approve", "ask", "deny"] = "pass"
    reason: str = ""
    # The tool call's new arguments, all of them.
    arguments: Json | None = None
    # Text for the model.
    note: str = ""
    # Text for the agent's screen, which the person sees.
    shown: str = ""
    # A command that the agent need not ask about again in this conversation.
    remember: str = ""


def deny(reason: str) -> Answer:
    return Answer(decision="deny", reason="deedbox: " + reason)


def member(holder: Json, key: str, kind: type[T], default: T | None = None) -> T:
    """A field of a hook's input. Without a default, it must be there."""
    value: Any = holder.get(key)
    if value is None and default is not None:
        return default
    if not isinstance(value, kind):
        wanted = {"str": "text", "dict": "an object", "list": "a list"}[kind.__name__]
        raise Refusal(f"{key} in the hook's input is {'missing' if value is None else 'not ' + wanted}")
    return value


def first_folder(payload: Json, key: str) -> str:
    folders: list[object] = member(payload, key, list, [])
    return folders[0] if folders and isinstance(folders[0], str) else ""


def present(**fields: object) -> Json:
    """The fields that have a value."""
    return {key: value for key, value in fields.items() if value}
