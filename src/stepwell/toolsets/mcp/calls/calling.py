"""One attempt at a call: from where its last question left it, to its result or its next question.

On protocol 2026-07-28 a question ends the request, and the answer goes with a new one. An older server
asks in mid-call, so the request is held open here. Either may be lost while a person thinks, and a
`write` call then starts over only if a person says so: the server may have acted before it asked.
"""

import asyncio
import secrets
from dataclasses import dataclass, field
from typing import Any

import mcp_types as types
import msgspec

from stepwell.api.context import Context
from stepwell.kernel.format.config import Effect
from stepwell.kernel.format.results import ActionResult, Error, NeedClarification, RetryableError, Success
from stepwell.kernel.format.values import Json, canonical, digest
from stepwell.toolsets.mcp.calls import content, forms
from stepwell.toolsets.mcp.calls.exchange import Exchange, Interruption, Reply
from stepwell.toolsets.mcp.calls.forms import Form
from stepwell.toolsets.mcp.failures import InvalidParameters, MCPFailure, NotSent, Refused
from stepwell.toolsets.mcp.wire import pool
from stepwell.toolsets.mcp.wire.target import Target

HOLD_SECONDS = 900
MAX_HELD_CALLS = 100
MAX_ROUNDS = 50
"""Of requests in one attempt, and of questions in one call."""
MAX_MEMO_BYTES = 1_000_000
_PAUSE_SECONDS = 0.25

_held: dict[str, Exchange] = {}


@dataclass
class Memo:
    """Stored with each question."""

    forms: dict[str, Form] = field(default_factory=dict)
    """Unanswered, by the server's key. The first is the one being asked."""
    responses: dict[str, Json] = field(default_factory=dict)
    state: str | None = None
    hold: str | None = None
    """The key of the request that waits for the answer."""
    given: list[tuple[str, Json]] = field(default_factory=list)
    """Every response since the call last started, with its form's digest."""
    spare: list[tuple[str, Json]] = field(default_factory=list)
    """Those from before that. Each serves once more, if the very same question comes again."""
    is_lost: bool = False
    """The question being asked is ours: whether to start over."""


