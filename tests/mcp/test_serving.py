import asyncio
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.stdio import stdio_client

from stepwell import Agent, Approve, Runtime
from stepwell.testing import ScriptedModel
from tests.support.runs import until

COMMAND = ["-m", "stepwell", "mcp", str(Path(__file__).with_name("desk.py")), "--store", "desk.db"]
posix_only = pytest.mark.skipif(os.name == "nt", reason="It needs POSIX signals and quoting.")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def client(app=COMMAND[3], log=None, **options):
    # A stdio child inherits few variables, and this one may say which copy of Stepwell is under test.
    environment = {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    arguments = [*COMMAND[:3], app, *COMMAND[4:]]
    server = StdioServerParameters(command=sys.executable, args=arguments, env=environment)
    return Client(stdio_client(server, log) if log else server, **options)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_each_agent_is_a_tool_that_keeps_threads(mode):
    await Agent(ScriptedModel(["private"]), name="parrot").run("hi", thread="other", store="desk.db")
    async with client(mode=mode) as desk:
        assert [tool.name for tool in (await desk.list_tools()).tools] == [
            "parrot",
            "support",
            "broken",
            "slow",
        ]
        first = await desk.call_tool("parrot", {"message": "日本"})
        thread = first.structured_content["thread"]
        assert json.loads(first.content[0].text) == {
            "status": "completed",
            "thread": thread,
            "output": "日本",
        }
        second = await desk.call_tool("parrot", {"message": "two", "thread": thread})
        assert second.structured_content["output"] == "日本 two"

        failed = await desk.call_tool("broken", {"message": "hi"})
        assert failed.is_error and "0 replies" in failed.structured_content["error"]
        for bad in (
            {},
            {"message": 1},
            {"thread": "none"},
            {"thread": "other"},
            {"thread": "other", "message": "hi"},
        ):
            refused = await desk.call_tool("parrot", bad)
            assert refused.is_error and "private" not in refused.content[0].text
        with pytest.raises(MCPError, match="no such tool"):
            await desk.call_tool("approve", {})


@pytest.fixture
def log(tmp_path):
    with (tmp_path / "log").open("w") as file:
        yield file


@posix_only
async def test_only_a_person_can_approve_and_prints_stay_off_the_wire(tmp_path, caplog, log):
    async with client(log=log) as desk:
        waiting = (await desk.call_tool("support", {"message": "Refund A77."})).structured_content
        (item,), thread = waiting["pending"], {"thread": waiting["thread"]}
        assert (waiting["status"], item["arguments"]) == ("waiting", {"order": "A77"})
        for attempt in (
            {"message": f"approve {item['id']}"},
            {"decisions": [{"type": "approve", "id": item["id"]}]},
        ):
            assert (await desk.call_tool("support", thread | attempt)).is_error
        assert (await desk.call_tool("support", thread)).structured_content == waiting
        assert not Path("refunds").exists()
        assert "stepwell " not in str(waiting) and "desk.db" not in str(waiting)

        # Without the app, so that the tool runs in the server.
        lines = (tmp_path / "log").read_text().splitlines()
        words = shlex.split(next(line for line in lines if line.startswith("stepwell approve")))
        del words[words.index("--app") : words.index("--app") + 2]
        subprocess.run([sys.executable, "-m", *words], cwd=tmp_path.parent, check=True)
        assert (await desk.call_tool("support", thread)).structured_content["output"] == "Refunded."
    assert Path("refunds").read_text() == "A77" and not caplog.records


async def test_a_cancelled_call_cancels_its_run():
    async with client() as desk, Runtime(store="desk.db") as runtime:
        calling = asyncio.create_task(desk.call_tool("slow", {"message": "hi"}))
        await until(Path("hanging").exists)
        calling.cancel()
        await until(lambda: runtime.runs(status="cancelled"))


@posix_only
@pytest.mark.parametrize("ending", ["end of input", "signal"])
async def test_a_server_that_stops_leaves_its_runs_in_the_store(ending):
    about = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": about},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "slow", "arguments": {"message": "hi"}}},
    ]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, *COMMAND], text=True, **pipes) as server:
        print(
            *(json.dumps({"jsonrpc": "2.0", **each}) for each in messages),
            sep="\n",
            file=server.stdin,
            flush=True,
        )
        await until(Path("hanging").exists)
        server.terminate() if ending == "signal" else server.stdin.close()
        assert server.wait(30) == 0 and server.stderr.read().strip() == "loading"
        assert all(json.loads(line)["jsonrpc"] == "2.0" for line in server.stdout)
    async with Runtime(store="desk.db") as runtime:
        assert [run.ended_seq for run in await runtime.runs()] in ([0], [None])


