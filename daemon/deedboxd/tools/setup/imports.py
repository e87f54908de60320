"""Reads the settings files of other sandboxes."""

import os

from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.policy.context import Context, Project
from deedboxd.policy.importing import Import, sandbox_block
from deedboxd.rules.documents import load_json


def read_imports(project: Project, context: Context, given: str) -> list[Import]:
    """The file that was given, or else each of the usual ones that has sandbox settings."""
    claude = os.path.realpath(context.env.get("CLAUDE_CONFIG_DIR") or context.home + "/.claude")
    usual = [
        context.home + "/.srt-settings.json",
        claude + "/settings.json",
        project.root + "/.srt-settings.json",
        project.root + "/.claude/settings.json",
        project.root + "/.claude/settings.local.json",
    ]
    # Relative paths in Claude Code's user settings start beside the file.
    base = "~/.claude" if claude == context.home + "/.claude" else claude
    found = []
    for path in [os.path.normpath(os.path.join(context.cwd, given))] if given else dict.fromkeys(usual):
        content = disk.read(path)
        if content is None and given:
            raise Refusal(f"there is no file {path}")
        document = None if content is None else _parse(content, path)
        if given or sandbox_block(document) is not None:
            is_users = os.path.realpath(os.path.dirname(path)) == claude
            found.append(Import(document, path, context.home, base if is_users else None))
    if not found:
        raise Refusal(f"found no sandbox settings in {', '.join(usual)}: name the file to import")
    return found


def _parse(content: bytes, path: str) -> object:
    try:
        return load_json(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise Refusal(f"{path} is not UTF-8: save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{path}: not valid JSON: {error}") from None
