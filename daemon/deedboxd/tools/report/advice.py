"""Says what to change about the misses of one rule. No I/O."""

from collections.abc import Collection

from deedboxd.tools.report import routes

# A wider rule would have seen these in the text.
_IN_THE_TEXT = {routes.OPTIONS, routes.OTHER_OPTIONS, routes.RUNNER}
# The project's own files chose the deed, and may be right to.
_IN_A_FILE = {routes.BUILD_TOOL, routes.PACKAGE_SCRIPT, routes.SCRIPT}


def advice_for(miss: str, ways: Collection[str], let_through: bool, lifting: str | None) -> str:
    """`ways` are the misses' routes, and `lifting` is the command that would permit the first of them."""
    sentences = []
    if let_through:
        sentences.append("Some were let through. To stop them, leave audit mode and empty rules.log_only.")
    if miss == "uncovered":
        sentences.append("No rule covers this, so the agent is not told until it tries.")
        sentences.append(
            f"If it is wanted: {lifting}" if lifting else "If it is unwanted, give the agent a rule."
        )
        return " ".join(sentences)
    if not _IN_THE_TEXT.isdisjoint(ways):
        sentences.append("A wider rule would see other options and runners: deedbox compare --patch.")
    if set(ways) - _IN_THE_TEXT:
        sentences.append("Only the sandbox sees " + ("the rest." if _IN_THE_TEXT & set(ways) else "these."))
    if lifting and not _IN_A_FILE.isdisjoint(ways):
        sentences.append(f"If the project's own scripts are meant to do this: {lifting}")
    return " ".join(sentences)
