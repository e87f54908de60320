"""Makes a shell's `cd` and `export` last into the session's later runs.

Each run is still a bash of its own. It starts by reading a file in the session's /tmp, and at its end appends
what it changed. So a run that changes nothing, or ends late, takes back nothing that another has done. The
daemon never reads the file: it is the runs' own, and holds nothing that they could not have typed.
"""

import shlex

_SCRIPT = r"""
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
_OPENING = " ".join(line.strip() for line in _SCRIPT.strip().split("\n"))


def in_kept_shell(text: str) -> str:
    return f"{_OPENING} eval -- {shlex.quote(text)}"
