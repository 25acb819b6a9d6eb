"""One connection to a server, and the task that owns it.

A closed connection is never reopened: the pool makes a new one.
"""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio
import mcp_types as types
from mcp import Client, ClientSession
from mcp.client.session import ClientRequestContext
from mcp.shared.exceptions import ConnectionClosedError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from stepwell.api.context import Context
from stepwell.kernel.format.values import Json
from stepwell.toolsets.mcp import logs
from stepwell.toolsets.mcp.failures import MCPFailure, NotSent, Refused
from stepwell.toolsets.mcp.listing import Listing
from stepwell.toolsets.mcp.target import Target
from stepwell.toolsets.mcp.wire import exchange, replies, transports
from stepwell.toolsets.mcp.wire.exchange import Exchange, Reply
from stepwell.version import __version__

START_SECONDS = 45
LIST_SECONDS = 30
_LISTEN_SECONDS = 2
_MAX_PROGRESS_CHARACTERS = 1000


class Connection:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.listing = Listing(target)
        self.is_usable = True
        self._session: ClientSession | None = None
        self._failure: MCPFailure = NotSent(f"The connection to {target.label} has closed.")
        self._exchanges: set[Exchange] = set()
        self._start_finished, self._stopping = asyncio.Event(), asyncio.Event()
        self.owner = self._spawn(self._run)

    def _spawn(self, work: Callable[[], Any], serving: Exchange | None = None) -> asyncio.Task[Any]:
        # The owner outlasts the run that happened to start it, so it must not keep that run's context.
        context = contextvars.copy_context() if serving else contextvars.Context()
        context.run(logs.current_server.set, self.target)
        context.run(exchange.current.set, serving)
        return asyncio.get_running_loop().create_task(work(), name="stepwell-mcp", context=context)

    # Any task may call the following methods.

    @property
    def is_modern(self) -> bool:
        return self._session is not None and self._session.protocol_version in MODERN_PROTOCOL_VERSIONS

    async def prepare(self, *, for_a_run: bool) -> None:
        """Waits until the connection is open and its tools are listed. Raises `NotSent` or `Refused`."""
        await self._start_finished.wait()
        if self._session is None or not self.is_usable:
            raise _copy_as_unsent(self._failure)
        token = logs.current_server.set(self.target)
        try:
            async with asyncio.timeout(LIST_SECONDS):
                await self.listing.refresh(self._session, for_a_run=for_a_run)
        except Exception as error:
            self.retire()
            timed_out = NotSent(f"{self.target.label} did not list its tools within {LIST_SECONDS} seconds.")
            failure = timed_out if isinstance(error, TimeoutError) else transports.explain(self.target, error)
            raise _copy_as_unsent(failure) from None
        finally:
            logs.current_server.reset(token)

    @property
    def has_opened(self) -> bool:
        return self._session is not None

    def send(
        self,
        name: str,
        arguments: dict[str, Json],
        responses: dict[str, Json],
        state: str | None,
        ctx: Context[Any],
    ) -> Exchange:
        started = Exchange(ctx.progress)
        if ctx._redact:
            self.target.redactors.add(ctx._redact)
        meta: Any = {"stepwell/idempotency-key": ctx.idempotency_key}

        async def progress(progress: float, total: float | None, message: str | None) -> None:
            count = f"{progress:g}" if total is None else f"{progress:g}/{total:g}"
            started.on_progress(self.target.mask.text(message or count, _MAX_PROGRESS_CHARACTERS))

        async def request() -> Reply:
            if self._session is None or not self.is_usable:
                raise _copy_as_unsent(self._failure)
            answers = {key: types.ElicitResult(**response) for key, response in responses.items()}
            try:
                return await self._session.call_tool(
                    name,
                    arguments,
                    progress_callback=progress,
                    input_responses=dict(answers) or None,
                    request_state=state,
                    meta=meta,
                    allow_input_required=True,
                )
            except Exception as error:
                failure = transports.explain(self.target, error)
                self.listing.changed()  # The next call then checks the connection before it is sent.
                raise failure from None

        started.begin(self._spawn(request, started))
        self._exchanges.add(started)
        started.task.add_done_callback(lambda _: self._forget(started))
        return started

    def _forget(self, ended: Exchange) -> None:
        self._exchanges.discard(ended)
        if not self.is_usable:
            self.retire()

    def retire(self) -> None:
        """Takes no more calls, and closes once the calls in flight have ended."""
        self.is_usable = False
        if not self._exchanges:
            self._stopping.set()

    def close(self) -> None:
        self.is_usable = False
        self._stopping.set()

    def close_now(self) -> None:
        """Closes the connection even if it is still starting."""
        if not self._start_finished.is_set():
            self.owner.cancel()
        self.close()

    # The following methods run in the owner task, or are called by the SDK.

    async def _run(self) -> None:
        try:
            if await self._serve("auto"):
                await self._serve("legacy")
        finally:
            self.close()
            self._start_finished.set()

    async def _serve(self, mode: str) -> bool:
        """Opens the connection and keeps it open until it is told to stop.

        Returns whether a stdio server died during the handshake. Some old servers do when they get a method
        that they do not know, so the legacy handshake is worth a try.
        """
        stderr = None
        try:
            stderr = logs.StandardError(self.target) if self.target.command else None
            with anyio.fail_after(START_SECONDS) as starting:
                async with self._client(mode, stderr) as client, anyio.create_task_group() as group:
                    await self._follow_changes(client, group)
                    starting.deadline = float("inf")
                    self._session = client.session
                    self._start_finished.set()
                    await self._stopping.wait()
                    group.cancel_scope.cancel()
        except Exception as error:
            if self.has_opened:
                logs.log.debug("%s", transports.explain(self.target, error))
                return False
            died = BaseExceptionGroup("", [error]).subgroup(ConnectionClosedError) is not None
            self._failure = await self._explain_start(error, stderr, died)
            return died and stderr is not None
        return False

    def _client(self, mode: str, stderr: logs.StandardError | None) -> Client:
        return Client(
            transports.connect(self.target, stderr, lambda: self.close() if self.has_opened else None),
            mode=mode,
            client_info=types.Implementation(name="stepwell", version=__version__),
            message_handler=self._on_message,
            elicitation_callback=self._on_question,
            elicitation_capabilities=types.ElicitationCapability(form=types.FormElicitationCapability()),
            middleware=[self._repair_result],
            validate_tool_results=False,  # By then the tool has run, and the model should hear what it said.
            cache=None,
        )

    async def _explain_start(
        self, error: Exception, stderr: logs.StandardError | None, died: bool
    ) -> MCPFailure:
        label, remedy = self.target.label, "Check its `command`, `args` and `env`."
        if isinstance(error, TimeoutError):
            problem = f"{label} did not answer within {START_SECONDS} seconds. Check that it speaks MCP."
        elif stderr and died:
            problem = f"{label} exited as it started. {remedy}"
        else:
            failure = transports.explain(self.target, error)
            if isinstance(failure, NotSent | Refused):
                return failure
            problem = f"{str(failure).rstrip('.')}. {remedy if stderr else 'Check its `url`.'}"
        output = await asyncio.to_thread(stderr.last_lines) if stderr else ""
        return NotSent(f"{problem} It said: {output}" if output else problem)

    async def _follow_changes(self, client: Client, group: Any) -> None:
        tools = client.server_capabilities.tools
        if not (tools and tools.list_changed):
            return
        if client.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            # An older server's notices come only over stdio. Over HTTP they need a stream of their own.
            self.listing.gets_notices = bool(self.target.command)
            return
        answered = anyio.Event()

        async def listen() -> None:
            with suppress(Exception):  # If listening fails, the tools are listed again for each run.
                async with client.listen(tools_list_changed=True) as subscription:
                    self.listing.gets_notices = bool(subscription.honored.tools_list_changed)
                    self.listing.changed()
                    answered.set()
                    async for _ in subscription:
                        self.listing.changed()
            self.listing.gets_notices = False
            answered.set()

        group.start_soon(listen)
        with anyio.move_on_after(_LISTEN_SECONDS):
            await answered.wait()

    async def _repair_result(self, message: Any, call_next: Callable[[Any], Awaitable[Json]]) -> Json:
        result = await call_next(message)
        if message.method == "tools/list":
            return self.listing.drop_malformed(result, message.context.protocol_version)
        if message.method == "tools/call":
            return replies.well_formed(result, message.context.protocol_version)
        return result

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.listing.changed()

    async def _on_question(
        self, context: ClientRequestContext, params: types.ElicitRequestParams
    ) -> types.ElicitResult | types.ErrorData:
        # Over stdio nothing says which call a question belongs to. It is refused unless only one call fits,
        # because a guess could show it to the wrong person.
        known = exchange.current.get()
        candidates = [each for each in ([known] if known else self._exchanges) if not each.is_asking]
        if (
            len(candidates) != 1
            or candidates[0].task.done()
            or not isinstance(params, types.ElicitRequestFormParams)
        ):
            problem = "The question was not asked: the client cannot tell which call it belongs to."
        elif response := await candidates[0].ask(params):
            return response
        else:
            problem = "The call was cancelled before anyone answered."
        return types.ErrorData(code=types.INVALID_REQUEST, message=problem)


def _copy_as_unsent(failure: MCPFailure) -> MCPFailure:
    """Copies a failure for one caller, since an exception collects the traceback of whoever raises it."""
    if isinstance(failure, Refused):
        return type(failure)(str(failure))
    return NotSent(str(failure), getattr(failure, "retry_after_seconds", None))
