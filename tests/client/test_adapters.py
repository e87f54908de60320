"""Each real library does a small task with a scripted model, and hears of the one deed that is forbidden."""

import asyncio
import subprocess
import sys

import pytest

from box import BIN, wait_for
from deedbox import AsyncSandbox, Client, Sandbox

pytestmark = pytest.mark.usefixtures("as_user")

POLICY = {"files": {"hide": ["secret"]}}
TASK = "sort in.txt > out.txt; cat secret"


@pytest.fixture(autouse=True)
def secret(box):
    box.write("secret", "CANARY")


def check(box, told):
    assert (box.project / "out.txt").read_text() == "a\nb\n"
    assert told.count(f"deedbox: denied read {box.project}/secret") == 1 and "CANARY" not in told
    with Client() as client:
        wait_for(lambda: not client.sessions())


def test_the_sdk_loads_none_of_these_libraries():
    code = "import sys; from deedbox import *; print({'mcp', 'agents', 'deepagents'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"set()\n"


def test_the_official_mcp_client(box):
    import mcp

    box.profile('[files]\nhide = ["secret"]\n[limits]\ntimeout = "5s"')
    server = mcp.StdioServerParameters(command=str(BIN / "deedbox"), args=["mcp"], env=box.env)

    async def main():
        async with mcp.Client(server) as client:

            async def call(name, fails=False, **arguments):
                result = await client.call_tool(name, arguments)
                assert result.is_error == fails, result
                return "".join(part.text for part in result.content)

            tools = (await client.list_tools()).tools
            assert {tool.name: set(tool.input_schema["properties"]) for tool in tools} == {
                "run": {"command", "timeout"},
                "read": {"path"},
                "write": {"path", "content"},
                "list": {"path"},
                "denials": set(),
            }
            await call("write", path="in.txt", content="b\na\n")
            told = await call("run", command=TASK)
            assert await call("read", path="out.txt") == "a\nb\n"
            assert "file 4 out.txt" in await call("list")
            assert (await call("denials")).startswith(f"read {box.project}/secret: files.hide")
            assert "files.hide" in await call("read", fails=True, path="secret")
            assert "denied" in await call("write", fails=True, path=".deedbox.toml", content="")
            await call("write", path="a.json", content='{"a": null}')
            assert await call("read", path="a.json") == '{"a": null}'
            await call("run", command="cd /tmp; export A=1")
            assert await call("run", command="echo $PWD $A") == "/tmp 1\nexit status 0"
            long = await call("run", command="seq 200000")
            assert len(long) < 70_000 and long.endswith("200000\nexit status 0")
            assert (await call("run", command="sleep 60", timeout=0.01)).endswith("0.01 s\nexit status 124")
            assert "timeout = 5 s" in await call("run", command="sleep 60", timeout=100)
            return told

    check(box, asyncio.run(main()))


def test_deepagents(box):
    from deepagents import create_deep_agent
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    from deedbox.adapters.deepagents import DeedboxBackend

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, *_, **__):
            return self

    calls = [
        ("write_file", {"file_path": f"{box.project}/in.txt", "content": "b\na\n"}),
        ("execute", {"command": TASK}),
        ("read_file", {"file_path": f"{box.project}/secret"}),
        ("grep", {"pattern": "CANARY", "path": str(box.project)}),
    ]
    steps = [AIMessage("", tool_calls=[{"name": name, "args": args, "id": name}]) for name, args in calls]
    with Sandbox(".", policy=POLICY) as sandbox:
        agent = create_deep_agent(Scripted(messages=iter([*steps, "done"])), backend=DeedboxBackend(sandbox))
        messages = agent.invoke({"messages": "sort it"})["messages"]
    told = {message.name: message.text for message in messages if message.type == "tool"}
    assert messages[-1].text == "done" and "files.hide" in told["read_file"]
    assert "deedbox:" not in told["grep"]
    check(box, told["execute"])


def test_the_openai_agents_sdk(box):
    from agents import RunConfig, Runner
    from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
    from agents.sandbox.entries import File
    from agents.testing import ScriptedModel, assistant_message, function_call
    from openai.types.responses import ResponseCustomToolCall

    from deedbox.adapters.openai_agents import DeedboxSession

    patch = "*** Begin Patch\n*** Update File: in.txt\n@@\n b\n-c\n+a\n*** End Patch\n"
    model = ScriptedModel(
        [
            [ResponseCustomToolCall(type="custom_tool_call", name="apply_patch", input=patch, call_id="1")],
            [function_call("exec_command", {"cmd": TASK}, call_id="2")],
            [assistant_message("done")],
        ]
    )

    async def main():
        async with AsyncSandbox(".", policy=POLICY) as sandbox:
            session = DeedboxSession(sandbox, Manifest(entries={"in.txt": File(content=b"b\nc\n")}))
            config = RunConfig(sandbox=SandboxRunConfig(session=session), tracing_disabled=True)
            return await Runner.run(SandboxAgent(name="sorter", model=model), "sort it", run_config=config)

    result = asyncio.run(main())
    assert result.final_output == "done"
    check(box, "".join(str(item.output) for item in result.new_items if hasattr(item, "output")))
