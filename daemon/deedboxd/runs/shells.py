"""The shell that runs a command's text: which one it is, and what it keeps for the session's later runs."""

import os
import pwd
import shlex
import shutil
from contextlib import suppress

from deedbox.api import SYSTEM_PATH
from deedboxd.errors import Refusal
from deedboxd.policy.context import Context
from deedboxd.policy.deeds import Deed

_KEEPING = r"""
__deedbox_file=/tmp/.deedbox-shell;
if [[ -f $__deedbox_file ]]; then . "$__deedbox_file"; fi;
if [[ ${__deedbox_folder-} ]] && ! cd -- "$__deedbox_folder"; then
    echo __deedbox_folder= >>"$__deedbox_file";
    echo "deedbox: the shell's folder is gone, so nothing ran. The next command starts in $PWD" >&2;
    exit 1;
fi;
declare -A __deedbox_before;
__deedbox_folder=$PWD;
for __deedbox_name in $(compgen -e); do __deedbox_before[$__deedbox_name]=${!__deedbox_name}; done;
__deedbox_save() {
    local - name line lines= IFS=$'\n';
    set +eux;
    [[ $PWD == "$__deedbox_folder" ]] || printf -v lines '__deedbox_folder=%q\n' "$PWD";
    for name in $(compgen -e); do
        if [[ ! ${__deedbox_before[$name]+set} || ${__deedbox_before[$name]} != "${!name}" ]]; then
            printf -v line 'export %s=%q\n' "$name" "${!name}";
            [[ $name =~ ^(_|PWD|OLDPWD|SHLVL|SHELLOPTS|BASHOPTS)$ ]] || lines+=$line;
        fi;
        unset "__deedbox_before[$name]";
    done;
    for name in "${!__deedbox_before[@]}"; do lines+="unset $name"$'\n'; done;
    [[ ! $lines ]] || printf %s "$lines" >>"$__deedbox_file";
};
trap '{ __deedbox_save; } 2>/dev/null' EXIT;
"""
# On one line, so that bash's messages count the lines of the command's own text.
_OPENING = " ".join(line.strip() for line in _KEEPING.strip().split("\n"))


def shell_for(session: str, context: Context) -> str:
    """It is bash, or zsh where the agent that wrote the text uses that."""
    is_conversation = session.startswith(f"{context.agent}-")
    own = _agents_shell(context) if is_conversation else ""
    if os.path.isabs(own) and os.path.basename(own).startswith("zsh") and os.access(own, os.X_OK):
        return own
    if not (bash := shutil.which("bash", path=SYSTEM_PATH)):
        raise Refusal("bash is not installed. Install it, or give the command as: deedbox run -- ARGV...")
    return bash


def is_shells_start(deed: Deed) -> bool:
    """Whether it is the text's own zsh, looking for ~/.zshenv. What that sets comes along from the agent."""
    return deed.probe and len(deed.chain) == 1 and deed.target.endswith("/.zshenv")


def _agents_shell(context: Context) -> str:
    """The shell that the agent would start by itself. Gemini and Copilot always start bash."""
    if context.agent in ("claude", "cursor", "antigravity"):
        return context.env.get("SHELL", "")
    # A command that uses Codex's `apply_patch` is given it as a function, which only bash can inherit.
    if context.agent == "codex" and "BASH_FUNC_apply_patch%%" not in context.env:
        with suppress(KeyError):
            return pwd.getpwuid(os.getuid()).pw_shell
    return ""


def in_kept_shell(text: str) -> str:
    """The text, made so that its `cd` and `export` last into the session's later runs.

    Each run is still a bash of its own. It starts by reading a file in the session's /tmp, and at its end
    appends what it changed. So a run that changes nothing, or ends late, takes back nothing that another has
    done. The daemon never reads the file: it is the runs' own, and holds nothing that they could not have
    typed.
    """
    return f"{_OPENING} eval -- {shlex.quote(text)}"
