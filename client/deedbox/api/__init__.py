"""What the client and the daemon share: the API, the folders, the errors and a few names.

It is all of the client that the daemon imports. (The GitHub Action's programs are clients, and import more.)
This module imports nothing, so it costs no start-up time.
"""

VERSION = "0.1.0"

EXIT_TIMEOUT = 124
EXIT_FAILED = 125

# Inside a run, this holds its id.
RUN_VARIABLE = "DEEDBOX_RUN"
# Where an agent's commands ask about their own session.
INQUIRY_SOCKET = "/dev/deedbox-inquiries"
# Where a whole agent that runs inside finds what takes the place of the installed scripts.
AGENT_SCRIPTS = "/dev/deedbox/bin"
# Comes before the name of a variable that is meant for a sandboxed MCP server, and not for its wrapper.
PASSED_PREFIX = "DEEDBOX_PASS_"

# Where Deedbox looks for a program to start outside. A caller's PATH may hold a folder that a run wrote.
SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin:/nix/var/nix/profiles/default/bin"

# The trailer in which a failed file call names the system's error.
ERRNO_TRAILER = "deedbox-errno"

MAX_MESSAGE_BYTES = 16 * 1024 * 1024
# Of the lines of `deedbox log --json`. A field can be added without raising it.
EXPORT_VERSION = 1
_MAX_ID = 48


class DeedboxError(Exception):
    """Deedbox refused or failed. The message names the cause."""


class DaemonGone(DeedboxError):
    """The daemon stopped, died or hung during a call."""

    def __init__(self, message: str = "the daemon stopped before it had answered") -> None:
        super().__init__(message)


def conversation_session(agent: str, conversation: str) -> str:
    """The name of a conversation's session. An id that is long, or not a plain word, is hashed."""
    is_plain = conversation.isascii() and conversation.replace("-", "").isalnum()
    if len(conversation) > _MAX_ID or not is_plain:
        import hashlib

        conversation = hashlib.sha256(conversation.encode(errors="surrogatepass")).hexdigest()[:32]
    return f"{agent}-{conversation}"
