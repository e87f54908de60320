"""Which files and settings of a git repository can make git, on the host, start a program."""

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence

from deedbox.api import RUN_VARIABLE
from deedboxd.policy.git_commands import subcommand_of

KeyValue = tuple[str, str]
# A key can have several values.
Values = Mapping[str, tuple[str, ...]]

CONFIG_NAMES = ("config", "config.worktree")

_GIT_DIR = r"\.git(?:/(?:modules|worktrees)(?:/(?!refs/|logs/)[^/]+)+)?"
_IN_GIT_DIR = re.compile(_GIT_DIR + r"\Z")
_CONTROL_FILE = re.compile(
    rf"(?:{_GIT_DIR}/(?:hooks/.+(?<!\.sample)|config|config\.worktree)|\.git/commondir)\Z", re.DOTALL
)
_STEERING = re.compile(
    r"\.git/(?:modules/.*/)?(?:refs|reftable|packed-refs|HEAD|worktrees|rebase-merge|sequencer)(?:/|\Z)",
    re.DOTALL,
)
# Git ends a line at a line feed alone, and wants a blank after the command's name.
_EXEC_LINE = re.compile(rb"^[ \t]*(?:exec|x)[ \t\r]+", re.MULTILINE)
_INSIDE_ONLY = (
    b'[ -n "$%b" ] || { echo "deedbox: a run wrote this line, so it only runs in the sandbox. '
    b'Go on with: deedbox run git rebase --continue" >&2; exit 1; }; ' % RUN_VARIABLE.encode()
)

# Keys that start no program, write no file elsewhere and send nothing elsewhere, whatever their value. Each
# is listed, since git adds keys to old sections: gc.recentObjectsHook runs a program. `*` is a subsection.
_HARMLESS_KEYS = {
    "advice": """addembeddedrepo addemptypathspec addignoredfile defaultbranchname detachedhead diverging
        forcedeletebranch ignoredhook mergeconflict pushupdaterejected skippedcherrypicks statushints
        waitingforeditor""",
    "am": "keepcr threeway",
    "apply": "ignorewhitespace whitespace",
    "author": "email name",
    "blame": "coloring date markignoredlines markunblamablelines showemail",
    "branch": "autosetupmerge autosetuprebase sort",
    "branch.*": "description gh-merge-base merge rebase vscode-merge-base",
    "color": "advice branch diff grep interactive pager push remote showbranch status transport ui",
    "color.*": "added changed commit current frag local meta new old remote untracked whitespace",
    "column": "branch clean status tag ui",
    "commit": "cleanup gpgsign verbose",
    "committer": "email name",
    "core": """abbrev autocrlf bare commentchar commitgraph compression eol filemode ignorecase
        logallrefupdates longpaths multipackindex precomposeunicode preloadindex quotepath
        repositoryformatversion safecrlf sparsecheckout sparsecheckoutcone splitindex symlinks trustctime
        untrackedcache whitespace""",
    "diff": """algorithm colormoved colormovedws context indentheuristic mnemonicprefix noprefix renamelimit
        renames""",
    "extensions": "objectformat partialclone refstorage relativeworktrees worktreeconfig",
    "feature": "experimental manyfiles",
    "fetch": "prune prunetags writecommitgraph",
    "gc": """aggressivedepth aggressivewindow auto autodetach autopacklimit bigpackthreshold cruftpacks
        packrefs writecommitgraph""",
    "grep": "column linenumber patterntype",
    "index": "skiphash sparse threads version",
    "init": "defaultbranch",
    "lfs": "repositoryformatversion",
    "lfs.*": "access locksverify",
    "log": "abbrevcommit date decorate excludedecoration follow mailmap showroot",
    "maintenance": "auto autodetach strategy",
    "merge": "autostash conflictstyle ff log renamelimit renames renormalize stat",
    "pack": "compression deltacachesize depth packsizelimit threads usebitmaps usesparse window windowmemory",
    "pull": "ff rebase",
    "push": "autosetupremote followtags",
    "rebase": "abbreviatecommands autosquash autostash missingcommitscheck stat updaterefs",
    "receive": "denydeletes denynonfastforwards",
    "remote.*": "fetch followremotehead gh-resolved partialclonefilter promisor prune prunetags tagopt",
    "rerere": "autoupdate enabled",
    "status": "aheadbehind branch relativepaths renames short showstash showuntrackedfiles submodulesummary",
    "submodule": "active recurse",
    "submodule.*": "active branch ignore shallow",
    "tag": "gpgsign sort",
    "user": "email name",
}
# The last word of each key whose value is a command, or the section where every key's is.
PROGRAM_WORDS = (
    "alias|askpass|clean|cmd|command|driver|editor|external|filter|fsmonitor|helper|hook|pager|process|"
    "program|proxy|receivepack|smudge|textconv|tool|uploadpack"
)
_URL_KEY = re.compile(r"remote\.(.+\.url|pushdefault)|branch\..+\.(remote|pushremote)|submodule\..+\.url")
# `NAME::` and unknown schemes start a helper program, and a leading dash is an option to ssh.
_PLAIN_URL = re.compile(r"((https?|ssh|git|file)://(?!-)|(?![\w+.-]+(::|://))(?!-))(?!.*@-)[^\n]*")
_PLAIN_ALIAS = re.compile(r"[a-z][a-z-]*|(status|log|branch|checkout|switch|commit)( (?!--ou)[\w-]+)+")


