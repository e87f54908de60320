"""Lets an agent ask the person for a grant, an approval or an undo, through its own permission prompt.

The model sends `deedbox allow`, `approve` or `undo` as a shell command. That text is never run. The hook
replaces it with a command that does nothing and says what is asked, and has the agent ask about that.

Trusts: the agent's hook events, which no run can send.
Guarantees: a request is met only after three events for the same tool call: the call itself, the prompt that
the agent showed for it, and its success. An allow rule or a bypass shows no prompt, and a no runs nothing.
"""

import re
import secrets
import shlex
import threading
from collections.abc import Callable

from msgspec import Struct

from deedbox.api.text import printable
from deedboxd.errors import Refusal
from deedboxd.policy.allow_command import OPTIONS, shell_word
from deedboxd.policy.undo.effects import counted
from deedboxd.runs.approvals import Choice, subject
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.undo import undoing
from deedboxd.tools.allow.granting import grant, grant_once
from deedboxd.tools.allow.offers import Offers

_ASKS = re.compile(r"\s*deedbox\s+(allow|approve|undo)(\s|$)")
# An agent is not offered --shared, nor a way to switch off one of the user's own rules.
_KEYS = {"--write": "files.write"} | {
    option: key for key, option in OPTIONS.items() if key != "rules.log_only"
}
_MAX_WAITING = 256
_MAX_SHOWN = 600
_TOO_LONG = "that is too long to show in a prompt. The user must run it in a terminal"
_FORM = (
    "to ask the user, send one command by itself: `deedbox allow` exactly as a denial gave it, with or "
    "without --once, `deedbox approve ID once|session`, or `deedbox undo [--run ID]`. "
    "For anything else, the user must run it in a terminal"
)


class Request(Struct):
    question: str
    # What the person could run in a terminal instead.
    by_hand: str
    # Does it, and returns a line that says so.
    fulfil: Callable[[], str]
    # What the agent runs in place of the model's command.
    command: str = ""
    was_shown: bool = False


def is_request(text: str) -> bool:
    return _ASKS.match(text) is not None


def read_request(text: str, offers: Offers, daemon: Daemon, session: str) -> Request:
    """Refuses anything but one plain grant, approval or undo that fits in a prompt."""
    try:
        _, name, *words = shlex.split(text)
    except ValueError:
        raise Refusal(_FORM) from None
    if re.search("[$`]", text):  # no shell expands it
        raise Refusal(_FORM)
    if name == "undo":
        request = _for_undo(words, offers, daemon)
    elif name == "approve":
        request = _for_approval(words, daemon, session)
    else:
        request = _for_grant(words, offers, daemon, session)
    request.question = printable("Deedbox: " + request.question)
    if len(request.question) > _MAX_SHOWN:
        raise Refusal(_TOO_LONG)
    # The random part keeps a saved "don't ask again" from matching, and tells two requests apart.
    request.command = f": {shell_word(request.question)} {secrets.token_hex(4)}"
    return request


def _for_grant(words: list[str], offers: Offers, daemon: Daemon, session: str) -> Request:
    is_once = "--once" in words
    offer = offers.for_word(*_word_and_key([word for word in words if word != "--once"]))
    if offer.held:
        raise Refusal(_TOO_LONG)

    def fulfil() -> str:
        if is_once:
            grant_once(offers, daemon.brief_grants, offer.settings, session)
            return f"the next command may {offer.opens}."
        grant(offers, offer.settings, shared=False)
        return f"runs in this project may now {offer.opens}."

    whom = "just once, let the next command" if is_once else "from now on, let runs in this project"
    link = f"{offer.link} is a link, which a run could have made." if offer.link else ""
    question = " ".join(filter(None, (f"{whom} {offer.opens}?", link, offer.warning)))
    return Request(question, offer.command + " --once" * is_once, fulfil)


def _for_approval(words: list[str], daemon: Daemon, session: str) -> Request:
    if not words or words[1:] not in ([], ["once"], ["session"]):
        raise Refusal(_FORM)
    choice: Choice = "session" if "session" in words[1:] else "once"
    pending = daemon.approvals.find(words[0])
    if not pending.is_in(session):
        raise Refusal("that is another session's question. The user must answer it in a terminal")
    deed = pending.asked.deed

    def fulfil() -> str:
        daemon.approvals.answer(pending.id, choice)
        return f"approved {pending.brief()}. If it was denied, run the command again."

    program = f" ({deed.target})" if deed.kind == "exec" else ""
    question = (
        f"just once, approve `{subject(deed)}`{program}{pending.place()}, which {deed.rule} asks about?"
    )
    if choice == "session":
        question = f"for the rest of this conversation, approve what {deed.rule} asks about, such as "
        question += f"`{subject(deed)}`?"
    question += f" Note: {deed.note}" if deed.note else ""
    return Request(question, f"deedbox approve {pending.id} {choice}", fulfil)


def _for_undo(words: list[str], offers: Offers, daemon: Daemon) -> Request:
    """The run is chosen now, so that the yes is for the one that was shown."""

    def undo(wish: undoing.Wish) -> undoing.Undone:
        return undoing.undo(daemon.records, daemon.folders, offers.context, wish)

    if words and (len(words), words[0]) != (2, "--run"):
        raise Refusal(_FORM)
    preview = undo(undoing.Wish(run=words[1] if words else "", dry_run=True))
    if preview.project != offers.project.root or len(preview.pasts) != 1:
        raise Refusal("that is not one run of this project. The user must undo it in a terminal")
    header = preview.pasts[0].header

    def fulfil() -> str:
        done = undo(undoing.Wish(run=header.run))
        lost = f" The old content of {len(done.lost)} files was not kept." if done.lost else ""
        return f"run {header.run} was undone.{lost}"

    counts = ", ".join(f"{count:,} {kind}" for kind, count in counted(preview.effects).items())
    ends = " That ends its processes." if preview.ended else ""
    question = f"undo the run `{header.command[:200]}` ({counts})?{ends}"
    return Request(question, f"deedbox undo --run {header.run}", fulfil)


def _word_and_key(words: list[str]) -> tuple[str, str]:
    if len(words) == 1 and words[0].startswith("--"):
        words = words[0].split("=", 1)
    if len(words) == 1 and not words[0].startswith("-"):
        return words[0], ""
    if len(words) == 2 and words[0] in _KEYS:
        return words[1], _KEYS[words[0]]
    raise Refusal(_FORM)


class GrantRequests:
    """The requests that wait for a person, by session and tool call."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[tuple[str, str], Request] = {}

    def add(self, session: str, call: str, request: Request) -> None:
        with self._lock:
            self._waiting[session, call] = request
            if len(self._waiting) > _MAX_WAITING:  # no event tells of a no
                del self._waiting[next(iter(self._waiting))]

    def note_prompt(self, session: str, command: str) -> bool:
        """The agent is about to ask about this command. Returns whether it stands for a request."""
        with self._lock:
            for (owner, _), request in self._waiting.items():
                if (owner, request.command) == (session, command):
                    request.was_shown = True
                    return True
        return False

    def take(self, session: str, call: str) -> Request | None:
        with self._lock:
            return self._waiting.pop((session, call), None)
