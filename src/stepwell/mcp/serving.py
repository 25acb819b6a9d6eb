"""Agents as the tools of an MCP server. A caller can talk to them, but cannot decide what they wait for."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing, suppress
from typing import Any, BinaryIO, TextIO

import anyio
import mcp_types as types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError

from stepwell.api.agent import AgentSpec
from stepwell.api.team import roster, with_checked_answers
from stepwell.api.values.json_values import to_json
from stepwell.errors import StepwellError, StoreError, UsageError
from stepwell.kernel.format.files import File
from stepwell.kernel.format.messages import Message
from stepwell.kernel.format.pending import Pending
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.run_result import Reason, RunResult
from stepwell.kernel.format.values import Json, as_text
from stepwell.runtime.edge import EdgeRuntime
from stepwell.runtime.streams.presentation.updates import CallResult, FromChild, TurnBegan
from stepwell.toolsets.mcp import names
from stepwell.toolsets.mcp.schemas.schema import Schema
from stepwell.toolsets.mcp.secrets.masking import Mask
from stepwell.toolsets.mcp.wire import decoding
from stepwell.version import __version__

OWNER = "mcp"
"""This owns every thread made here. The caller is a model, and must not reach the store's other threads."""

MAX_LINE_BYTES = 32_000_000

_EXTRA_FIELDS = ("phase", "command", "schema", "about", "quorums", "votes", "untrusted")
_INPUT: dict[str, Json] = {
    "type": "object",
    "properties": {
        "message": {
            "type": "string",
            "description": "What to tell the agent. Leave it out to get the outcome of a thread that waited.",
        },
        "files": {
            "type": "array",
            "description": "Documents, pictures or recordings that go with the message.",
            "items": {
                "type": "object",
                "properties": {
                    "url": {
                        "type": "string",
                        "description": "A data: URL that holds the file, or an https address. Never a path.",
                    },
                    "name": {"type": "string"},
                    "media_type": {"type": "string"},
                },
                "required": ["url"],
                "additionalProperties": False,
            },
        },
        "thread": {
            "type": "string",
            "description": "The thread of an earlier result, to go on with it. Leave it out to start anew.",
        },
    },
    "additionalProperties": False,
}


