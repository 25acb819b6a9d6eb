"""The bodies of the routes for usage, budgets, caps and schedules."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from stepwell.runtime.owners.verbs import MAX_CAP
from stepwell.runtime.queries import Missed, Overlap, Period, RunStatus
from stepwell.server.access import Right
from stepwell.server.api.schemas import Given, Id, Page, Usage
from stepwell.server.limits import SHORTEST_INTERVAL_SECONDS

Cap = Annotated[int, Field(ge=1, le=MAX_CAP)]
_MOST_BUDGET = 10**14


class UsageRow(BaseModel):
    owner: str | None
    agent: str | None
    model: str | None
    day: str | None
    month: str | None
    usage: Usage


class UsageReport(Page[UsageRow]):
    total: Usage = Field(description="Of all pages.")


class NewBudget(Given):
    cost: float | None = Field(default=None, gt=0, le=_MOST_BUDGET, description="In US dollars.")
    tokens: int | None = Field(default=None, ge=1, le=_MOST_BUDGET)
    per: Period | None = Field(description="A day or a month of UTC, or null for all time.")


class Budget(BaseModel):
    owner: str | None = Field(description="Null for the default itself, which has no spend.")
    is_default: bool
    cost: float | None
    tokens: int | None
    per: Period | None
    spent_cost: float | None
    spent_tokens: int | None
    resets_at: float | None


class NewCaps(Given):
    concurrency: Cap | None = Field(default=None, description="A cap that is left out is the default.")
    backlog: Cap | None = None
    threads_per_minute: Cap | None = None


class Caps(BaseModel):
    owner: str | None = Field(description="Null for the default.")
    concurrency: int | None
    backlog: int | None
    threads_per_minute: int | None


class NewSchedule(Given):
    cron: str | None = Field(default=None, description="Five fields. Give this or `every`.")
    timezone: Id = "UTC"
    every: float | None = Field(default=None, ge=SHORTEST_INTERVAL_SECONDS, description="In seconds.")
    missed: Literal["once", "skip"] = "once"
    input: Any = Field(description="A message, or JSON for an `input_type`.")
    agent: Id | None = Field(default=None, description="By default the thread's, else the server's first.")
    thread: Id | None = Field(default=None, description="By default each run has a new one.")
    metadata: dict[str, Any] = Field(default={}, description="This and all below need the host's leave.")
    limits: dict[str, Any] | None = None
    overrides: dict[str, Any] | None = None


class LastRun(BaseModel):
    thread: str
    status: RunStatus


class Schedule(BaseModel):
    name: str
    owner: str | None
    cron: str | None
    timezone: str
    every: float | None
    missed: Missed
    overlap: Overlap
    is_paused: bool
    agent: str | None = Field(description="Null if the schedule is damaged.")
    thread: str | None
    input: Any
    next_at: float | None = Field(description="Null while it is paused.")
    last_at: float | None
    last_run_id: str | None
    error: str | None = Field(description="Why its latest tick could not be started.")
    last_run: LastRun | None = Field(description="Null if it is deleted, or not this principal's to read.")
    rights: list[Right] = Field(description="Of `schedule`, `run` and `unschedule`.")


class Erasure(BaseModel):
    threads: list[str]
    counts: dict[str, int]
    is_purged: bool
