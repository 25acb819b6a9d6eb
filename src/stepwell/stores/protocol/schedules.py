"""Schedules, as a store keeps them."""

from collections.abc import Collection
from typing import Literal, NamedTuple, Protocol

from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.values import Value

Missed = Literal["once", "skip", "all"]
Overlap = Literal["wait", "allow"]


class Schedule(Value, frozen=True, kw_only=True):
    """A request that workers submit at set times. Make one with `runtime.schedule`."""

    name: str
    """It is unique among the schedules of one owner."""
    owner: str | None = None
    request: RunRequest
    cron: str | None = None
    timezone: str = "UTC"
    every: float | None = None
    missed: Missed = "once"
    overlap: Overlap = "wait"
    is_paused: bool = False
    next_at: float | None = None
    """The next tick. It is None if the expression has no more of them."""
    last_at: float | None = None
    last_run_id: str | None = None
    error: str | None = None
    retry_at: float | None = None
    """When a tick that could not start is tried again. `error` says why it could not."""


class Rescheduling(NamedTuple):
    """A change that holds only if the schedule is still as it was read. None stands for no schedule."""

    before: Schedule | None
    after: Schedule | None


class Rescheduled(Exception):
    """Someone else has changed the schedule, so nothing was written."""


class Schedules(Protocol):
    async def listed(self, owner: str | None) -> list[Schedule]:
        """List the schedules of this owner, or all of them, in order of owner and name."""

    async def find(self, owner: str | None, name: str) -> Schedule | None: ...

    async def due(self, agents: Collection[str], limit: int) -> list[Schedule]:
        """List the schedules of these agents whose tick has come, longest overdue first.

        One that may not overlap is left out while its last run is queued, or is under way with no item for a
        person.
        """
