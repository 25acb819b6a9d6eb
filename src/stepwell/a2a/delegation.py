"""The steps of one remote task: sending it, following it, passing on its questions, and cancelling it."""

import asyncio
import inspect
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeAlias

from a2a.types import a2a_pb2 as wire
from a2a.utils.constants import INTERRUPTED_TASK_STATES, TERMINAL_TASK_STATES
from msgspec.structs import replace

from stepwell.a2a import data, results
from stepwell.a2a import progress as progresses
from stepwell.a2a.http import GuardedClient, Refused, RemoteError, Unreached, checked_headers
from stepwell.a2a.peer import Invalid, NoSuchTask, Peer
from stepwell.a2a.progress import Progress, Reply
from stepwell.api.capability import Capability
from stepwell.api.context import Context
from stepwell.errors import UsageError
from stepwell.kernel.calls.outcomes import TOOL_RETRIES
from stepwell.kernel.format.results import ActionResult, Error, NeedClarification, RetryableError, Success
from stepwell.kernel.format.run_result import RunResult
from stepwell.kernel.format.values import Json, digest

log = logging.getLogger("stepwell")
Headers: TypeAlias = (
    Mapping[str, str] | Callable[[Context[Any]], Mapping[str, str] | Awaitable[Mapping[str, str]]]
)
FIRST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 2.0
LONGEST_SLEEP_SECONDS = 3600.0
SETTLING_SECONDS = 30.0
"""If a question still stands this long after its answer was taken, it is asked again."""
_CANCEL_CHECK_SECONDS = 0.2
_NEEDS_AUTH = (
    "The remote agent needs authorisation. Give it in the way that it asks, and then answer this. "
    "An answer is stored, so put no credential in it."
)


