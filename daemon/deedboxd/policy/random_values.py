"""Finds the random text in a value of a .env file, which is taken for a secret under any name.

Every service names and shapes its keys in its own way, so no list can know them. What is listed here instead
is the random text that is no secret: identifiers, checksums, hosts, paths and what is meant to be published.
"""

import re
from collections.abc import Mapping
from functools import lru_cache

from deedboxd.policy.secret_values import is_local_database, is_made_of_words, is_path, spelt_out

_OPEN_NAME = re.compile(
    r"(^|_)(PUBLIC|PUBLISHABLE|PUB_?KEY|SITE_?KEY|CACHE_KEY|IDS?|SID|ARN|CA|SHA\d*(SUM)?|MD5|CHECKSUM|DIGEST"
    r"|FINGERPRINT|THUMBPRINT|INTEGRITY)(_|$)"
    r"|(^|_)(COMMIT|REVISION|VERSION|RELEASE|BUILD|TAG|IMAGE|MODEL|CLASS|PROJECT|BUCKET|(HOST|USER)?NAME|USER"
    r"|HOSTS?|DOMAINS?|ADDR(ESS)?|FILE|PATH|DIR|HOME)$"
    r"|^(VITE|REACT_APP|VUE_APP|GATSBY)_"  # bundlers put these in the page
)
# In order: a UUID, a commit or an account on a chain, a digest, and Stripe's public kinds.
_OPEN_SHAPE = re.compile(
    r"(?<![A-Za-z0-9])(?:(?i:[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|(0x)?[\da-f]{40})(?![A-Za-z0-9])"
    r"|sha\d{3}[:=-][\w+/]+|(price|prod|pk_live|pk_test)_[A-Za-z0-9]+)"
)
_HOST = re.compile(r"(://(?:[^/@]*+@)?)[^/?#;,]*")
# Prose, JSON or a certificate. Its random text is as likely to be an identifier.
_NO_SINGLE_WORD = re.compile(r"[\s\"']")
_BLOB = re.compile(r"[\w+/.-]++=*")
# A parameter's value, or a step of a path.
_FIELD = re.compile(r"(?<==)[\w+/.%-]++=*+(?![\w:])|[\w+.%-]++")
_HEX = re.compile(r"(0x)?(?=\d*+[a-f])(?=[a-f]*+\d)[\da-f]++", re.IGNORECASE)
_SYLLABLE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
# A token of 20 characters may have a dash or two among them.
_SHORTEST = 18
# Digits alone, or a placeholder of x's, have no more kinds of character.
_FEW_KINDS = 10
# Random text comes to about 0.17, and names such as QwenForCausalLM to about 0.38.
_MOST_VOWELS = 0.25
# Mixed letters and digits come to about 2, and such names to 4 and more.
_LONGEST_MEAN_SYLLABLE = 2.7


def random_text_in(env: Mapping[str, str]) -> set[str]:
    return {part for name, value in env.items() for part in random_parts(name, value)}


@lru_cache(maxsize=1024)
def random_parts(name: str, value: str) -> tuple[str, ...]:
    """The whole value if it is one token, or else its random fields, so that a URL still parses."""
    if _NO_SINGLE_WORD.search(value) or _OPEN_NAME.search(spelt_out(name)):
        return ()
    if is_path(value) or is_local_database(value):
        return ()
    if _BLOB.fullmatch(value):
        return (value,) if _looks_random(_OPEN_SHAPE.sub("", value)) else ()
    return tuple(filter(_looks_random, _FIELD.findall(_OPEN_SHAPE.sub(" ", _HOST.sub(r"\1", value)))))


def _looks_random(text: str) -> bool:
    """Whether, its words aside, it is hex, has few vowels, or keeps changing between cases and digits."""
    rest = "".join(piece for piece in re.findall(r"[A-Za-z0-9]+", text) if not is_made_of_words(piece))
    if len(rest) < _SHORTEST:
        return False
    has_few_vowels = len(re.findall("(?i)[aeiou]", rest)) <= _MOST_VOWELS * len(rest)
    keeps_changing = len(rest) <= _LONGEST_MEAN_SYLLABLE * len(_SYLLABLE.findall(rest))
    return bool(_HEX.fullmatch(rest)) or keeps_changing or (has_few_vowels and len(set(rest)) > _FEW_KINDS)
