"""What a GraphQL request would do, read strictly: whatever is unusual counts as unknown."""

import json
import re

_TOKEN = re.compile(
    r"""[ \t\r\n,]+ | \#[^\r\n]*(?!\r[^\n])(?=[\r\n]|\Z)
    | ( [A-Za-z_][A-Za-z0-9_]* | -?[0-9][0-9.eE+-]* | \.\.\. | [!$&():=@\[\]{|}]
      | "(?!"")(?>(?:[^"\\\r\n]++|\\.)*)" )""",
    re.VERBOSE,
)


def operations(body: bytes, content_type: str) -> frozenset[str] | None:
    """`query` for each operation that only reads, and the name of each mutation. None if unknown."""
    media_type = content_type.partition(";")[0].strip().lower()
    # `curl -d` labels JSON as a form. That is harmless unless the body is a form as well.
    plain_form = media_type in ("", "application/x-www-form-urlencoded") and not re.search(b"[&;]", body)
    if media_type != "application/json" and not plain_form:
        return None
    try:
        payload = json.loads(body.decode(), object_pairs_hook=_unique)
        found: set[str] = set()
        for item in payload if isinstance(payload, list) else [payload]:
            if not set(item) <= {"query", "variables", "operationName"}:
                return None
            found |= _read_document(_tokens(item["query"]))
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    return frozenset(found) or None


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(result := dict(pairs)) != len(pairs):
        raise ValueError("a repeated key")
    return result


def _tokens(document: str) -> list[str]:
    """The document's tokens, without whatever stands in parentheses."""
    tokens, at, depth = [], 0, 0
    while at < len(document):
        if not (match := _TOKEN.match(document, at)):
            raise ValueError("not a token")
        at, token = match.end(), match[1]
        depth += (token == "(") - (token == ")")
        if depth < 0:
            raise ValueError("unbalanced")
        if token and token != ")" and not depth:
            tokens.append(token)
    if depth:
        raise ValueError("unbalanced")
    return tokens


def _read_document(tokens: list[str]) -> set[str]:
    found, kind, depth = set(), None, 0
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if kind is None:
            kind = "query" if token == "{" else token
            if kind not in ("query", "mutation", "fragment"):
                raise ValueError("another kind of definition")
            if kind == "query":
                found.add(kind)
        if token == "{":
            depth += 1
        elif token == "}":
            depth -= 1
            kind = kind if depth else None
        elif kind == "mutation" and depth == 1 and not {before, token} & {"@"} and ":" not in (token, after):
            if token == "query" or not token.isidentifier():
                raise ValueError("a fragment could hide any mutation")
            found.add(token)
    if kind is not None:
        raise ValueError("unbalanced")
    return found
