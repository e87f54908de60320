"""Words things for a person, and makes hostile text safe to print."""


def printable(text: str) -> str:
    """The text on one line, with control characters and undecodable bytes written as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _escape(char) for char in text)


def _escape(char: str) -> str:
    if "\udc80" <= char <= "\udcff":
        return f"\\x{ord(char) - 0xDC00:02x}"
    return char.encode("unicode_escape").decode()


def shortened(text: str, most: int) -> str:
    """The printable text, with dots in place of what is past `most` characters."""
    return printable(text[:most]) + ("..." if len(text) > most else "")


def number_of(count: int, noun: str) -> str:
    """Such as "1 run" and "2,000 misses"."""
    ending = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{'' if count == 1 else ending}"


def first_few(names: list[str], most: int) -> str:
    """Such as "a, b and 3 more"."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
