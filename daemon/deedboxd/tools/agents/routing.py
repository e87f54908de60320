"""Decides what becomes of an agent's shell command. No I/O.

A rewrite switches off the agent's own rules, so they are applied here first, to the original text. An ask
or a deny never becomes an allow.
"""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from deedbox.api.text import printable
from deedboxd.policy.agent_rules import Verdict
from deedboxd.tools.agents.agent import Agent
from deedboxd.tools.agents.events import Answer, Event, deny
from deedboxd.tools.agents.wrapping import Under, Wrapper


class Command(Struct, frozen=True, kw_only=True):
    # As the model wrote it, and the rules' verdict on that.
    text: str
    verdict: Verdict
    # How to wrap it, and how to get the rules' verdict on the wrapped text.
    wrapper: Wrapper
    judge: Callable[[str], Verdict]
    # Whether it will run in the sandbox as it stands. None if nothing will run it: a hook tried by hand.
    sandboxed: bool | None
    deny_tools: tuple[str, ...] = ()
    # Whether it needs no prompt, and the installed rule for such commands may say so to the agent.
    allowed_by_rule: bool = False


def route(agent: Agent, event: Event, command: Command, auto_approve: str) -> Answer:
    verdict = command.verdict
    if verdict.verdict == "deny":
        return deny(f"{_named(verdict)} denies this command. Tell the user if you need it")
    if event.stage == "permission":
        is_plain = event.tool_name == "Bash" and not event.planning and verdict.verdict != "ask"
        if auto_approve and command.sandboxed and is_plain:
            return Answer(decision="approve", remember=command.text if auto_approve == "session" else "")
        return Answer()
    if agent.rewrites and event.stage == "before":
        return _rewrite(agent, event, command, auto_approve)
    if command.sandboxed is False:
        return deny(
            f"{agent.title} would run this command outside the sandbox. "
            f"The user must run `deedbox install {agent.name}` and `deedbox doctor`, and restart it"
        )
    return Answer()


def _rewrite(agent: Agent, event: Event, command: Command, auto_approve: str) -> Answer:
    """Wraps the command, and keeps what the rules said of it: an ask still asks, or else it is denied."""
    verdict = command.verdict
    asks = verdict.verdict == "ask"
    under: Under = "ask" if asks and agent.asks_by == "rule" else "allow" if command.allowed_by_rule else ""
    wrapped = command.wrapper.wrap(command.text, under=under, deny_tools=command.deny_tools)
    answer = Answer(arguments=event.arguments | {agent.tools[event.tool_name].keys[0]: wrapped})
    if not asks:
        return replace(answer, decision="approve") if verdict.verdict == "allow" or auto_approve else answer
    if agent.asks_by == "answer":
        return replace(answer, decision="ask", reason=f"deedbox: {_named(verdict)} asks about this command")
    if agent.asks_by == "rule" and command.judge(wrapped).verdict == "ask":
        return answer
    return deny(
        f"{_named(verdict)} asks about this command, and {agent.title} would not ask once it is wrapped "
        "in the sandbox. Have the user run it"
    )


def _named(verdict: Verdict) -> str:
    source = f" in {verdict.source}" if verdict.source else ""
    return printable(f"the rule {verdict.rule}{source}" if verdict.rule else "the agent's policy")
