"""Decides what a run may have signed, and recognises a signer that was refused its key."""

import re

from deedboxd.policy.deeds import Deed

FORMATS = ("ssh", "openpgp")
MAX_OBJECT_BYTES = 1 << 20

_GIT_OBJECT = re.compile(rb"tree [0-9a-f]{40,64}\n(parent|author) |object [0-9a-f]{40,64}\ntype ")


def is_git_object(content: bytes) -> bool:
    """Whether it is a commit or a tag. No challenge of a login, and no mail or package, starts that way."""
    return len(content) <= MAX_OBJECT_BYTES and _GIT_OBJECT.match(content) is not None


def signing_key(value: object) -> str:
    """Checks a profile's entry."""
    kind, _, key = value.partition(":") if isinstance(value, str) else ("", "", "")
    if kind not in FORMATS or not key or not key.isprintable():
        raise ValueError('a key looks like "ssh:/home/you/.ssh/key.pub" or "openpgp:KEY-ID"')
    return f"{kind}:{key}"


def is_signing(deed: Deed) -> bool:
    """Whether the deed is that of ssh-keygen or gpg, as git starts them to sign."""
    words = deed.argv[1:]
    return deed.kind != "exec" and (words[:4] == ("-Y", "sign", "-n", "git") or "-bsau" in words)
