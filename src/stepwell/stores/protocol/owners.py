"""What a store keeps about owners: what they have used, their budgets and their caps."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from stepwell.kernel.features.spending.budgets import Amount, Budget, Quote
from stepwell.kernel.features.spending.tally import Spent
from stepwell.kernel.format.model import Usage
from stepwell.kernel.format.values import Value

Grouping = Literal["owner", "agent", "model", "day", "month"]


class UsageFilter(Value, frozen=True, kw_only=True):
    owner: str | None = None
    agent: str | None = None
    model: str | None = None
    since: float | None = None
    until: float | None = None


class Caps(Value, frozen=True, kw_only=True):
    """How much work an owner may have at once. What their own caps leave as None comes from the default."""

    owner: str | None = None
    """None for the default."""
    concurrency: int | None = None
    """How many of their threads may be at work, children included."""
    backlog: int | None = None
    """How many of their requests may be queued or running. One that waits for a person does not count."""
    threads_per_minute: int | None = None


class OverCap(Exception):
    """The batch would take its owner past the named field of `Caps`, so nothing was written."""

    def __init__(self, owner: str, name: str, cap: int) -> None:
        self.owner, self.name, self.cap = owner, name, cap


class Uncounted(NamedTuple):
    """A thread whose journal may hold usage that the store has not counted."""

    thread: str
    nonce: str
    owner: str | None
    counted: int
    head: int


class Reservation(NamedTuple):
    id: str
    owner: str
    thread: str
    holder: str
    session: str
    """Tells what a holder reserves now from what it left behind when it last had the thread."""
    quote: Quote


class Call(NamedTuple):
    """A row of the table of usage. The first four fields are its key."""

    at: float
    nonce: str
    seq: int
    model: str
    owner: str | None
    agent: str
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    cost: float | None


class Spend(Value, frozen=True, kw_only=True):
    """What an owner has been charged in the period that began at `since`."""

    since: float
    total: Amount
    largest: Amount
    unsettled: Amount
    """An estimate for the calls that were under way, or whose process had died."""


class Account(Value, frozen=True, kw_only=True):
    """What an export carries of one owner, or of the default."""

    owner: str | None = None
    budget: Budget | None = None
    caps: Caps | None = None
    spend: Spend | None = None


class Owners(Protocol):
    async def usage(
        self, where: UsageFilter, by: Sequence[Grouping]
    ) -> list[tuple[tuple[object, ...], Usage]]:
        """Sum usage for each combination of values. A day or a month is given as days since 1970."""

    async def uncounted(self, after: str, limit: int) -> list[Uncounted]:
        """List, in order of id, the threads that came from an older format or from an import."""

    async def uncounted_in(self, root: str) -> list[Uncounted]:
        """List the threads of a tree whose journal goes on past what has been counted."""

    async def count(self, counts: Sequence[tuple[Uncounted, list[Spent]]]) -> None:
        """Add the usage of each thread up to its `head`. A call that is counted already is left alone."""

    async def can_count(self) -> bool:
        """Whether the store has the current format, so that `count` would not upgrade it."""

    async def budgets(self) -> list[Budget]: ...

    async def budget(self, owner: str, *, with_spend: bool) -> Budget | None:
        """Return the owner's own budget, or else the default."""

    async def set_budget(self, budget: Budget) -> None:
        """A budget with neither cost nor tokens removes the one that is stored."""

    async def reserve(self, reservation: Reservation) -> Budget | bool:
        """Return the budget if it is used up, False if other calls must end first, and else True.

        Repeating this replaces the reservation. Any whose holder has died or lost its thread is charged.
        """

    async def settle(self, reservation: Reservation, used: Amount) -> None:
        """Replace the reservation, if it is still there, with what its call used."""

    async def caps(self) -> list[Caps]: ...

    async def set_caps(self, caps: Caps) -> None:
        """Caps with no field set remove those that are stored."""

    async def restore(self, accounts: Sequence[Account]) -> None:
        """Add these to what is stored. Repeating it changes nothing.

        A budget replaces only an older one, and caps replace none. Of two spends, the larger holds.
        """

    async def restore_calls(self, calls: Sequence[Call]) -> None:
        """Add the rows that are not stored yet."""

    async def withdraw(self, owner: str) -> tuple[int, int]:
        """Delete the owner's schedules and grants, even in a retired store, and return how many of each."""

    async def erase(self, owner: str) -> tuple[int, int, int]:
        """Delete the owner's budget and caps. Their usage stays in the totals, as nobody's.

        Return how many budgets, rows of caps and rows of usage they had.
        """
