"""What is known of a remote task. Each step returns it and the next is given it, so the journal holds it."""

import time
from typing import Any

import msgspec
from msgspec.structs import replace

from stepwell.api.context import Context
from stepwell.kernel.format.values import Json, digest


class Reply(msgspec.Struct, frozen=True):
    """A person's answer that may not have reached the remote agent yet."""

    question_id: str
    message_id: str
    value: Json


class Progress(msgspec.Struct, frozen=True):
    task_id: str = ""
    """It is empty while the task has yet to be sent."""
    run_id: str = ""
    """The run of the `RemoteAgent` that sent the task. A retry is another run."""
    spoke_at: float = 0.0
    """When the remote agent was last given a task or an answer, in seconds since 1970."""
    reply: Reply | None = None
    answered_id: str = ""
    """The last question that was answered. The task may go on showing it for a moment."""
    is_failing: bool = False
    """The previous step ended with a request that failed."""
    is_done: bool = False
    result: Json = None

    def to_json(self) -> Json:
        return msgspec.to_builtins(self)


def begun(ctx: Context[Any], task_id: str) -> Progress:
    return Progress(task_id, ctx.parent_run_id or "", time.time())


def read(ctx: Context[Any], last: Json) -> Progress:
    """The previous step's result, with any answer that this step has been given."""
    if isinstance(last, str):  # A person has settled an uncertain send with the task's id.
        return begun(ctx, last.strip())
    progress = Progress() if last is None else msgspec.convert(last, Progress)
    if ctx.answers and ctx.memo:
        reply = Reply(ctx.memo, digest([ctx.idempotency_key, len(ctx.answers)]), ctx.answers[-1])
        return replace(progress, reply=reply, spoke_at=time.time())
    return progress
