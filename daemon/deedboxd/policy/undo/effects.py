"""The changes of a replay as a person sees them: paths that were added, changed, moved and removed."""

from collections import Counter
from typing import Literal

from msgspec import Struct

from deedboxd.policy.output_names import is_in_git, looks_built
from deedboxd.policy.undo.replay import Node


class Effect(Struct, frozen=True, gc=False):
    """A file that was replaced by a new one is `changed`."""

    kind: Literal["added", "changed", "moved", "removed"]
    # Where it was, or for an added one where it is.
    path: str
    old: Node | None
    new: Node | None


def effects(nodes: list[Node]) -> list[Effect]:
    made = {node.path or "": node for node in nodes if node.made}
    found = []
    for node in nodes:
        if node.removed:
            new = made.pop(node.slot, None) if made else None
            found.append(Effect("changed" if new else "removed", node.origin, node, new))
        elif not node.made:
            found.append(Effect("moved" if node.moved else "changed", node.origin, node, node))
    found += (Effect("added", path, None, node) for path, node in made.items())
    return sorted(found, key=lambda effect: effect.path)


def counted(found: list[Effect]) -> dict[str, int]:
    """How many there are of each kind. Those in git's own folders count as `git`."""
    return dict(Counter("git" if is_in_git(effect.path) else effect.kind for effect in found))


def listed(found: list[Effect], project: str, most: int) -> list[tuple[str, str, str]]:
    """The kind, the path and any new path of those outside git's folders. Build output comes last."""
    outside = [effect for effect in found if not is_in_git(effect.path)]
    outside.sort(key=lambda effect: looks_built(effect.path, project))
    return [
        (effect.kind, effect.path, (effect.new and effect.kind == "moved" and effect.new.path) or "")
        for effect in outside[:most]
    ]
