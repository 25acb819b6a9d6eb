"""Our server for the suite, which speaks only HTTP. So the SDK's HTTP transport takes the place of stdio."""

import asyncio
import socket

import uvicorn

from stepwell import Agent, tool
from stepwell.mcp.serving import AgentServer
from stepwell.runtime.edge import EdgeRuntime
from stepwell.testing import ScriptedModel, call


@tool(effect="read")
async def look(page: int):
    await asyncio.sleep(0.2)


AGENTS = [
    *(
        Agent(ScriptedModel(["Hello."]), name=name)
        for name in ("test_simple_text", "test_streaming_elicitation", "test_logging_tool")
    ),
    Agent(ScriptedModel([]), name="test_error_handling"),
    Agent(
        ScriptedModel([*(call("look", page=page) for page in range(3)), "Done."]),
        name="test_tool_with_progress",
        tools=[look],
    ),
]


class Served(AgentServer):
    async def _call(self, context, params):
        """The suite gives no arguments, and without a message no agent would run."""
        return await super()._call(context, params.model_copy(update={"arguments": {"message": "Go."}}))


async def main():
    async with EdgeRuntime(AGENTS, store=":memory:") as runtime:
        app = Served(runtime, AGENTS, lambda item: [])._server.streamable_http_app()
        listener = socket.create_server(("127.0.0.1", 0))
        print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
        await uvicorn.Server(uvicorn.Config(app, log_level="critical")).serve([listener])


asyncio.run(main())
