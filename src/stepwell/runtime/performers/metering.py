"""Holds each model call of a run that has an owner to that owner's budget."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from stepwell.errors import StepwellError, StoreError
from stepwell.kernel.features.spending import budgets
from stepwell.kernel.features.spending.budgets import Amount, Budget, Quote
from stepwell.kernel.format.model import ModelRequest, Usage
from stepwell.kernel.format.run_result import Reason
from stepwell.runtime.performers.model_setup import how_to_get_prices
from stepwell.stores.protocol import Reservation, Store

log = logging.getLogger("stepwell")

LONGEST_REPLY_TOKENS = 128_000
"""This is taken for a reply's limit if `max_tokens` is not set, unless the model's window is smaller."""
_ESTIMATE_MARGIN = 4
"""An estimate takes about four bytes for a token, and no token is shorter than a byte."""
_FRAMING_TOKENS = 1000
_PROVIDER_TOOL_ROUNDS = 10
"""A provider reads the whole context again after each of its own tools."""
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.01, 0.25

Pricing = Callable[[Usage], float]
_unfinished: set[asyncio.Task[None]] = set()


class Refusal(StepwellError):
    """The model was not asked."""

    def __init__(self, reason: Reason, error: str) -> None:
        super().__init__(error)
        self.reason = reason


def quote(request: ModelRequest, estimate: int, window: int | None, has_files: bool, price: Pricing) -> Quote:
    longest = request.settings.max_tokens or min(window or LONGEST_REPLY_TOKENS, LONGEST_REPLY_TOKENS)
    sent = estimate * _ESTIMATE_MARGIN + _FRAMING_TOKENS
    if window:
        sent = window if has_files or request.provider_tools else min(sent, window)
    sent *= _PROVIDER_TOOL_ROUNDS if request.provider_tools else 1
    # Writing to a prompt cache costs more than plain input with some providers, and less with none.
    most, least = Usage(sent, longest, cache_write_tokens=sent), Usage(estimate)
    return Quote(
        Amount(least.total_tokens, price(least)),
        Amount(most.total_tokens, max(price(most), price(Usage(sent, longest)))),
        is_guess=not window
        and (has_files or bool(request.provider_tools) or not request.settings.max_tokens),
    )


class Charge:
    """One call's reservation.

    A task of its own makes and settles it, so a cancel leaves nothing half done.
    """

    def __init__(self, meter: "Meter", reservation: Reservation) -> None:
        loop = asyncio.get_running_loop()
        self._meter, self._reservation = meter, reservation
        self._answer: asyncio.Future[Budget | StoreError | None] = loop.create_future()
        self._used: asyncio.Future[Amount] = loop.create_future()
        self._task = loop.create_task(self._see_through())
        _unfinished.add(self._task)
        self._task.add_done_callback(_unfinished.discard)

    async def admitted(self) -> None:
        try:
            answer = await asyncio.shield(self._answer)
            if isinstance(answer, Budget):
                raise Refusal(Reason.BUDGET_LIMIT, budgets.why_met(answer, self._reservation.owner))
            if answer:
                raise answer
        except BaseException:
            self._used.set_result(Amount())
            raise

    def settle(self, usage: Usage) -> Awaitable[None]:
        """It goes ahead whether or not it is awaited."""
        self._used.set_result(Amount(max(usage.total_tokens, 0), usage.cost or 0.0))
        return asyncio.shield(self._task)

    async def _see_through(self) -> None:
        owners, wait = self._meter.store.owners, _FIRST_WAIT_SECONDS
        try:
            while (answer := await owners.reserve(self._reservation)) is False:
                await asyncio.wait([self._used], timeout=wait)
                wait = min(wait * 2, _LONGEST_WAIT_SECONDS)
                if self._used.done():
                    return None
            self._answer.set_result(answer if isinstance(answer, Budget) else None)
            if isinstance(answer, Budget):
                return None
        except StoreError as error:  # The reservation may have been made all the same.
            self._answer.set_result(error)
        used = await self._used
        while True:
            try:
                return await owners.settle(self._reservation, used)
            except StoreError as error:
                if self._meter.is_closed:
                    return None  # It is charged as a lost call.
                log.warning("A model call waits for its store, to be settled: %s", error)
                await asyncio.sleep(_LONGEST_WAIT_SECONDS)


class Meter:
    """One serves a thread for as long as a session holds it."""

    def __init__(self, store: Store, holder: str, thread: str, owner: str) -> None:
        self.store, self.is_closed = store, False
        self._holder, self._thread, self._owner = holder, thread, owner
        self._session, self._calls = "", 0

    async def reserve(self, model: str, is_priced: bool, make_quote: Callable[[], Quote]) -> Charge | None:
        """Wait until the budget has room for the call, or raise `Refusal`. None means there is no budget."""
        if (budget := await self.store.owners.budget(self._owner, with_spend=False)) is None:
            return None
        if budget.cost and not is_priced:
            raise Refusal(Reason.AGENT_ERROR, budgets.why_unpriced(model, self._owner) + how_to_get_prices())
        self._session, self._calls = self._session or self.store.clock.token(), self._calls + 1
        key = f"{self._session}-{self._calls}"
        charge = Charge(
            self, Reservation(key, self._owner, self._thread, self._holder, self._session, make_quote())
        )
        await charge.admitted()
        return charge