class AgentServer:
    def __init__(
        self, runtime: EdgeRuntime, agents: Sequence[AgentSpec], tell_person: Callable[[Pending], None]
    ) -> None:
        """`tell_person` says how to decide an item. The caller must not hear that: it may have a shell."""
        self._runtime, self._tell_person = runtime, tell_person
        self._agents = {names.alias("", agent.name or "agent"): agent for agent in agents}
        # `input` is left to the run, which checks it against the type itself.
        self._checks = {
            name: Schema(_parameters(x, typed=False), Mask(())) for name, x in self._agents.items()
        }
        self._checked_agents = with_checked_answers(roster(agents).values())
        self._serving: asyncio.Task[Any] | None = None
        self._server: Server[Any] = Server(
            "stepwell", version=__version__, on_list_tools=self._list, on_call_tool=self._call
        )

    async def serve(self, reading: BinaryIO, writing: TextIO) -> None:
        """Serve until the client closes its end."""
        self._serving = asyncio.current_task()
        lines: Any = self._lines(reading)
        try:
            async with stdio_server(lines, anyio.wrap_file(writing)) as (received, sent):
                await self._server.run(received, sent, self._server.create_initialization_options())
        except* BrokenPipeError:
            pass  # The client has gone.

    async def _lines(self, reading: BinaryIO) -> AsyncIterator[str]:
        """The SDK's own reader thread would delay an exit on a signal. A daemon thread does not."""
        loop = asyncio.get_running_loop()
        queue: asyncio.Queue[bytes] = asyncio.Queue()
        taken = threading.Semaphore(0)

        def read() -> None:
            with suppress(RuntimeError):  # The loop has closed.
                with suppress(OSError):
                    while line := reading.readline(MAX_LINE_BYTES):
                        loop.call_soon_threadsafe(queue.put_nowait, line)
                        taken.acquire()
                loop.call_soon_threadsafe(queue.put_nowait, b"")

        threading.Thread(target=read, name="stepwell-mcp-stdin", daemon=True).start()
        while line := await queue.get():
            taken.release()
            yield decoding.Decoder().decode(line, final=True)
        self._serving = None

    async def _list(self, context: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(name=name, description=_describe(name, agent), input_schema=_parameters(agent))
                for name, agent in self._agents.items()
            ]
        )

    async def _call(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if (agent := self._agents.get(params.name)) is None:
            raise MCPError(types.INVALID_PARAMS, f"There is no such tool. Use: {', '.join(self._agents)}.")
        try:
            given = {key: value for key, value in (params.arguments or {}).items() if value not in (None, "")}
            result = await self._run(context, agent, **self._checks[params.name].complete(given))
        except (StepwellError, ValueError) as error:
            text = str(error)
            if isinstance(error, StoreError):  # Its text names the store, which the client must not learn.
                logging.getLogger("stepwell").error("A request failed: %s", error)
                text = "The store cannot be reached. Try again later."
            return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)
        return self._report(result, agent)

    async def _run(
        self,
        context: ServerRequestContext[Any],
        agent: AgentSpec,
        message: str | None = None,
        files: Sequence[dict[str, str]] = (),
        thread: str | None = None,
        input: Json = None,
    ) -> RunResult:
        parts: list[str | File] = [message] if message else []
        if files:
            parts += await asyncio.to_thread(lambda: [_file(**each) for each in files])
        messages = [Message.user(*parts)] if parts else []
        request = RunRequest(thread, messages, input=input, owner=OWNER, adapter="mcp", on_busy="reject")
        if not request.has_task and thread is None:
            raise UsageError(f"Give {'an `input`' if agent.graph else 'a `message`'}, a `thread`, or both.")
        if thread and agent.team("handoffs"):  # Whoever it was handed over to keeps it.
            latest = await self._runtime.runs(thread=thread, limit=1)
            agent = roster([agent]).get(latest[0].agent or "", agent) if latest else agent
        if not request.has_task:
            return await self._runtime.run(request, agent=agent)
        run_id = await self._runtime.submit(request, agent=agent)
        wants_progress = (context.meta or {}).get("progress_token") is not None
        counting = asyncio.create_task(self._count_steps(context, agent, run_id)) if wants_progress else None
        try:
            return await self._runtime.result(run_id)
        except asyncio.CancelledError:
            # The client cancelled this call. If the server is stopping instead, the run stays in the store.
            if self._serving and not self._serving.cancelling():
                with anyio.CancelScope(shield=True):
                    await self._runtime.cancel(run_id=run_id, reason="The MCP client cancelled its call.")
            raise
        finally:
            if counting:
                counting.cancel()

    async def _count_steps(self, context: ServerRequestContext[Any], agent: AgentSpec, run_id: str) -> None:
        """Shows the client that the run is moving, so that it need not time out. It learns nothing else."""
        steps, events = 0, self._runtime.follow(run_id, children=True)
        with suppress(StepwellError):  # The call itself reports what is wrong.
            async with aclosing(self._runtime.presenter(agent.name).stream(events)) as updates:
                async for update in updates:
                    own = update.update if isinstance(update, FromChild) else update
                    if isinstance(own, TurnBegan | CallResult):
                        steps += 1
                        await context.session.report_progress(steps)

    def _report(self, result: RunResult, agent: AgentSpec) -> types.CallToolResult:
        facts: dict[str, Json] = {"status": result.status, "thread": result.thread}
        if result.status == "completed":
            facts["output"] = to_json(result.output)
            if result.citations:
                facts["citations"] = [
                    {name: value for name in ("url", "title", "quote") if (value := getattr(each, name))}
                    for each in result.citations
                ]
        elif result.status == "waiting":
            facts["pending"] = [self._item(item) for item in result.pending]
            for item in result.pending:
                self._tell_person(item)
            if result.awaited:
                facts["awaited"] = [{"thread": thread, "event": name} for thread, name in result.awaited]
            facts["next"] = (
                "The run is waiting for a person. Do not decide for them, by any means. Show the user what "
                "is pending, and say that it waits in Stepwell's inbox, and that this server's log tells "
                "them how to decide."
                if result.pending
                else f"The run is waiting for a timer or an outside event. {result.error or ''}".rstrip()
            ) + " Afterwards, call this tool with only the thread to get the outcome."
        elif result.reason in (Reason.STOPPED, Reason.INVALID_OUTPUT) and self._checks_answers(agent):
            facts["error"] = "A check stopped the run."  # Its reason may quote the answer that it refused.
        else:
            facts["error"] = result.error or f"The run is {result.status}."
        return types.CallToolResult(
            content=[types.TextContent(text=as_text(facts))],
            structured_content=facts,
            is_error="error" in facts,
        )

    def _checks_answers(self, agent: AgentSpec) -> bool:
        return not self._checked_agents.isdisjoint(roster([agent]))

    def _item(self, item: Pending) -> dict[str, Json]:
        shown = {name: getattr(item, name) for name in ("id", "kind", "agent", "reason", "tool", "arguments")}
        if item.about:  # What a guard holds back is only for whoever decides.
            shown |= {"arguments": {}, "reason": f"{item.subject.capitalize()} waits for a review."}
        extras = {name: value for name, value in item.to_dict().items() if value and name in _EXTRA_FIELDS}
        return shown | extras


def _file(url: str, name: str = "", media_type: str = "") -> File:
    if not url[:8].lower().startswith(("data:", "https://")):
        raise UsageError("A file's `url` must be a `data:` URL or an https address. No path is read.")
    return File(url, name=name, media_type=media_type)


def _parameters(agent: AgentSpec, *, typed: bool = True) -> dict[str, Json]:
    if not (agent.graph or agent.input_type):
        return _INPUT
    shape: dict[str, Json] = {"description": "What it is to work on: text, or any JSON."}
    definitions = {}
    if typed and agent.input_type:
        shape = dict(agent.input_type.schema)
        definitions = {"$defs": shape.pop("$defs")} if "$defs" in shape else {}
        shape = shape["properties"]["answer"] if agent.input_type.is_wrapped else shape
    properties = {"input": shape, **_INPUT["properties"]}
    if agent.graph:
        del properties["message"], properties["files"]
    return {**_INPUT, "properties": properties, **definitions}


def _describe(name: str, agent: AgentSpec) -> str:
    """This never includes the instructions, which are private to the agent."""
    how = (
        f"Run the workflow {name} on an input and get its result."
        if agent.graph
        else f"Send a message to the agent {name} and get its answer, with a thread to go on with."
    )
    return f"{agent.description}\n\n{how} If it must wait for a person, the result says so.".lstrip()