def is_control_file(path: str) -> bool:
    """Whether the path, by its name, is a hook or a configuration file of some repository."""
    return ".git/" in path and _CONTROL_FILE.search(path) is not None


def is_include(key: str) -> bool:
    """Whether a setting's value names another file of settings."""
    return key.startswith(("include.", "includeif.")) and key.endswith(".path")


def is_named_like_git_dir(path: str) -> bool:
    return _IN_GIT_DIR.search(path) is not None


def is_direct_way(way: str, root: str) -> bool:
    """Whether a path enters a git folder straight from the project's root, from `/`, or by going up."""
    entered = re.sub(rf"\A({re.escape(root)}/|/|(\.\./)*)", "", way)
    is_plain = "\0" not in way and posixpath.normpath(entered) == entered
    return is_plain and re.fullmatch("[^/]*" + _GIT_DIR, entered) is not None


def _harmless(key: str, value: str, git_dir: str) -> bool:
    if _URL_KEY.fullmatch(key):
        return _PLAIN_URL.fullmatch(value) is not None
    if key.startswith("alias."):
        return _PLAIN_ALIAS.fullmatch(value) is not None
    if key.startswith("submodule.") and key.endswith(".update"):
        return value in ("checkout", "rebase", "merge", "none")
    if key == "core.worktree":
        # A submodule's folder, which is reached by climbing to the superproject and no further.
        parts = value.split("/")
        depth = git_dir.partition("/.git/")[2].count("/") + 2
        return "/modules/" in git_dir and parts[:depth] == [".."] * depth and ".." not in parts[depth:]
    if key == "blame.ignorerevsfile":
        return value == ".git-blame-ignore-revs"  # git quotes any other file's lines in its errors
    if key == "push.default":
        return value != "matching"  # which would push every branch
    section, _, rest = key.partition(".")
    subsection, _, name = rest.rpartition(".")
    return name in _HARMLESS_KEYS.get(section + ".*" if subsection else section, "").split()


def values_of(settings: Iterable[KeyValue]) -> Values:
    values: dict[str, tuple[str, ...]] = {}
    for key, value in settings:
        values[key] = (*values.get(key, ()), value)
    return values


def changed_keys(
    before: Iterable[KeyValue], after: Iterable[KeyValue], git_dir: str
) -> tuple[Values, Values]:
    """The new values of each key that differs: first the harmless changes, then all others."""
    old, new = values_of(before), values_of(after)
    harmless: dict[str, tuple[str, ...]] = {}
    risky: dict[str, tuple[str, ...]] = {}
    for key in {**old, **new}:
        if old.get(key) != new.get(key):
            safe = all(_harmless(key, value, git_dir) for value in (*old.get(key, ()), *new.get(key, ())))
            (harmless if safe else risky)[key] = new.get(key, ())
    return harmless, risky


def risky_change(before: Iterable[KeyValue], after: Iterable[KeyValue], git_dir: str) -> str | None:
    """A key, not known to be harmless, that was added, changed, moved or removed."""
    old, new = ([item for item in items if not _harmless(*item, git_dir)] for items in (before, after))
    if old == new:
        return None
    return next((item for item in new + old if (item in old) != (item in new)), (new or old)[0])[0]


def steers_git(path: str) -> bool:
    """Whether the path, by its name, holds a repository's refs or the state of an unfinished command."""
    return ".git/" in path and _STEERING.search(path) is not None


def hook_folders_in(top: str, values: Iterable[str]) -> list[str]:
    """The folders below a checkout's top that these values of core.hooksPath name."""
    folders = (posixpath.normpath(posixpath.join(top, value)) for value in values)
    return [folder for folder in folders if folder.startswith(top + "/")]


def only_removes(argv: Sequence[str]) -> bool:
    """Whether git was told to remove files, and does not do so on the way to another commit."""
    return subcommand_of(argv) in ("rm", "clean")


def only_starts_programs(path: str) -> bool:
    """Whether a guarded file restricts nothing, so that removing it lets nothing through."""
    return re.search(r"/\.(vscode|idea)/|/\.(envrc|mcp\.json)\Z", path) is not None


def names_a_file(path: str) -> bool:
    """Whether a guarded path is meant to be a file, so that a folder must not take its place."""
    return path.endswith((".json", ".toml", ".envrc"))


def todo_for_host(todo: bytes) -> bytes:
    """A rebase's to-do list, in which each `exec` line fails unless it runs in the sandbox."""
    return _EXEC_LINE.sub(lambda line: line[0] + _INSIDE_ONLY, todo_for_run(todo))


def todo_for_run(todo: bytes) -> bytes:
    return todo.replace(_INSIDE_ONLY, b"")


def add_settings(env: dict[str, str], settings: Iterable[tuple[str, str]]) -> None:
    """Gives git these keys and values through its variables, after any that are there already."""
    count = int(env["GIT_CONFIG_COUNT"]) if env.get("GIT_CONFIG_COUNT", "").isdecimal() else 0
    for number, (key, value) in enumerate(settings, count):
        env[f"GIT_CONFIG_KEY_{number}"], env[f"GIT_CONFIG_VALUE_{number}"] = key, value
        env["GIT_CONFIG_COUNT"] = str(number + 1)