class Delegation(Capability):
    """Its state has the id of each run's task, so that the task can be cancelled when the run has ended."""

    name = "a2a"

    def __init__(self, url: str, headers: Headers, stay_seconds: float, poll_seconds: float) -> None:
        self._url, self._headers = url, headers
        self._stay_seconds, self._poll_seconds = stay_seconds, poll_seconds

    async def step(self, ctx: Context[Any], task: Any, last: Any = None) -> ActionResult:
        """Send a task to a remote agent, or follow the one that was sent."""
        progress = progresses.read(ctx, last)
        if progress.is_done:
            return self._save(ctx, progress)
        async with self._peer(ctx) as peer:
            return await (
                self._follow(ctx, peer, progress) if progress.task_id else self._send(ctx, peer, task)
            )

    async def reconcile(self, ctx: Context[Any], last: Any = None) -> ActionResult | None:
        progress = progresses.read(ctx, last)
        if progress.task_id or progress.is_done:
            return self._save(ctx, progress)  # The next step finds out whether an answer has arrived.
        async with self._peer(ctx) as peer:
            # Finding no task proves nothing, since the request may still be on its way.
            return await self._take_up(ctx, peer)

    async def cancel(self, ctx: Context[Any], result: RunResult) -> None:
        """This is the run's `on_finished`, which is called again if it raises."""
        if result.status == "completed":
            return
        async with self._peer(ctx) as peer:
            if known := self.state(ctx).get(ctx.run_id):
                task_ids = [known]
            else:  # The run may have ended while the task was being sent.
                task_ids = [task.id for task in await _tasks_in(peer, _context_id(ctx.thread, ctx.run_id))]
            for task_id in task_ids:
                try:
                    if (await peer.get(task_id)).status.state not in TERMINAL_TASK_STATES:
                        await peer.cancel(task_id)
                except Refused as error:
                    log.warning("The remote task %r of %s was not cancelled. %s", task_id, ctx.agent, error)

    @asynccontextmanager
    async def _peer(self, ctx: Context[Any]) -> AsyncIterator[Peer]:
        async def make_headers() -> dict[str, str]:
            try:
                made = self._headers(ctx) if callable(self._headers) else self._headers
                return checked_headers(await made if inspect.isawaitable(made) else made)
            except Exception as error:  # Its text may hold the credential that it was making.
                said = error if isinstance(error, UsageError) else type(error).__name__
                raise Unreached(f"The `headers` function failed: {said}") from None

        async with GuardedClient(self._url, make_headers) as http:
            yield Peer(self._url, http)

    def _save(self, ctx: Context[Any], progress: Progress) -> Success:
        if progress.task_id:
            self.state(ctx)[progress.run_id] = progress.task_id
        return Success(output=progress.to_json())

    async def _take_up(self, ctx: Context[Any], peer: Peer) -> Success | None:
        """Look for the task that an earlier attempt of this step started."""
        opening = _opening(ctx, "")
        tasks = await _tasks_in(peer, opening.context_id)
        if len(tasks) > 1:
            tasks = [task for task in tasks if _has_message(task, opening.message_id)]
        return self._save(ctx, progresses.begun(ctx, tasks[0].id)) if tasks else None

    async def _send(self, ctx: Context[Any], peer: Peer, task: Json) -> ActionResult:
        if ctx.attempt > 1 and (found := await self._take_up(ctx, peer)):
            return found
        message = _opening(ctx, task)
        try:
            try:
                response = await peer.send(message)
            except Invalid:
                if found := await self._take_up(ctx, peer):
                    return found
                # The protocol lets a server refuse a context that its client chose.
                message.ClearField("context_id")
                response = await peer.send(message)
        except Unreached as error:
            return RetryableError(f"The task was not sent. {error}")
        except Refused as error:
            return Error(f"The remote agent did not take the task. {error}")
        if response.HasField("message"):
            return await _finish(ctx, [response.message.parts])
        if not response.task.id:
            raise RemoteError("Its reply names no task.")
        return self._save(ctx, progresses.begun(ctx, response.task.id))

    async def _follow(self, ctx: Context[Any], peer: Peer, progress: Progress) -> ActionResult:
        if ctx.answers and not ctx.memo:  # A person has said to go on waiting.
            return self._save(ctx, replace(progress, is_failing=False))
        pause_seconds = FIRST_PAUSE_SECONDS
        while True:
            problem: Exception | None = None
            try:
                if outcome := await self._look(ctx, peer, progress):
                    return outcome
            except NoSuchTask:
                return _failure(ctx, progress, f"The remote agent does not know task {progress.task_id!r}.")
            except (RemoteError, ValueError) as error:  # A data part may hold what is not JSON.
                problem = error
            if time.time() >= progress.spoke_at + self._stay_seconds:
                return self._sleep(ctx, progress, problem)
            await _pause(ctx, pause_seconds)
            if ctx.cancelled:  # This may be only a shutdown, so the remote task is left alone.
                return self._save(ctx, progress)
            pause_seconds = min(pause_seconds * 1.5, LONGEST_PAUSE_SECONDS)

    def _sleep(self, ctx: Context[Any], progress: Progress, problem: Exception | None) -> ActionResult:
        """A retry's timer holds no process. A call has only a few retries, so then the next step goes on."""
        if ctx.attempt <= TOOL_RETRIES:
            grown_seconds = min((time.time() - progress.spoke_at) / 10, LONGEST_SLEEP_SECONDS)
            said = str(problem or f"The remote task {progress.task_id!r} is at work.")
            return RetryableError(said, max(self._poll_seconds, grown_seconds))
        if problem and progress.is_failing:
            return NeedClarification(
                f"The remote task {progress.task_id!r} cannot be read. {problem} "
                "Answer this to go on waiting for it, or deny it to give the task up."
            )
        return self._save(ctx, replace(progress, is_failing=problem is not None))

    async def _look(self, ctx: Context[Any], peer: Peer, progress: Progress) -> ActionResult | None:
        """None while the task is at work."""
        task = await peer.get(progress.task_id, with_history=progress.reply is not None)
        state = task.status.state
        if state == wire.TASK_STATE_COMPLETED:
            if not any(results.of_task(task)):
                task = await peer.get(task.id, with_history=True)
            return await _finish(ctx, results.of_task(task))
        if state in TERMINAL_TASK_STATES:
            ending = wire.TaskState.Name(state).removeprefix("TASK_STATE_").lower()
            said = f"The remote task ended as {ending}. {results.words(task.status.message.parts)}"
            return _failure(ctx, progress, said.strip())
        if progress.reply:
            return await self._deliver(ctx, peer, progress, progress.reply, task)
        is_settling = time.time() < progress.spoke_at + SETTLING_SECONDS
        if state not in INTERRUPTED_TASK_STATES or (
            is_settling and _question_id(task) == progress.answered_id
        ):
            return None
        return _question(task)

    async def _deliver(
        self, ctx: Context[Any], peer: Peer, progress: Progress, reply: Reply, task: wire.Task
    ) -> ActionResult:
        """An answer is sent only while its own question stands, so that it cannot answer the next one."""
        if _question_id(task) == reply.question_id and not _has_message(task, reply.message_id):
            message = _message(reply.message_id, task.context_id, reply.value)
            message.task_id = task.id
            try:
                response = await peer.send(message)
            except Refused as error:
                return _question(task, f"The remote agent did not take that answer. {error}")
            if response.HasField("message") and not response.message.task_id:
                return await _finish(ctx, [response.message.parts])
        return self._save(
            ctx, replace(progress, reply=None, answered_id=reply.question_id, spoke_at=time.time())
        )


