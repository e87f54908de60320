"""Lets an agent ask the person for a grant, through the agent's own permission prompt.

The model sends `deedbox allow ...` as a shell command. That text is never run. The hook replaces it with a
command that does nothing and says what the grant opens, and has the agent ask about that.

Trusts: the agent's hook events, which no run can send.
Guarantees: a grant is made only after three events for the same tool call: the call itself, the prompt that
the agent showed for it, and its success. An allow rule or a bypass shows no prompt, and a no runs nothing.
"""

import re
import secrets
import shlex
import threading

from msgspec import Struct

from deedbox.api.text import printable
from deedboxd.errors import Refusal
from deedboxd.policy.allow_command import OPTIONS, shell_word
from deedboxd.tools.allow.offer import Offer
from deedboxd.tools.allow.offers import Offers

_ASKS = re.compile(r"\s*deedbox\s+allow(\s|$)")
# An agent is not offered --shared, nor a way to switch off one of the user's own rules.
_KEYS = {"--write": "files.write"} | {
    option: key for key, option in OPTIONS.items() if key != "rules.log_only"
}
_MAX_WAITING = 256
_MAX_SHOWN = 400
_FORM = (
    "to ask the user for a grant, send one `deedbox allow` command by itself, exactly as a denial gave it. "
    "For anything else, the user must run it in a terminal"
)


class Request(Struct):
    offer: Offer
    # What the agent runs in place of the model's command.
    command: str
    was_shown: bool = False


def asks_for_grant(text: str) -> bool:
    return _ASKS.match(text) is not None


def read_request(text: str, offers: Offers) -> Request:
    """Refuses anything but one plain grant that fits in a prompt."""
    offer = offers.for_word(*_word_and_key(text))
    if offer.held or len(offer.opens) > _MAX_SHOWN:
        raise Refusal("that is too long to show in a prompt. The user must run it in a terminal")
    # The random part keeps a saved "don't ask again" from matching, and tells two requests apart.
    return Request(offer, f": {shell_word(question(offer))} {secrets.token_hex(4)}")


def question(offer: Offer) -> str:
    link = f"{offer.link} is a link, which a run could have made." if offer.link else ""
    parts = (f"Deedbox: from now on, let runs in this project {offer.opens}?", link, offer.warning)
    return printable(" ".join(filter(None, parts)))


def _word_and_key(text: str) -> tuple[str, str]:
    try:
        words = shlex.split(text)[2:]
    except ValueError:
        raise Refusal(_FORM) from None
    if len(words) == 1 and words[0].startswith("--"):
        words = words[0].split("=", 1)
    if re.search("[$`]", text) is None:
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
