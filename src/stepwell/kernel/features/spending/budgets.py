"""Whether an owner's budget allows one more model call.

Before each call, the most that it could use is reserved. A call may start while what is spent and what is
reserved stay below the budget. So only the last call that is let in can take the spend past it.
"""

from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from stepwell.kernel.format.values import Value

Period = Literal["day", "month"]

_ALL = 1e15


class Amount(NamedTuple):
    tokens: float = 0
    cost: float = 0.0

    def plus(self, other: "Amount") -> "Amount":
        return Amount(self.tokens + other.tokens, round(self.cost + other.cost, 10))

    def at_least(self, other: "Amount") -> "Amount":
        return Amount(max(self.tokens, other.tokens), max(self.cost, other.cost))


class Budget(Value, frozen=True, kw_only=True):
    """What an owner may spend on models."""

    owner: str | None = None
    """None for the default, which holds for each owner that has no budget of their own."""
    cost: float | None = None
    tokens: int | None = None
    per: Period | None = None
    set_at: float = 0.0
    spent_cost: float = 0.0
    spent_tokens: int = 0
    resets_at: float | None = None
    """When the period ends. This and the amounts spent are set only by `runtime.budget(owner)`."""


class Quote(NamedTuple):
    """What is known of a call before it is made."""

    least: Amount
    most: Amount
    is_guess: bool
    """The model states no limit on its reply, so `most` may be too little."""


def period(per: Period | None, now: float) -> tuple[float, float | None]:
    """When the current period began, and when it ends. Days and months are those of UTC."""
    if per is None:
        return 0.0, None
    start = datetime.fromtimestamp(now, UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    start = start.replace(day=1) if per == "month" else start
    end = (start + timedelta(days=32)).replace(day=1) if per == "month" else start + timedelta(days=1)
    return start.timestamp(), end.timestamp()


def is_met(budget: Budget, amount: Amount) -> bool:
    return amount.cost >= (budget.cost or float("inf")) or amount.tokens >= (budget.tokens or float("inf"))


def to_reserve(quote: Quote, largest: Amount) -> Amount:
    """`largest` is the owner's largest call so far. A call of which nothing at all is known runs alone."""
    return Amount(_ALL, _ALL) if quote.is_guess and largest == Amount() else quote.most.at_least(largest)


def if_lost(quote: Quote, largest: Amount) -> Amount:
    """What a call is taken to have used if its process dies, since a provider bills it all the same."""
    return quote.least.at_least(largest)


def why_met(budget: Budget, owner: str) -> str:
    is_cost = budget.cost is not None and budget.spent_cost >= budget.cost
    limit = f"{budget.cost:g} US dollars" if is_cost else f"{budget.tokens:,} tokens"
    until = ""
    if budget.resets_at:
        until = f", or wait until {datetime.fromtimestamp(budget.resets_at, UTC):%Y-%m-%d} 00:00 UTC"
    return (
        f"{owner!r} has used up their budget of {limit}{f' a {budget.per}' if budget.per else ''}. "
        f"Raise it{until}, and then continue the run."
    )


def why_unpriced(model: str, owner: str) -> str:
    return (
        f"{owner!r} has a budget of cost, but the price of {model} is not known. Give the model a "
        "`price(usage)` method, or give them a budget of tokens instead."
    )
