"""The protocol's methods, for one principal and one agent, behind the SDK's routes."""

import asyncio
from collections.abc import AsyncGenerator, Collection, Iterator
from contextlib import aclosing, contextmanager
from typing import Any, NoReturn
from urllib.parse import quote

from a2a.server.context import ServerCallContext as Context
from a2a.server.events import Event
from a2a.server.jsonrpc_models import JSONParseError
from a2a.server.request_handlers import RequestHandler, build_error_response
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.types import a2a_pb2 as wire
from a2a.utils import errors
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE, INTERRUPTED_TASK_STATES, TERMINAL_TASK_STATES
from a2a.utils.proto_utils import validate_proto_required_fields
from a2a.utils.task import validate_history_length, validate_page_size
from sse_starlette import EventSourceResponse
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from stepwell.a2a import DirectReplies
from stepwell.api.agent import AgentSpec
from stepwell.api.team import heirs
from stepwell.errors import WorkflowBusy
from stepwell.kernel.format.pending import Answer, Decision
from stepwell.kernel.format.validation import check_id
from stepwell.kernel.format.values import digest
from stepwell.runtime.queries import RunInfo, RunStatus, ThreadView
from stepwell.runtime.queries.listing import Listing
from stepwell.runtime.queries.status import open_items
from stepwell.runtime.streams.presentation import updates as u
from stepwell.server import problems, sse, submission
from stepwell.server.api import common
from stepwell.server.caller import Caller
from stepwell.server.gate import HAS_LONE_SURROGATE
from stepwell.server.problems import Problem
from stepwell.server.protocols.a2a import envelope, files, history, incoming, outgoing

WAITING_POLL_SECONDS = 1.0
_RUN_STATUS: dict[int, RunStatus] = {
    wire.TASK_STATE_SUBMITTED: "queued",
    wire.TASK_STATE_INPUT_REQUIRED: "waiting",
    wire.TASK_STATE_COMPLETED: "completed",
    wire.TASK_STATE_CANCELED: "cancelled",
    wire.TASK_STATE_FAILED: "failed",
    wire.TASK_STATE_REJECTED: "failed",
}


async def serve(request: Request, caller: Caller, agent: AgentSpec[Any]) -> Response:
    if request.method == "POST":
        if request.scope[HAS_LONE_SURROGATE]:  # The SDK's parser takes one, and its reply cannot encode it.
            refusal = JSONParseError(message="The body holds a lone surrogate. Send JSON in UTF-8.")
            return JSONResponse(build_error_response(None, refusal))
        (route,) = create_jsonrpc_routes(Handler(caller, agent), "/")
    else:
        path = quote(f"{request.scope.get('root_path', '')}/a2a/{agent.name}")
        (route,) = create_agent_card_routes(
            outgoing.card(agent, str(request.url.replace(path=path, query="")))
        )
    response: Response = await route.endpoint(request)
    if not isinstance(response, EventSourceResponse):
        return response
    # It is sent as the server's other streams are, so that it is counted and a slow reader is dropped.
    events: Any = response.body_iterator
    name = (await request.json()).get("id")
    return sse.respond(
        caller.server,
        (sse.text_frame(x["data"], event=x.get("event")) async for x in events),
        lambda problem: sse.frame(build_error_response(name, errors.InternalError(problem.detail))),
    )


@contextmanager
def _checked(params: Any) -> Iterator[None]:
    """The SDK would send the client the text of any exception."""
    try:
        validate_proto_required_fields(params)
        yield
    except errors.A2AError:
        raise
    except Exception as error:
        problem = problems.of(error)
        if isinstance(error, WorkflowBusy):
            raise errors.UnsupportedOperationError(problem.detail) from None
        if problem.status in (403, 429, 503):  # A2A has no error for these. The SDK lets this one through.
            raise HTTPException(problem.status, problem.detail, problem.headers) from None
        kind = errors.InvalidParamsError if problem.status < 500 else errors.InternalError
        raise kind(problem.detail) from None


def _history_length(params: Any, default: int | None = None) -> int | None:
    validate_history_length(params)
    return int(params.history_length) if params.HasField("history_length") else default


