"""Reads the options that the agent which started this hook was itself started with.

They are the user's word, since the agent's commands run in the sandbox and can start no hook outside it.
"""

import os

_ANCESTORS = 6
_FOLDER_OPTIONS = {
    "claude": "--add-dir",
    "codex": "--add-dir",
    "copilot": "--add-dir",
    "gemini": "--include-directories",
}


def ancestors() -> list[tuple[int, list[str]]]:
    """The nearest processes above this one, each with its command line."""
    pid, found = os.getppid(), []
    for _ in range(_ANCESTORS):
        try:
            with open(f"/proc/{pid}/cmdline", "rb", buffering=0) as cmdline:
                found.append((pid, os.fsdecode(cmdline.readall()).split("\0")))
            with open(f"/proc/{pid}/stat", "rb", buffering=0) as stat:
                pid = int(stat.readall().rpartition(b")")[2].split()[1])
        except OSError:
            break
    return found


def command_line(agent: str) -> list[str]:
    """That of the nearest ancestor which is the agent's program, up to any `--`. Empty if none is."""
    for _, words in ancestors():
        program, *rest = [word.rpartition("/")[2] for word in words if not word.startswith("-")] or [""]
        script = rest[0] if rest and "-c" not in words[1:2] else ""
        if program.startswith(agent) or script.startswith(agent):
            return words[: words.index("--")] if "--" in words else words
    return []


def values(words: list[str], option: str, takes_many: bool = True) -> list[str]:
    """What follows each use of the option."""
    found, is_open = [], False
    for word in words:
        if word.startswith("-"):
            name, _, value = word.partition("=")
            is_open = name == option and not value
            found += [value] if name == option and value else []
        elif word and is_open:
            found.append(word)
            is_open = takes_many
    return found


def added_folders(agent: str, words: list[str]) -> list[str]:
    """The folders that the agent was given to work in, as they were typed."""
    given = values(words, _FOLDER_OPTIONS.get(agent, ""), takes_many=agent == "claude")
    if agent == "gemini":
        return [folder.strip() for listed in given for folder in listed.split(",")]
    return given


def add_copilot_rules(flags: dict[str, list[str]], words: list[str]) -> None:
    """Adds the rules on the command line of the Copilot that called, since a rewrite switches them off."""
    for name in ("--deny-tool", "--allow-tool"):
        flags[name] += values(words, name)
    urls = (url for listed in values(words, "--allow-url") for url in listed.split(","))
    flags["--allow-tool"] += (f"url({url})" for url in urls)
    if not {"--allow-all-tools", "--allow-all", "--yolo"}.isdisjoint(words):
        flags["--allow-tool"].append("write")
