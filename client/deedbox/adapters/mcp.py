"""An MCP server whose tools work in one sandbox. No tool and no argument changes its policy."""

from collections.abc import Callable
from functools import partial

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from deedbox.adapters.bounded import DEFAULT_SECONDS, run_bounded, with_notices
from deedbox.api import VERSION, DeedboxError
from deedbox.api.text import printable
from deedbox.sdk.async_sandbox import on_thread
from deedbox.sdk.sandbox import Sandbox

MAX_OUTPUT_BYTES = 64 << 10
MAX_FILE_BYTES = 1 << 20
MAX_LINES = 1000

_INSTRUCTIONS = """\
A shell and files in a sandbox, whose folder is {root}. Lines that begin with `deedbox:` say what was denied.
Only the user can lift a denial: tell them, and do not look for a way round it."""


class _Tools:
    """Each method is a tool, and its docstring is what the model reads."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    async def run(self, command: str, timeout: float = DEFAULT_SECONDS) -> str:
        """Run bash text, for at most `timeout` seconds. `cd`, `export` and background jobs last."""

        def work() -> str:
            done = run_bounded(self._sandbox, command, seconds=timeout, limit=MAX_OUTPUT_BYTES)
            return with_notices(done.stdout, f"{done.notices}exit status {done.status}")

        return await _answer(work)

    async def read(self, path: str) -> str:
        """Read a UTF-8 file of up to 1 MiB. The path is absolute, or starts at the sandbox's folder."""
        return await _answer(lambda: self._sandbox.read(path, limit=MAX_FILE_BYTES).decode())

    async def write(self, path: str, content: str) -> str:
        """Make or replace a file, and its folders. The path is as for `read`."""
        return await _answer(lambda: "\n".join([f"wrote {path}", *self._sandbox.write(path, content)]))

    async def list(self, path: str = ".") -> str:
        """List a folder: each entry's kind, size and name."""
        return await _answer(partial(self._listing, path))

    async def denials(self) -> str:
        """List what the sandbox has refused so far, newest first, each with its rule."""
        return await _answer(self._refused)

    def _listing(self, path: str) -> str:
        return _lines([f"{entry.kind} {entry.size} {entry.name}" for entry in self._sandbox.list(path)])

    def _refused(self) -> str:
        deeds = reversed(self._sandbox.denials())
        return _lines([f"{deed.kind} {deed.target.decode(errors='replace')}: {deed.rule}" for deed in deeds])


def _lines(lines: list[str]) -> str:
    more = [f"and {len(lines) - MAX_LINES} more"] if len(lines) > MAX_LINES else []
    return "\n".join([*map(printable, lines[:MAX_LINES]), *more]) or "none"


async def _answer(work: Callable[[], str]) -> str:
    """The library shows a model the message of a ToolError, and of no other error."""
    try:
        return await on_thread(work)
    except UnicodeDecodeError:
        raise ToolError("the file is not UTF-8 text. Look at it with a command") from None
    except (DeedboxError, OSError, ValueError) as error:
        raise ToolError(printable(str(error).replace("\n", "; "))) from None


def serve(sandbox: Sandbox) -> None:
    """Answers on stdin and stdout until the client leaves."""
    instructions = _INSTRUCTIONS.format(root=printable(sandbox.root))
    server = MCPServer("deedbox", version=VERSION, instructions=instructions, log_level="WARNING")
    tools = _Tools(sandbox)
    for changing in (tools.run, tools.write):
        server.add_tool(changing, structured_output=False)
    for looking in (tools.read, tools.list, tools.denials):
        server.add_tool(looking, annotations=ToolAnnotations(read_only_hint=True), structured_output=False)
    server.run("stdio")