class Attempt:
    def __init__(
        self, target: Target, name: str, effect: Effect, ctx: Context[Any], arguments: dict[str, Json]
    ) -> None:
        self._target, self._name, self._effect, self._ctx = target, name, effect, ctx
        self._arguments = arguments
        self._memo = msgspec.convert(ctx.memo or {}, Memo)
        self._exchange: Exchange | None = None
        self._has_sent = False

    async def run(self) -> ActionResult:
        try:
            return await self._advance()
        except (NotSent, Refused) as error:
            if self._has_sent and self._effect != "read":  # A retry would send the earlier request again.
                raise MCPFailure(str(error)) from None
            if isinstance(error, NotSent):
                return RetryableError(str(error), error.retry_after_seconds)
            return Error(str(error))

    async def _advance(self) -> ActionResult:
        if self._ctx.memo:
            try:
                self._take(self._ctx.answers[-1])
            except ValueError as error:
                return self._ask(f"That answer cannot be used: {error}. ")
        for _ in range(MAX_ROUNDS):
            if self._needs_a_person():
                return self._ask()
            reply = await (self._resume() if self._memo.hold else self._send())
            if reply is None:
                self._lose()
            elif isinstance(reply, types.CallToolResult):
                return self._finish(reply)
            else:
                await self._note(reply)
        self._abandon()
        raise MCPFailure(f"{self._target.label} had not finished the call after {MAX_ROUNDS} requests.")

    def _take(self, answer: Json) -> None:
        memo = self._memo
        if not memo.is_lost:
            self._respond(next(iter(memo.forms.values())).respond(answer))
        elif forms.flag(answer):
            memo.is_lost = False
        else:
            raise MCPFailure(f"{self._target.label} lost the call, and a person chose not to start it again.")

    def _respond(self, response: Json) -> None:
        memo = self._memo
        key = next(iter(memo.forms))
        memo.given.append((digest(memo.forms.pop(key)), response))
        memo.responses[key] = response

    def _needs_a_person(self) -> bool:
        memo = self._memo
        while memo.forms:
            asked = digest(next(iter(memo.forms.values())))
            if (earlier := next((pair for pair in memo.spare if pair[0] == asked), None)) is None:
                return True
            memo.spare.remove(earlier)
            self._respond(earlier[1])
        return memo.is_lost

    def _ask(self, complaint: str = "") -> NeedClarification:
        memo, label = self._memo, self._target.label
        stored = msgspec.to_builtins(memo)
        if len(self._ctx.answers) >= MAX_ROUNDS or len(canonical(stored)) > MAX_MEMO_BYTES:
            self._abandon()
            raise MCPFailure(
                f"{label} asked over {MAX_ROUNDS} questions, or {MAX_MEMO_BYTES:,} bytes of them."
            )
        if memo.is_lost:
            question = (
                f"{complaint}{label} could not go on with this call from its question. It may have done part "
                "of the work. Start the call again, with the same answers? Say yes or no."
            )
            return NeedClarification(question, {"type": "boolean"}, stored)
        form = next(iter(memo.forms.values()))
        return NeedClarification(f"{complaint}{label} asks: {form.message}", form.schema, stored)

    def _lose(self) -> None:
        self._memo = Memo(spare=self._memo.given + self._memo.spare, is_lost=self._effect == "write")

    async def _send(self) -> Reply | Interruption | None:
        """None if the server cannot go on from its question."""
        memo = self._memo
        connection = await pool.connection_to(self._target)
        if self._name not in connection.listing.offers:
            raise Refused(f"{self._target.label} no longer offers this tool.")
        if (memo.state is not None or memo.responses) and not connection.is_modern:
            return None
        self._exchange = connection.send(self._name, self._arguments, memo.responses, memo.state, self._ctx)
        try:
            reply = await self._next(self._exchange)
        except InvalidParameters:
            # A state expires, and is often sealed with a key that dies with the server's process.
            if memo.state is None or self._has_sent:
                raise
            return None
        self._has_sent = True
        return reply

    async def _resume(self) -> Reply | Interruption | None:
        """None if the request is not held here."""
        held = _held.get(self._memo.hold or "")
        if held is None or held.task.get_loop() is not asyncio.get_running_loop():
            self._abandon()
            return None
        del _held[self._memo.hold or ""]
        if held.interruption and held.is_asking:
            self._exchange, self._has_sent, held.on_progress = held, True, self._ctx.progress
            held.interruption.response.set_result(types.ElicitResult(**self._memo.responses[""]))
            return await self._next(held)
        # The server stopped waiting. If it then did the work all the same, that is the result.
        self._exchange = held
        try:
            reply = await self._next(held)
        except MCPFailure:
            return None
        if isinstance(reply, types.CallToolResult):
            late = types.TextContent(text="[The server had stopped waiting, and did not get the answer.]")
            return None if reply.is_error else reply.model_copy(update={"content": [late, *reply.content]})
        return reply

    async def _next(self, exchange: Exchange) -> Reply | Interruption:
        try:
            return await exchange.next()
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise MCPFailure(f"The request to {self._target.label} was cancelled.") from None

    async def _note(self, reply: types.InputRequiredResult | Interruption) -> None:
        memo = self._memo
        memo.responses, memo.state, memo.hold = {}, None, None
        if isinstance(reply, Interruption):
            memo.hold = _hold(self._exchange)
            requests: dict[str, object] = {"": reply.form}
        else:
            memo.state = reply.request_state
            requests = {key: request.params for key, request in (reply.input_requests or {}).items()}
        try:
            memo.forms = {key: forms.read(self._target, request) for key, request in requests.items()}
        except MCPFailure:
            self._abandon()
            raise
        if not requests:  # It is not ready, and wants to be asked again.
            await asyncio.sleep(_PAUSE_SECONDS)

    def _abandon(self) -> None:
        _release(self._memo.hold or "")

    def _finish(self, result: types.CallToolResult) -> Success | Error:
        success = content.read(result, self._target.mask)
        if not result.is_error:
            return success
        problem = f"{self._target.label} reported an error: {success.output or 'it gave no reason'}"
        if self._effect == "read":
            return Error(problem)
        # `isError` is also how a server reports an exception that came after the work was done.
        raise MCPFailure(problem)


def _hold(exchange: Exchange | None) -> str:
    """A `Deny` never reaches a tool, so only time and room end a hold that nobody comes back to."""
    assert exchange is not None  # An interruption comes from one.
    key = secrets.token_hex(16)
    _held[key] = exchange
    asyncio.get_running_loop().call_later(HOLD_SECONDS, _release, key)
    for oldest in list(_held)[:-MAX_HELD_CALLS]:
        _release(oldest)
    return key


def _release(key: str) -> None:
    if (held := _held.pop(key, None)) and not (loop := held.task.get_loop()).is_closed():
        loop.call_soon_threadsafe(held.task.cancel)