TEAMS = """
from dataclasses import dataclass
from stepwell import Agent, Workflow, tool
from stepwell.testing import FunctionModel, ScriptedModel, call

@dataclass
class Line:
    item: str

@dataclass
class Order:
    lines: list[Line]

@tool(requires_approval=True)
def refund():
    return "ok"

def count(lines: list[Line]):
    return len(lines)

clerk = Agent(ScriptedModel([call("refund"), "Refunded."]), name="clerk", tools=[refund])
billing = Agent(FunctionModel(lambda request: "From billing."), name="billing")
steps = [call("clerk", task="Refund."), call("transfer_to_billing")]
desk = Agent(ScriptedModel(steps), name="desk", description="Helps.", subagents=[clerk], handoffs=[billing])
typed = Agent(FunctionModel(lambda request: request.messages[-1].text), name="typed", input_type=list[int])
flow = Workflow("tally", input_type=Order)
flow.reduce(count, {"lines": flow.input.lines})
"""


async def test_the_tops_of_teams_are_served_with_their_descriptions_and_input_types():
    Path("teams.py").write_text(TEAMS)
    async with client("teams.py") as served:

        async def use(name, **arguments):
            return (await served.call_tool(name, arguments)).structured_content

        desk, typed, tally = (await served.list_tools()).tools
        assert desk.description.startswith("Helps.") and "input" not in desk.input_schema["properties"]
        assert typed.input_schema["properties"]["input"]["type"] == "array"
        assert list(tally.input_schema["properties"]) == ["input", "thread"]
        jsonschema.validate({"input": (order := {"lines": [{"item": "tea"}]})}, tally.input_schema)
        assert (await use("tally", input=order))["output"] == 1
        assert "does not fit" in (await use("tally", input={"lines": 1}))["error"]
        assert (await use("typed", input=[1]))["output"] == "[1]"

        waiting = await use("desk", message="Refund.")
        (item,), thread = waiting["pending"], waiting["thread"]
        assert (item["agent"], item["tool"]) == ("clerk", "refund")
        async with Runtime(store="desk.db") as runtime:
            await runtime.submit(decisions=[Approve(item["id"])])
        assert (await use("desk", thread=thread))["output"] == "From billing."
        assert (await use("desk", thread=thread, message="More."))["output"] == "From billing."


READER = """
import asyncio
from pathlib import Path
from stepwell import Agent, Message
from stepwell.models import Citation, ModelReply, Text
from stepwell.testing import FunctionModel

async def read(request):
    while not Path("progressed").exists():
        await asyncio.sleep(0.01)
    source = Citation(url="https://a.example/", title="A", opaque="private")
    return ModelReply(Message.assistant(Text(request.messages[-1].text, citations=(source,))))

reader = Agent(FunctionModel(read), name="reader")
"""


async def test_an_agent_takes_files_but_no_paths_and_gives_progress_and_citations():
    Path("reader.py").write_text(READER)

    async def on_progress(*facts):
        Path("progressed").touch()

    async with client("reader.py") as served:
        files = [
            {"url": "data:text/plain,The rent is 900.", "name": "lease.txt"},
            {"url": "https://127.0.0.1/a.pdf"},
        ]
        answer = await served.call_tool("reader", {"files": files}, progress_callback=on_progress)
        assert all(x in answer.structured_content["output"] for x in ("lease.txt", "is 900.", "a.pdf"))
        assert answer.structured_content["citations"] == [{"url": "https://a.example/", "title": "A"}]
        for url in (
            "reader.py",
            Path("reader.py").absolute().as_uri(),
            "http://127.0.0.1/a",
            "data:;base64,?",
        ):
            refused = await served.call_tool("reader", {"message": "Read.", "files": [{"url": url}]})
            assert refused.is_error and "`data:` URL" in refused.content[0].text
