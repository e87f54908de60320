"""A policy that a caller gives with its call, as JSON with a profile's keys."""

import msgspec

from deedboxd.config.layers import Reader, built_in_names
from deedboxd.errors import Refusal
from deedboxd.policy.layer import read_layer
from deedboxd.policy.profile import Setting

SOURCE = "the inline policy"
MAX_CHARACTERS = 1 << 20


def inline_settings(text: str, home: str) -> tuple[Setting, ...]:
    """Raises Refusal for whatever a profile's file would be refused for."""
    if not text:
        return ()
    if len(text) > MAX_CHARACTERS:
        raise Refusal(f"{SOURCE} has more than the limit of {MAX_CHARACTERS:,} characters")
    try:
        document = msgspec.json.decode(text, type=dict[str, object])
    except (msgspec.DecodeError, RecursionError) as error:
        raise Refusal(f"{SOURCE} must be a JSON object with a profile's keys: {error}") from None
    layer, extended = read_layer(document, SOURCE), Reader(home)
    for name in layer.extends:
        if name not in built_in_names():
            raise Refusal(
                f"{SOURCE} can extend only {', '.join(built_in_names())}. Give {name[:200]!r} as the profile"
            )
        if name != "default":
            extended.add_named(name, "/")
    return (*extended.settings, *layer.settings)
