"""deedbox mcp-server: run a project's MCP server in the sandbox, with the variables that its entry names."""

import json
import os

from deedbox.api import AGENT_SCRIPTS, PASSED_PREFIX, DeedboxError
from deedbox.fast import dial
from deedbox.fast.fields import Context, Ended
from deedbox.fast.running import run
from deedbox.fast.small_grpc import field

HELP = f"""\
usage: deedbox mcp-server [VARIABLE...] -- ARGV...

Run an MCP server in the sandbox. `deedbox install AGENT --mcp` writes these lines for you.

The server gets each VARIABLE even if it looks like a secret. The value is that of {PASSED_PREFIX}VARIABLE,
where that is set, so that a PYTHONPATH or an LD_PRELOAD for the server has no effect outside.

options:
  -h, --help    show this help"""


def main(argv: list[str]) -> int:
    if argv[:1] in (["-h"], ["--help"]):
        print(HELP)
        return 0
    if "--" not in argv[:-1]:
        raise DeedboxError("give the server's command after `--`. See deedbox mcp-server --help")
    names, command = argv[: argv.index("--")], argv[argv.index("--") + 1 :]
    values = {name: os.environ.pop(PASSED_PREFIX + name, os.environ.get(name)) for name in names}
    passed = {name: value for name, value in values.items() if value is not None}
    if os.path.isdir(AGENT_SCRIPTS):  # the whole agent is inside already
        os.execvpe(command[0], command, os.environ | passed)
    # As a profile's `env.set`, they reach the server and have no say in what the sandbox shows.
    context = dial.context() + field(Context.POLICY, json.dumps({"env": {"set": passed}}))
    return run(context, argv=[os.fsencode(word) for word in command]).integer(Ended.STATUS)
