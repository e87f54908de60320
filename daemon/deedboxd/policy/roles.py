"""Says who a process acts for: the agent, or a tool that goes about its own work.

A program that is not known here never counts as a tool, unless a tool started it.
"""

import re
from collections.abc import Callable, Sequence
from typing import Literal

from deedboxd.policy.output_names import is_dependency
from deedboxd.policy.programs import Program, family, readings, script_run_by
from deedboxd.policy.runners import command_run_by
from deedboxd.policy.tools import FILE_UTILITIES, INTERPRETERS, SHELLS

# agent:  it does just what the command's text says, as the text's shell, `cat` and `xargs` do.
# code:   it does what the agent says, and loads files unasked, as `python -c` and any unknown program do.
# runner: it works as a tool, but what it starts was chosen by its caller, as with `npx`.
# tool:   a script or a build tool, and whatever that starts.
Role = Literal["agent", "code", "runner", "tool"]

LOADER = re.compile(r"ld(-[\w.-]+|64)?\.so(\.\d+)*")
_UTILITIES = re.compile(
    r"env|xargs|find|fd|timeout|nice|nohup|setsid|flock|stdbuf|time|ionice|taskset|chrt|watch|parallel|sudo"
    r"|script|strace|busybox|git(-.*)?|[gm]?awk|sed|[zbx]*cat|[zefr]?grep|rg|ag|ack|head|tail|less|more|tac"
    r"|nl|od|xxd|strings|base64|sort|cut|tr|wc|diff|cmp|jq|yq|tee|dd|tar|zip|cpio|rsync|patch|ls|tree|du"
    r"|curl|wget|vim?|nano|ed|\w+sum"
)
_BUILD_TOOLS = re.compile(
    r"g?make|just|task|ninja|[cq]make|ctest|meson|bazel(isk)?|cargo(-.*)?|rust(c|up)|go(fmt)?|zig|swift|dotnet"
    r"|gcc|g\+\+|cc|c\+\+|clang(\+\+)?|javac?|mvn|gradle|uv|ruff|pnpm|yarn|bun|deno|hugo|terraform|tofu"
)


def role_of(layers: Sequence[Program], starter: Role, is_agents: Callable[[str], bool]) -> Role:
    """The role of a program that starts. `is_agents` says whether the agent's own commands wrote a file."""
    if starter == "tool":
        return "tool"
    program, *interpreters = [each for each in layers if not any(map(LOADER.fullmatch, each.names))] or layers
    names = {family(name) for name in program.names}
    if any(name in FILE_UTILITIES or _UTILITIES.fullmatch(name) for name in names):
        return "agent"
    if any(command_run_by(family(way.name), way.args) is not None for way in readings(program)):
        return "runner"
    if interpreters:
        return "agent" if is_agents(program.path) else "tool"
    if language := min(names & INTERPRETERS.keys(), default=None):
        script = next(script_run_by(language, program.args, program.cwd), None)
        if script and not script.path.startswith(("/dev/", "/proc/")) and not is_agents(script.path):
            return "tool"
        return "agent" if language in SHELLS else "code"
    return "tool" if any(map(_BUILD_TOOLS.fullmatch, names)) or is_dependency(program.path) else "code"
