"""Makes one attempt at a tool call, which ends with the call's result or with a question for a person.

On protocol 2026-07-28 a server's question ends the request, and the answer goes out in a new one. An older
server asks in the middle of the request, so that request is held open here. Either way the server may lose
the call while the person thinks. A `write` call then starts over only if a person agrees, because the server
may have acted before it asked.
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
from stepwell.toolsets.mcp import content
from stepwell.toolsets.mcp.calls import forms
from stepwell.toolsets.mcp.calls.forms import Form
from stepwell.toolsets.mcp.failures import InvalidParameters, LoginNeeded, MCPFailure, NotSent, Refused
from stepwell.toolsets.mcp.target import Target
from stepwell.toolsets.mcp.wire import pool
from stepwell.toolsets.mcp.wire.exchange import Exchange, Interruption, Reply

HOLD_SECONDS = 900
MAX_HELD_CALLS = 100
MAX_ROUNDS = 50
"""The most requests in one attempt, and also the most questions in one call."""
MAX_MEMO_BYTES = 1_000_000
_PAUSE_SECONDS = 0.25

_held: dict[str, Exchange] = {}


@dataclass
class Memo:
    """How far a call has come. It is stored with each question, so its field names must not change."""

    forms: dict[str, Form] = field(default_factory=dict)
    """The unanswered questions, under the server's key for each. The first is the one being asked."""
    responses: dict[str, Json] = field(default_factory=dict)
    state: str | None = None
    hold: str | None = None
    """The key in `_held` of the open request that waits for the answer, if the server is an older one."""
    given: list[tuple[str, Json]] = field(default_factory=list)
    """Every response given since the call last started, each with the digest of its question."""
    spare: list[tuple[str, Json]] = field(default_factory=list)
    """Responses from before the call started over.

    Each is used once more if the same question comes again.
    """
    is_lost: bool = False
    """True while the person is being asked whether to start over, which is not a question of the server's."""
    login: str = ""
    """While the person is being asked to log in, this says why and how."""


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
            if isinstance(error, LoginNeeded):
                self._memo.login = str(error)
                return self._ask()
            return Error(str(error))

    async def _advance(self) -> ActionResult:
        if self._ctx.memo:
            try:
                self._take_answer(self._ctx.answers[-1])
            except ValueError as error:
                return self._ask(f"That answer cannot be used: {error}. ")
        for _ in range(MAX_ROUNDS):
            if self._needs_a_person():
                return self._ask()
            reply = await (self._resume() if self._memo.hold else self._send())
            if reply is None:
                self._start_over()
            elif isinstance(reply, types.CallToolResult):
                return self._finish(reply)
            else:
                await self._record_questions(reply)
        self._release_held_request()
        raise MCPFailure(f"{self._target.label} had not finished the call after {MAX_ROUNDS} requests.")

    def _take_answer(self, answer: Json) -> None:
        memo = self._memo
        if memo.login:
            if not forms.yes_or_no(answer):
                raise Refused(f"{self._target.label} needs a login, and a person chose not to log in.")
            memo.login = ""
        elif not memo.is_lost:
            self._respond(next(iter(memo.forms.values())).respond(answer))
        elif forms.yes_or_no(answer):
            memo.is_lost = False
        else:
            raise MCPFailure(f"{self._target.label} lost the call, and a person chose not to start it again.")

    def _respond(self, response: Json) -> None:
        memo = self._memo
        key = next(iter(memo.forms))
        memo.given.append((digest(memo.forms.pop(key)), response))
        memo.responses[key] = response

    def _needs_a_person(self) -> bool:
        """Answers what it can from earlier responses, and says whether a question is still open."""
        memo = self._memo
        while memo.forms:
            asked = digest(next(iter(memo.forms.values())))
            if (earlier := next((pair for pair in memo.spare if pair[0] == asked), None)) is None:
                return True
            memo.spare.remove(earlier)
            self._respond(earlier[1])
        return memo.is_lost

    def _ask(self, preface: str = "") -> NeedClarification:
        memo, label = self._memo, self._target.label
        stored = msgspec.to_builtins(memo)
        if len(self._ctx.answers) >= MAX_ROUNDS or len(canonical(stored)) > MAX_MEMO_BYTES:
            self._release_held_request()
            raise MCPFailure(
                f"{label} asked over {MAX_ROUNDS} questions, or {MAX_MEMO_BYTES:,} bytes of them."
            )
        if memo.login:
            question = f"{preface}{memo.login} Then say yes to go on with this call, or say no to give it up."
            return NeedClarification(question, {"type": "boolean"}, stored)
        may_have_acted = self._effect != "read"
        if memo.is_lost:
            question = (
                f"{preface}{label} could not go on with this call from its question. It may have done part "
                "of the work. Start the call again, with the same answers? Say yes or no."
            )
            return NeedClarification(question, {"type": "boolean"}, stored, may_have_acted)
        form = next(iter(memo.forms.values()))
        return NeedClarification(
            f"{preface}{label} asks: {form.message}", form.schema, stored, may_have_acted
        )

    def _start_over(self) -> None:
        self._memo = Memo(spare=self._memo.given + self._memo.spare, is_lost=self._effect == "write")

    async def _send(self) -> Reply | Interruption | None:
        """Sends the call with the answers so far.

        Returns None if the server cannot go on from its question.
        """
        memo = self._memo
        connection = await pool.connection_to(self._target)
        if self._name not in connection.listing.offers:
            raise Refused(f"{self._target.label} no longer offers this tool.")
        if (memo.state is not None or memo.responses) and not connection.is_modern:
            return None
        self._exchange = connection.send(self._name, self._arguments, memo.responses, memo.state, self._ctx)
        try:
            reply = await self._wait_for_reply(self._exchange)
        except InvalidParameters:
            # The server has probably refused its own state. A state expires, and is often sealed with a key
            # that is lost when the server restarts.
            if memo.state is None or self._has_sent:
                raise
            return None
        self._has_sent = True
        return reply

    async def _resume(self) -> Reply | Interruption | None:
        """Gives the answer to the request that was held open. Returns None if that request is gone."""
        held = _held.get(self._memo.hold or "")
        if held is None or held.task.get_loop() is not asyncio.get_running_loop():
            self._release_held_request()
            return None
        del _held[self._memo.hold or ""]
        if held.interruption and held.is_asking:
            self._exchange, self._has_sent, held.on_progress = held, True, self._ctx.progress
            held.interruption.response.set_result(types.ElicitResult(**self._memo.responses[""]))
            return await self._wait_for_reply(held)
        # The server stopped waiting. If it then did the work all the same, that is the result.
        self._exchange = held
        try:
            reply = await self._wait_for_reply(held)
        except MCPFailure:
            return None
        if isinstance(reply, types.CallToolResult):
            late = types.TextContent(text="[The server had stopped waiting, and did not get the answer.]")
            return None if reply.is_error else reply.model_copy(update={"content": [late, *reply.content]})
        return reply

    async def _wait_for_reply(self, exchange: Exchange) -> Reply | Interruption:
        try:
            return await exchange.next()
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise MCPFailure(f"The request to {self._target.label} was cancelled.") from None

    async def _record_questions(self, reply: types.InputRequiredResult | Interruption) -> None:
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
            self._release_held_request()
            raise
        if not requests:  # The server is not ready, and wants to be asked again.
            await asyncio.sleep(_PAUSE_SECONDS)

    def _release_held_request(self) -> None:
        _release(self._memo.hold or "")

    def _finish(self, result: types.CallToolResult) -> Success | Error:
        success = content.read(result, self._target.mask)
        if not result.is_error:
            has_bound_fields = any(use.path for use in self._ctx._uses)
            return content.as_data(result, success, self._target.mask) if has_bound_fields else success
        problem = f"{self._target.label} reported an error: {success.output or 'it gave no reason'}"
        if self._effect == "read":
            return Error(problem)
        # `isError` is also how a server reports an exception that came after the work was done.
        raise MCPFailure(problem)


def _hold(exchange: Exchange | None) -> str:
    """Keeps a request open while a person answers, and returns its key.

    A tool is never told that its question was denied, so held requests are bounded by age and by number.
    """
    assert exchange is not None  # Only an exchange can be interrupted.
    key = secrets.token_hex(16)
    _held[key] = exchange
    asyncio.get_running_loop().call_later(HOLD_SECONDS, _release, key)
    for oldest in list(_held)[:-MAX_HELD_CALLS]:
        _release(oldest)
    return key


def _release(key: str) -> None:
    if (held := _held.pop(key, None)) and not (loop := held.task.get_loop()).is_closed():
        loop.call_soon_threadsafe(held.task.cancel)