class Handler(RequestHandler):
    def __init__(self, caller: Caller, agent: AgentSpec[Any]) -> None:
        self._caller, self._agent = caller, agent
        self._names = heirs([agent])

    async def on_message_send(
        self, params: wire.SendMessageRequest, context: Context
    ) -> wire.Task | wire.Message:
        with _checked(params):
            length = _history_length(params.configuration)
            task_id = await self._send(params)
            if not params.configuration.return_immediately:
                await self._caller.wait(task_id)
            run, view = await self._find(task_id)
            task = await outgoing.task(self._caller, run, view, length, params.message)
            is_direct = any(isinstance(x.capability, DirectReplies) for x in self._agent.capabilities)
            if is_direct and not (params.configuration.return_immediately or params.message.task_id):
                return await outgoing.direct_reply(self._caller, run, view, task) or task
            return task

    async def on_message_send_stream(
        self, params: wire.SendMessageRequest, context: Context
    ) -> AsyncGenerator[Event]:
        with _checked(params):
            sse.check_room(self._caller.server)
            length = _history_length(params.configuration)
            run, view = await self._find(await self._send(params))
            await self._caller.await_results([run.id])
            ends = TERMINAL_TASK_STATES | INTERRUPTED_TASK_STATES
            async with aclosing(self._follow(run, view, length, ends, params.message)) as events:
                async for event in events:
                    yield event
            self._caller.has_result()

    async def on_subscribe_to_task(
        self, params: wire.SubscribeToTaskRequest, context: Context
    ) -> AsyncGenerator[Event]:
        with _checked(params):
            run, view = await self._find(params.id)
            if run.ended_seq:
                raise errors.UnsupportedOperationError("The task has ended. Read it with GetTask.")
            async with aclosing(self._follow(run, view, None, TERMINAL_TASK_STATES)) as events:
                async for event in events:
                    yield event

    async def on_get_task(self, params: wire.GetTaskRequest, context: Context) -> wire.Task:
        with _checked(params):
            return await self._task(params.id, _history_length(params))

    async def on_cancel_task(self, params: wire.CancelTaskRequest, context: Context) -> wire.Task:
        with _checked(params):
            run, view = await self._find(params.id)
            await self._caller.require("cancel", view.info)
            await self._caller.runtime.cancel(run_id=run.id, by=self._caller.principal.id)
            if (task := await self._task(run.id, None)).status.state != wire.TASK_STATE_CANCELED:
                raise errors.TaskNotCancelableError("The task had ended already. Read it with GetTask.")
            return task

    async def on_list_tasks(self, params: wire.ListTasksRequest, context: Context) -> wire.ListTasksResponse:
        with _checked(params):
            caller, length = self._caller, _history_length(params, 0)
            size = params.page_size if params.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
            validate_page_size(size)
            named = await caller.find(params.context_id) if params.context_id else None
            if params.context_id and named is None:
                return wire.ListTasksResponse(page_size=size)
            thread = named.info.id if named else None
            owner = None if named else await common.owner_filter(caller, None)
            if last := await common.id_to_check(caller, "runs", params.page_token or None):
                await caller.run(last)

            async def fetch(after: str | None) -> Listing[RunInfo]:
                status = _RUN_STATUS.get(params.status)
                return await caller.runtime.runs(
                    thread=thread, owner=owner, status=status, is_root=True, after=after, limit=size
                )

            async def show(run: RunInfo) -> wire.Task | None:
                if (
                    run.joined
                    or run.agent not in self._names
                    or not (view := await caller.readable(run.thread))
                ):
                    return None
                task = await outgoing.task(caller, run, view, length, with_files=params.include_artifacts)
                is_recent = task.status.timestamp.ToDatetime() >= params.status_timestamp_after.ToDatetime()
                return (
                    task if is_recent and (not params.status or params.status == task.status.state) else None
                )

            page = await common.page(fetch, show, params.page_token or None, size)
            return wire.ListTasksResponse(
                tasks=page["items"],
                next_page_token=page["next"],
                page_size=size,
                total_size=len(page["items"]),
            )

    async def on_get_extended_agent_card(self, params: object, context: Context) -> NoReturn:
        raise errors.UnsupportedOperationError("This agent has no extended card.")

    async def _no_push(self, params: object, context: Context) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def _find(self, task_id: str) -> tuple[RunInfo, ThreadView]:
        """A task that is another principal's, another agent's or a child's looks the same as none."""
        try:
            run, view = await self._caller.run(task_id)
        except Problem as problem:
            raise errors.TaskNotFoundError if problem.status == 404 else problem from None
        if run.joined or view.info.parent or run.agent not in self._names:
            raise errors.TaskNotFoundError
        return run, view

    async def _task(self, task_id: str, history_length: int | None) -> wire.Task:
        return await outgoing.task(self._caller, *await self._find(task_id), history_length)

    async def _send(self, params: wire.SendMessageRequest) -> str:
        caller, message = self._caller, params.message
        check_id("`messageId`", message.message_id)
        message.message_id = await caller.server.redaction.id(message.message_id)
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        if message.role != wire.ROLE_USER:
            raise errors.InvalidParamsError("A client speaks only as ROLE_USER.")
        if not message.task_id:
            return await self._open(message)
        run, view = await self._find(message.task_id)
        context = await caller.server.redaction.id(message.context_id)
        if {message.context_id, context}.isdisjoint(("", run.thread, outgoing.context_id(caller, run))):
            raise errors.InvalidParamsError("That task is not of that context. Leave out `contextId`.")
        decisions = incoming.decisions(message)
        for decision in decisions:
            await self._check_item(decision, run)
        if not await self._was_taken(message, run, view):
            dispatch_id = None if decisions else message.message_id
            decisions = decisions or [_answer(message, run, view)]
            as_sent = envelope.of_reply(message, [decision.id for decision in decisions])
            has_bytes = any(part.HasField("raw") for part in message.parts)
            if has_bytes and caller.server.redaction_of(self._agent.name).is_used:
                as_sent = ""  # No pattern would find its match in base64.
            await caller.decide(decisions, dispatch_id=dispatch_id, as_sent=as_sent)
        return run.id

    async def _open(self, message: wire.Message) -> str:
        """A repeat gets the same task. A message that only shares its id with another is a new one."""
        request = incoming.request(message, self._agent)
        key = digest(["a2a", self._agent.name, message.message_id])
        try:
            return await submission.submit(self._caller, request, key, origin="a2a")
        except Problem as problem:
            if problem.status != 422:
                raise
        # If it was refused for anything but its key, it is refused again.
        key = digest([key, await self._caller.server.redaction.digest_of(request)])
        return await submission.submit(self._caller, request, key, origin="a2a")

    async def _check_item(self, decision: Decision, task: RunInfo) -> None:
        row, _ = await self._caller.item(decision.id)
        run = await self._caller.queries.root_run(row.item)
        if run.id != task.id:
            raise errors.InvalidParamsError(f"{decision.id} is an item of another task. Send it to that one.")

    async def _was_taken(self, message: wire.Message, run: RunInfo, view: ThreadView) -> bool:
        """Text names no item, so a repeat of it would answer the next question."""
        async for update in history.stored_updates(self._caller, run, view):
            if not (
                isinstance(update, u.Request) or (isinstance(update, u.Amendment) and not update.is_refused)
            ):
                continue
            earlier = await envelope.read(update.request, files.Loader(self._caller, view))
            if message.message_id != (earlier.message.message_id if earlier else update.request.dispatch_id):
                continue
            if earlier and list(earlier.message.parts) != list(message.parts):
                raise errors.InvalidParamsError(
                    "That `messageId` was used for another message. Give each its own."
                )
            return True
        return False

    async def _follow(
        self,
        run: RunInfo,
        view: ThreadView,
        history_length: int | None,
        ends: Collection[int],
        sent: wire.Message | None = None,
    ) -> AsyncGenerator[Event]:
        task = await outgoing.task(self._caller, run, view, history_length, sent)
        cursor = await self._caller.queries.last_cursor(view)
        status, draft = task.status, outgoing.Draft(task)
        yield task
        while status.state not in ends:
            async with aclosing(self._caller.updates(run.id, cursor)) as updates:
                async for update in updates:
                    if isinstance(update, u.End) and update.cursor:
                        cursor = update.cursor
                    is_at_work = isinstance(update, u.RunBegan | u.TurnBegan | u.TextDelta | u.CallBegan)
                    if is_at_work and status.state != wire.TASK_STATE_WORKING:
                        status = wire.TaskStatus(state=wire.TASK_STATE_WORKING)
                        yield wire.TaskStatusUpdateEvent(
                            task_id=task.id, context_id=task.context_id, status=status
                        )
                    if event := draft.after(update):
                        yield event
            now = await self._task(run.id, 0)
            for event in draft.settle(now):
                yield event
            if (now.status.state, now.status.message) == (status.state, status.message):
                await asyncio.sleep(WAITING_POLL_SECONDS)
            else:
                status = now.status
                yield wire.TaskStatusUpdateEvent(task_id=task.id, context_id=task.context_id, status=status)


def _answer(message: wire.Message, run: RunInfo, view: ThreadView) -> Answer:
    items, text = open_items(run, view), incoming.text(message)
    if not items:
        raise errors.UnsupportedOperationError(
            "The task waits for no input. Send this without `taskId`, to start another in its context."
        )
    if [item.kind for item in items] != ["question"] or not (text and text.strip()):
        raise errors.InvalidParamsError(
            "Text can only answer a single open question. "
            'Send a data part: {"decisions": [{"type": ..., "id": ...}]}.'
        )
    return Answer(items[0].id, text)
