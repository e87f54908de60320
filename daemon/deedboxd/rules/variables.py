"""Reads shell text for the variables that it takes from its environment."""

import re
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from deedboxd.rules.scripts_run import MOST_NESTED, SHELL, nested_text
from deedboxd.rules.shell import MAX_BYTES, parse, syntax_tree

if TYPE_CHECKING:
    from tree_sitter import Node

_SETTERS = (b"read", b"mapfile", b"readarray")


def mentioned(text: str, names: Collection[str]) -> set[str]:
    """The names that stand in the text as whole words, in any language."""
    return {name for name in names if name in text and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)}


def expanded(text: str, names: Collection[str], depth: int = 0) -> set[str]:
    """The names that a shell would expand before the text itself has set them.

    Single quotes keep a name from being expanded, unless they hold the text of another shell.
    """
    names = mentioned(text, names)
    if not names:
        return set()
    source = text.encode(errors="surrogateescape")
    root = syntax_tree(source) if len(source) <= MAX_BYTES and depth < MOST_NESTED else None
    if root is None or root.has_error:
        return {name for name in names if re.search(rf"\$\{{?[#!]?{re.escape(name)}(?!\w)", text)}
    found: set[str] = set()
    inherited = set(names)
    for _, name, is_set in sorted(_uses(root, depth, names)):
        if is_set:
            inherited.discard(name)
        elif name in inherited:
            found.add(name)
    return found


def is_tested(text: str, name: str) -> bool:
    """Whether a script provides for the variable's absence, as `${NAME:-x}` and `[ -n "$NAME" ]` do."""
    name = re.escape(name)
    tests = (
        rf"\$\{{{name}:?[-+=?]",
        rf"(-[nz]|\[|\btest|\bcase) +\"?x?\$\{{?{name}\b",
        rf"-v +{name}\b",
        r"(?m:^\s*set +(-\w*u|-o +nounset))",
    )
    return re.search("|".join(tests), text) is not None


def _uses(root: "Node", depth: int, names: set[str]) -> Iterator[tuple[int, str, bool]]:
    """Where each name is used or set, and whether it is set there."""
    waiting = [(root, root)]
    while waiting:
        node, parent = waiting.pop()
        waiting += ((child, node) for child in node.children)
        if node.type == "variable_assignment":
            # One before a command holds for that command alone, and `+=` keeps the old value.
            name, operator = node.children[:2]
            if parent.type != "command" or operator.type == "+=":
                yield node.end_byte, _text(name), operator.type == "="
        elif node.type == "variable_name":
            if parent.type in ("for_statement", "unset_command"):
                yield node.end_byte, _text(node), True
            elif parent.type not in ("variable_assignment", "declaration_command"):
                yield node.start_byte, _text(node), False
        elif node.type == "command_name" and node.text in _SETTERS:
            yield from ((word.end_byte, _text(word), True) for word in parent.named_children)
        elif node.type == "command":
            yield from ((node.start_byte, name, False) for name in _in_nested_shell(node, depth, names))
        elif node.type == "heredoc_body" and parent.parent and _starts_a_shell(parent.parent):
            yield from ((node.start_byte, name, False) for name in expanded(_text(node), names, depth + 1))


def _in_nested_shell(node: "Node", depth: int, names: set[str]) -> set[str]:
    text = _text(node)
    if not mentioned(text, names):
        return set()
    for command in parse(text).commands[:1]:
        words = [word.value for word in command.words]
        inner = nested_text(words)
        given = {word.partition("=")[0] for word in (*command.assignments, *words) if word != inner}
        return expanded(inner, names - given, depth + 1)
    return set()


def _starts_a_shell(statement: "Node") -> bool:
    return any(SHELL.fullmatch(word.rpartition("/")[2]) for word in _text(statement).split()[:1])


def _text(node: "Node") -> str:
    return (node.text or b"").decode(errors="surrogateescape")
