"""`RequestModel`: make one attempt, through the agent's stream rules, and price it."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Protocol, cast

from msgspec.structs import replace

from stepwell.api.redaction import Redactor
from stepwell.credentials import hide
from stepwell.errors import StoreError, UnreadableRecord, UsageError
from stepwell.kernel.core import counting
from stepwell.kernel.features.spending.budgets import Quote
from stepwell.kernel.format.codec import decode, encode
from stepwell.kernel.format.messages import Transcript, attachments
from stepwell.kernel.format.model import Delta, ModelFault, ModelReply, ModelRequest, Usage
from stepwell.kernel.format.run_result import FINAL_TOOL
from stepwell.kernel.format.values import storable
from stepwell.kernel.inputs import (
    Input,
    ModelRaised,
    ModelReturned,
    ModelStreamed,
    StreamMatch,
    StreamMatched,
)
from stepwell.models import Model, ModelError, prices
from stepwell.runtime.performers import metering, model_setup, redacting, user_code
from stepwell.runtime.performers.binding import Binding
from stepwell.runtime.performers.stream_rules.guard import Guard, RuleError
from stepwell.runtime.performers.stream_rules.scanning import BLOCKING

log = logging.getLogger("stepwell")


class AsksModel(Protocol):
    """`RequestModel`, or a feature's action that asks a model outside the run's turns."""

    @property
    def id(self) -> str: ...
    @property
    def model(self) -> str: ...
    @property
    def request(self) -> ModelRequest | None: ...
    @property
    def input_estimate(self) -> int: ...


class Attempt:
    """`report` gets what happens on the way, and `on_answer` the pieces of a call of the final tool.

    `earlier` is the answer so far, if this reply is to continue one that was cut off.
    """

    def __init__(
        self,
        binding: Binding,
        action: AsksModel,
        now: float,
        report: Callable[[Input], None],
        on_answer: Callable[[str], None],
        earlier: str = "",
    ) -> None:
        self._binding, self._action, self._now = binding, action, now
        self._report, self._on_answer = report, on_answer
        rules, is_typed = binding.stream_rules, bool(binding.agent.output)
        self._guard = Guard(rules, self._matched, is_typed=is_typed, earlier=earlier) if rules else None
        self.load_files: Callable[[ModelRequest, Model], Awaitable[ModelRequest]] | None = None
        self.on_reasoning: Callable[[str], None] | None = None
        self._model: Model | None = None
        self._said: list[str] = []
        self._reply: ModelReply | None = None
        self._matches: list[StreamMatched] = []

    async def run(self, model: Model | None = None) -> ModelReturned | ModelRaised:
        """It raises `Refusal` if the owner's budget does not allow the call."""
        name = self._action.model
        try:
            return await self._ask(model or self._binding.model(name))
        except metering.Refusal:
            raise
        except UnreadableRecord as error:
            problem = f"{name} must return a `ModelReply` or raise `ModelError`: {error.__context__}"
        except (UsageError, RuleError) as error:
            problem = str(error)
        except BaseException as error:
            if user_code.must_propagate(error):
                raise
            problem = f"{name} raised {user_code.describe(error)}"
            # A traceback may quote text that a stream rule is there to mask.
            log.error("%s", self._masked(problem), exc_info=not self._guard)
        return self.failed(ModelFault("fatal", problem))

    @cached_property
    def _price(self) -> prices.Price | None:
        return prices.price_of(self._model) if self._model else None

    async def _load_price(self) -> None:
        """The table takes a tenth of a second to load, which the first request need not wait for."""
        if self._model and ":" in self._model.name and not prices.is_loaded():
            await asyncio.to_thread(prices.price_of, self._model)

    def _masked(self, text: str) -> str:
        return hide(self._guard.masked(text) if self._guard else text)

    def failed(self, fault: ModelFault) -> ModelRaised:
        usage = Usage()
        if any(self._said) or (self._reply and self._reply.usage is None):
            with suppress(Exception):  # Its price may be what failed.
                usage = self._usage()
        return ModelRaised(self._action.id, replace(fault, message=self._masked(fault.message)), usage)

    async def _ask(self, model: Model) -> ModelReturned | ModelRaised:
        action, self._model = self._action, model
        if self._binding.meter:
            await self._load_price()
        request = cast("ModelRequest", action.request)
        if self.load_files:
            try:
                request = await self.load_files(request, model)
            except StoreError as error:
                return self.failed(ModelFault("transient", f"The thread's files could not be read: {error}"))
        if redact := self._binding.redact:
            request = await redact.run(partial(self._redacted, request, redact))
        try:
            meter = self._binding.meter
            charge = meter and await meter.reserve(
                model.name, bool(self._price), partial(self._quote, model, request)
            )
        except StoreError as error:
            return self.failed(ModelFault("transient", f"The owner's budget could not be read: {error}"))
        # A model may be anyone's code, and a value of the wrong type would be stored but never read back.
        try:
            reply = await (
                self._metered(model, request, charge) if charge else model.respond(request, self._on_delta)
            )
            await self._load_price()
            if (cost := getattr(getattr(reply, "usage", None), "cost", None)) is not None:
                _amount(cost)
            reply = decode(encode(storable(reply)), ModelReply)
        except ModelError as error:
            return self.failed(decode(encode(storable(error.fault)), ModelFault))
        self._reply = reply
        if self._guard:
            reply = replace(reply, message=self._guard.whole(reply.message, reply.finish))
            if redact and self._matches:
                self._matches = await redact.run(lambda: [_redacted_match(x, redact) for x in self._matches])
            self._report_matches()
        if redact:
            reply = replace(
                reply, message=await redact.run(partial(redacting.in_message, reply.message, redact))
            )
        return ModelReturned(action.id, reply, self._usage().cost if self._price else None)

    def _quote(self, model: Model, request: ModelRequest) -> Quote:
        def price(usage: Usage) -> float:
            return _amount(self._price(usage, self._now)) if self._price else 0.0

        window, has_files = model_setup.window_of(model), any(True for _ in attachments(request.messages))
        return metering.quote(request, self._action.input_estimate, window, has_files, price)

    async def _metered(self, model: Model, request: ModelRequest, charge: metering.Charge) -> ModelReply:
        """A call that is cancelled is charged for its input and for what it has said."""
        try:
            reply = await model.respond(request, self._on_delta)
        except BaseException as error:
            is_free = isinstance(error, Exception) and not any(self._said)
            settled = charge.settle(Usage() if is_free else self._usage_or_estimate())
            if isinstance(error, Exception):  # If its record came first, the call could be charged twice.
                await settled
            raise
        with suppress(Exception):
            self._reply = decode(encode(storable(reply)), ModelReply)
        await charge.settle(self._usage_or_estimate())
        return reply

    def _usage_or_estimate(self) -> Usage:
        try:
            usage = self._usage()
            _amount(usage.cost or 0.0)
        except Exception:  # The attempt fails for that, and says why.
            return Usage(self._action.input_estimate)
        return usage

    def _redacted(self, request: ModelRequest, redact: Redactor) -> ModelRequest:
        """The thread may be older than its `Redact`.

        A turn keeps its identity, since models cache by that.
        """
        known = self._binding.redacted_turns
        seen = {id(x): known.get(id(x)) or (x, redacting.in_message(x, redact)) for x in request.messages}
        if request.purpose == "turn":
            self._binding.redacted_turns = seen
        turns = [seen[id(turn)][1] for turn in request.messages]
        return replace(request, system=redact(request.system), messages=Transcript(turns))

    def _usage(self) -> Usage:
        """The usage so far. A call that is cut off, or that reports nothing, is not free."""
        reply = self._reply
        if (usage := reply.usage if reply else None) is None:
            tokens = counting.of_message(reply.message) if reply else counting.of_text("".join(self._said))
            usage = Usage(self._action.input_estimate, int(tokens))
        if self._price is None or usage.cost is not None:
            return usage
        return replace(usage, cost=round(_amount(self._price(usage, self._now)), 10))

    def _on_delta(self, piece: str | Delta) -> None:
        delta = piece if isinstance(piece, Delta) else Delta(str(piece))
        self._said.append(delta.text)
        if self._binding.redact and self._binding.redact.needs_whole_reply:
            return
        text = "" if self._guard else delta.text
        if self._guard:
            with suppress(RuleError):  # It is raised again for the whole reply, outside the model's code.
                text = self._guard.let_out(delta)
        if text and delta.channel == "text":
            self._report(ModelStreamed(self._action.id, text))
        elif text and delta.channel == "arguments" and delta.tool == FINAL_TOOL:
            self._on_answer(text)
        elif text and delta.channel == "reasoning" and self.on_reasoning:
            self.on_reasoning(text)
        self._report_matches()

    def _report_matches(self) -> None:
        """Matches are reported after the text that comes before them."""
        while self._matches:
            self._report(self._matches.pop(0))

    def _matched(self, match: StreamMatch) -> None:
        self._matches.append(StreamMatched(self._action.id, match, self._usage()))


def _redacted_match(event: StreamMatched, redact: Redactor) -> StreamMatched:
    return replace(event, match=replace(event.match, excerpt=redact(event.match.excerpt)))


def _amount(dollars: float) -> float:
    if not 0 <= dollars < math.inf:
        raise UsageError(f"The model's `price` gave {dollars!r}, which is no amount of dollars. Mend it.")
    return dollars


async def ask_aside(
    binding: Binding, action: AsksModel, now: float, model: Model | None = None
) -> ModelReturned | ModelRaised:
    """Ask for a summary or a verdict. Masks apply, and a stream rule that would block the text voids it."""
    heard: list[Input] = []
    attempt = Attempt(binding, action, now, heard.append, lambda text: None)
    result = await attempt.run(model)
    if any(isinstance(event, StreamMatched) and event.match.action in BLOCKING for event in heard):
        result = attempt.failed(ModelFault("fatal", "a stream rule matched it"))
    if isinstance(result, ModelRaised):
        log.warning(
            "A request for a %s failed: %s",
            action.request and action.request.purpose,
            result.fault.message,
        )
    return result
