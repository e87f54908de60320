"""Finds the simple commands in shell text, with tree-sitter-bash, as the agents do.

Nothing here recurses, and the work is bounded: text that is too long, or too slow to parse, is cut at its
operators instead, so that deny rules still see its plain commands.
"""

import re
import time
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from tree_sitter import Language, Node, Point

MAX_BYTES = 256 * 1024
_PARSE_SECONDS = 0.5
# A command inside a substitution is also part of each command round it. This bounds the copies.
_LONGEST_NESTED = 2048
_COMMANDS = frozenset({"command", "declaration_command", "unset_command"})
_REDIRECTS = frozenset({"file_redirect", "herestring_redirect", "heredoc_redirect"})
SUBSTITUTIONS = frozenset({"command_substitution", "process_substitution"})
_QUOTED_ESCAPE = re.compile(r'\\(?:\n|([$`"\\]))')
_ESCAPE = re.compile(r"\\(?:\n|(.))")
# Claude Code follows variables only in text that has none of these.
_OBSCURE = re.compile(r"\$[({']|`|[<>]\(")
_ONE_WORD = re.compile(r"[^\s*?\[]+")


class Word(Struct, frozen=True):
    raw: str
    # Without its quotes, and with the variables that the text itself set to one word filled in.
    value: str
    # False when part of it is known only once it runs.
    known: bool = True


class Redirect(Struct, frozen=True):
    operator: str
    target: Word


class Command(Struct, frozen=True):
    # As it was typed, with its assignments, and without the redirections that follow it.
    text: str
    words: tuple[Word, ...]
    assignments: tuple[str, ...] = ()


class Script(Struct, frozen=True):
    commands: tuple[Command, ...]
    redirects: tuple[Redirect, ...] = ()
    # The type of every node in the tree, operators included.
    syntax: frozenset[str] = frozenset()
    parsed: bool = True

    def file_redirects(self) -> list[Redirect]:
        """The redirections that open a file, unlike `2>&1` and `>/dev/null`."""
        return [
            each
            for each in self.redirects
            if each.target.value != "/dev/null"
            and not (each.operator.endswith("&") and re.fullmatch(r"\d+|-", each.target.value))
        ]


@lru_cache(maxsize=4)
def parse(text: str) -> Script:
    source = text.encode(errors="surrogateescape")
    root = syntax_tree(source) if len(source) <= MAX_BYTES else None
    if root is None:
        return Script(tuple(_cut_at_operators(text)), parsed=False)
    return _Reader(source, follows_variables=not _OBSCURE.search(text)).read(root)


@cache
def _language() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def syntax_tree(source: bytes) -> "Node | None":
    from tree_sitter import Parser

    parser = Parser(_language())
    if len(source) <= 1024:
        return parser.parse(source).root_node
    # Recovery from errors takes quadratic time. The parser stops once it is given no more text.
    deadline = time.thread_time() + _PARSE_SECONDS

    def feed(offset: int, _: "Point") -> bytes:
        return source[offset : offset + 512] if time.thread_time() < deadline else b""

    root = parser.parse(feed).root_node
    return root if time.thread_time() < deadline else None


def _cut_at_operators(text: str) -> Iterator[Command]:
    for part in dict.fromkeys(map(str.strip, re.split(r"[;&|()`\n]+", text))):
        if part:
            yield Command(part, tuple(Word(word, word.strip("'\"")) for word in part.split(maxsplit=64)))


class _Reader:
    def __init__(self, source: bytes, follows_variables: bool) -> None:
        self._follows_variables = follows_variables
        self._source = source
        self._variables: dict[str, str] = {}
        # The grammar takes the words after a redirection for more targets. They are the command's.
        self._strays: dict[int, list[Node]] = {}

    def read(self, root: "Node") -> Script:
        commands: list[Command] = []
        redirects: list[Redirect] = []
        syntax = set()
        pending = [(root, "", 0)]
        while pending:
            node, parent, depth = pending.pop()
            kind = node.type
            syntax.add(kind)
            if kind in _COMMANDS:
                commands.append(self._command(node, depth))
            elif kind == "redirected_statement":
                self._note_strays(node)
            elif kind == "variable_assignment" and parent != "command":
                self._assign(node)
            elif kind == "file_redirect" and (target := node.child_by_field_name("destination")):
                operator = next(child.type for child in node.children if not child.is_named)
                redirects.append(Redirect(operator, self._word([target], depth)))
            elif kind == "heredoc_start" and not re.search(r"""['"\\]""", self._text(node)):
                syntax.add("expanding_heredoc")
            depth += kind in SUBSTITUTIONS
            pending += ((child, kind, depth) for child in reversed(node.children))
        return Script(tuple(commands), tuple(redirects), frozenset(syntax), not root.has_error)

    def _text(self, node: "Node", depth: int = 0) -> str:
        end = (
            min(node.end_byte, node.start_byte + max(64, _LONGEST_NESTED // depth))
            if depth
            else node.end_byte
        )
        return self._source[node.start_byte : end].decode(errors="surrogateescape")

    def _note_strays(self, statement: "Node") -> None:
        body = statement.child_by_field_name("body")
        while body and body.type in ("list", "pipeline", "negated_command"):
            body = body.named_children[-1]
        if body:
            for redirect in statement.children_by_field_name("redirect"):
                strays = redirect.children_by_field_name("destination")[1:]
                self._strays.setdefault(body.id, []).extend(
                    strays + redirect.children_by_field_name("argument")
                )

    def _assign(self, node: "Node") -> None:
        name, value = node.child_by_field_name("name"), node.child_by_field_name("value")
        if name and self._follows_variables:
            word = self._word([value], 1) if value else None
            if word and word.known and _ONE_WORD.fullmatch(word.value) and len(word.value) < 1024:
                self._variables[self._text(name, 1)] = word.value
            else:
                self._variables.pop(self._text(name, 1), None)

    def _command(self, node: "Node", depth: int) -> Command:
        assignments: list[str] = []
        words: list[list[Node]] = []
        for child in [*node.children, *self._strays.get(node.id, ())]:
            if child.type == "variable_assignment" and not words:
                assignments.append(self._text(child, depth))
            elif child.type in _REDIRECTS or child.type == "comment":
                continue
            elif words and self._source[words[-1][-1].end_byte : child.start_byte] in (b"", b"\\\n"):
                words[-1].append(child)
            else:
                words.append([child])
        return Command(
            self._text(node, depth), tuple(self._word(parts, depth) for parts in words), tuple(assignments)
        )

    def _word(self, parts: list["Node"], depth: int) -> Word:
        value, known = [], True
        pending = [(part, False) for part in reversed(parts)]
        while pending:
            node, quoted = pending.pop()
            kind, text = node.type, self._text(node, depth)
            if kind in ("command_name", "concatenation", "string", "translated_string"):
                pending += ((child, quoted or kind == "string") for child in reversed(node.children))
            elif kind == "raw_string":
                value.append(text[1:-1])
            elif kind in ("word", "number", "string_content") or not node.is_named:
                value.append("" if kind == '"' else (_QUOTED_ESCAPE if quoted else _ESCAPE).sub(r"\1", text))
            else:
                filled = self._variables.get(text[1:]) if kind == "simple_expansion" else None
                value.append(filled or text)
                known = known and (filled is not None or kind in ("variable_name", "variable_assignment"))
        return Word("".join(self._text(part, depth) for part in parts), "".join(value), known)
