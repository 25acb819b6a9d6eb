"""Budgets, caps and schedules, as the command and the server show them."""

from collections.abc import Mapping

from msgspec.structs import asdict, replace

from stepwell.kernel.features.spending.budgets import Budget, period
from stepwell.kernel.format.values import Json
from stepwell.stores.protocol import Caps, Schedule

_AS_STORED = ("name", "owner", "cron", "timezone", "every", "missed", "overlap", "is_paused")


def budget_fields(budget: Budget, owner: str | None) -> dict[str, Json]:
    """`budget` was looked up for this owner. With None it is the default, of which nothing is spent."""
    spend = {name: getattr(budget, name) for name in ("spent_cost", "spent_tokens", "resets_at")}
    terms = {"cost": budget.cost, "tokens": budget.tokens, "per": budget.per}
    whose = {"owner": owner, "is_default": budget.owner is None}
    return whose | terms | (spend if owner else dict.fromkeys(spend))


def counts_since(budget: Budget, now: float) -> float:
    """The start of the budget's present period."""
    return period(budget.per, now)[0]


def caps_in_force(stored: Mapping[str | None, Caps], owner: str | None, otherwise: Caps) -> Caps:
    """The owner's own caps, over the default ones, over `otherwise`."""
    for caps in filter(None, [stored.get(None), stored.get(owner)]):
        otherwise = replace(otherwise, **{name: value for name, value in asdict(caps).items() if value})
    return replace(otherwise, owner=owner)


def schedule_fields(schedule: Schedule) -> dict[str, Json]:
    """Of its request, this gives only what a reader of its thread would see."""
    request = schedule.request
    return {name: getattr(schedule, name) for name in _AS_STORED} | {
        "agent": request.agent_id,
        "thread": request.thread_id,
        "input": request.turns[-1].text if request.turns else request.input,
        "next_at": None if schedule.is_paused else schedule.next_at,
        "last_at": schedule.last_at,
        "last_run_id": schedule.last_run_id,
        "error": schedule.error,
    }