def _context_id(thread: str | None, run_id: str | None) -> str:
    """It comes from the `RemoteAgent`'s run, because both its steps and its `on_finished` know that."""
    return digest(["a2a", thread, run_id])


def _opening(ctx: Context[Any], task: Json) -> wire.Message:
    context_id = _context_id(ctx.parent_thread_id, ctx.parent_run_id)
    return _message(digest([ctx.idempotency_key, context_id]), context_id, task)


def _message(message_id: str, context_id: str, value: Json) -> wire.Message:
    part = wire.Part(text=value) if isinstance(value, str) else data.as_part(value)
    return wire.Message(message_id=message_id, context_id=context_id, role=wire.ROLE_USER, parts=[part])


def _has_message(task: wire.Task, message_id: str) -> bool:
    return any(message.message_id == message_id for message in task.history)


async def _tasks_in(peer: Peer, context_id: str) -> list[wire.Task]:
    with suppress(RemoteError):  # Not every server lists its tasks.
        return await peer.tasks_in(context_id)
    return []


def _question_id(task: wire.Task) -> str:
    status = task.status
    name = status.message.message_id or status.timestamp.ToJsonString()
    return digest([status.state, name, results.words(status.message.parts)])


def _question(task: wire.Task, preface: str = "") -> NeedClarification:
    needs_auth = task.status.state == wire.TASK_STATE_AUTH_REQUIRED
    lines = [preface, _NEEDS_AUTH if needs_auth else "", results.words(task.status.message.parts)]
    text = "\n".join(filter(None, lines)) or "The remote agent needs more input."
    return NeedClarification(text, memo=_question_id(task))


def _failure(ctx: Context[Any], progress: Progress, message: str) -> ActionResult:
    """If the task was an earlier run's, someone has asked for a retry, and the next step sends it anew."""
    return Error(message) if progress.run_id == ctx.parent_run_id else Success(output=Progress().to_json())


async def _finish(ctx: Context[Any], artifacts: Sequence[Sequence[wire.Part]]) -> Success:
    result, files = await asyncio.to_thread(results.read, artifacts, ctx.thread)
    return Success(output=Progress(is_done=True, result=result).to_json(), images=tuple(files))


async def _pause(ctx: Context[Any], seconds: float) -> None:
    """A call that does not return within a second of a cancel is left with an unknown outcome."""
    while seconds > 0 and not ctx.cancelled:
        await asyncio.sleep(min(seconds, _CANCEL_CHECK_SECONDS))
        seconds -= _CANCEL_CHECK_SECONDS
