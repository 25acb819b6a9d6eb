"""Schedules. Making one starts runs for ever, so it needs a right beyond that to run.

One that is made here never overlaps itself, and catches up at most once. So the number of an owner's
schedules bounds the work that they can have under way.
"""

from typing import Annotated

from fastapi import APIRouter, Query
from msgspec.structs import replace

from stepwell.kernel.format.validation import check_id
from stepwell.kernel.format.values import Json
from stepwell.runtime.queries import Schedule, ThreadInfo
from stepwell.runtime.queries.owners import schedule_fields
from stepwell.server import submission
from stepwell.server.access import Right
from stepwell.server.api import common, owner_schemas, runs
from stepwell.server.api.common import After, Limit
from stepwell.server.api.schemas import Id, NewRun, Page, Run
from stepwell.server.caller import SLASH, Caller, CurrentCaller
from stepwell.server.limits import MAX_QUEUED_REQUESTS, MAX_SCHEDULES
from stepwell.server.problems import Problem
from stepwell.server.visibility import Visibility

router = APIRouter(prefix="/schedules", tags=["schedules"])
Whose = Annotated[Id | None, Query(description="By default your own. With the token, those of no owner.")]
_OF_THE_RUN = ("input", "agent", "thread", "metadata", "limits", "overrides")
_RIGHTS: tuple[Right, ...] = ("schedule", "run", "unschedule")


@router.get("", response_model=Page[owner_schemas.Schedule])
async def list_schedules(
    caller: CurrentCaller, owner: Id | None = None, after: After = None, limit: Limit = 50
) -> Json:
    """In order of owner and name."""
    listed = await common.owner_filter(caller, owner)
    if owner not in (None, listed):
        return common.no_rows()
    # Hidden ones are left out before the page is cut, since a cursor spells an owner and a name.
    found = await caller.runtime.schedules(owner=listed)
    readable = [x for x in found if await caller.may("read", await _where(caller, x))]
    shown, following = common.cut(readable, lambda x: [x.owner, x.name], after, limit)
    return {"items": [await _shown(caller, x) for x in shown], "next": following}


@router.put("/{name}", response_model=owner_schemas.Schedule)
async def set_schedule(caller: CurrentCaller, name: str, body: owner_schemas.NewSchedule) -> Json:
    """Adds or updates it. It belongs to the owner of its `thread`, or else to this principal.

    It needs the rights `schedule` and `run`, which are checked now and not at each tick. It never overlaps
    itself. Its metadata, limits and overrides are never shown.
    """
    request = runs.as_request(NewRun(**{field: getattr(body, field) for field in _OF_THE_RUN}))
    if not request.has_task:
        raise Problem(422, "A schedule needs an `input`. Give {} to a workflow that reads none.")
    submission.check(caller, request)
    request, where = await submission.allowed(caller, request)
    await _require(caller, "schedule", where)
    name = await caller.server.redaction.id(_checked(name))
    async with caller.server.scheduling:
        if old := await caller.queries.find_schedule(name, where.owner):
            await _require(caller, "schedule", await _where(caller, old))
        elif where.owner and len(await caller.runtime.schedules(owner=where.owner)) >= MAX_SCHEDULES:
            raise Problem(409, f"An owner may have {MAX_SCHEDULES} schedules. Delete one first.")
        made = await caller.runtime.schedule(
            name,
            cron=body.cron,
            timezone=body.timezone,
            every=body.every,
            missed=body.missed,
            agent=where.agent,
            input=request,
        )
    return await _shown(caller, made)


@router.get("/{name}", response_model=owner_schemas.Schedule)
async def get_schedule(caller: CurrentCaller, name: str, owner: Whose = None) -> Json:
    return await _shown(caller, await _find(caller, name, owner))


@router.delete("/{name}", status_code=204)
async def delete_schedule(caller: CurrentCaller, name: str, owner: Whose = None) -> None:
    """Runs that it has started go on."""
    found = await _find(caller, name, owner, "unschedule")
    await caller.runtime.delete_schedule(found.name, owner=found.owner)


@router.post("/{name}/pause", response_model=owner_schemas.Schedule)
async def pause_schedule(caller: CurrentCaller, name: str, owner: Whose = None) -> Json:
    found = await _find(caller, name, owner, "unschedule")
    await caller.runtime.pause_schedule(found.name, owner=found.owner)
    return await get_schedule(caller, name, owner)


@router.post("/{name}/resume", response_model=owner_schemas.Schedule)
async def resume_schedule(caller: CurrentCaller, name: str, owner: Whose = None) -> Json:
    """The ticks that fell while it was paused start nothing."""
    found = await _find(caller, name, owner, "schedule", "run")
    await caller.runtime.resume_schedule(found.name, owner=found.owner)
    return await get_schedule(caller, name, owner)


@router.post("/{name}/run", status_code=202, response_model=Run)
async def run_schedule(caller: CurrentCaller, name: str, owner: Whose = None) -> Json:
    """Starts its run now, even if it is paused. No tick moves."""
    found = await _find(caller, name, owner, "schedule", "run")
    run_id = await caller.runtime.run_schedule_for(
        found, caller.principal.id, MAX_QUEUED_REQUESTS, caller.server.caps
    )
    return await runs.get_run(caller, run_id)


def _checked(name: str) -> str:
    check_id("A schedule's name", name := name.replace(SLASH, "/"))
    return name


async def _find(caller: Caller, name: str, owner: str | None, *rights: Right) -> Schedule:
    name, owner = _checked(name), owner or caller.owner
    if owner is not None:
        check_id("`owner`", owner)
    for stored in dict.fromkeys([name, await caller.server.redaction.id(name)]):
        found = await caller.queries.find_schedule(stored, owner)
        if found and await caller.may("read", where := await _where(caller, found)):
            for right in rights:
                await _require(caller, right, where)
            return found
    raise Problem(404, f"There is no schedule {name!r} that you may read.")


async def _where(caller: Caller, schedule: Schedule) -> ThreadInfo:
    """The thread by which rights on it are judged: the one that its next run would have."""
    request = schedule.request
    view = await caller.queries.find_thread(request.thread_id) if request.thread_id else None
    info = view.info if view else ThreadInfo(id=request.thread_id or "")
    return replace(info, owner=schedule.owner, agent=request.agent_id)


async def _require(caller: Caller, right: Right, where: ThreadInfo) -> None:
    if not await caller.may(right, where):
        raise Problem(403, f"{caller.principal.id!r} lacks the right {right!r} on this schedule.")


async def _shown(caller: Caller, schedule: Schedule) -> Json:
    where = await _where(caller, schedule)
    sight = Visibility(await caller.may("inspect", where), approves=False)
    request = replace(schedule.request, messages=[sight.message(x) for x in schedule.request.turns])
    fields = schedule_fields(replace(schedule, request=request, error=sight.error(None, schedule.error)))
    # Only the token can name a schedule of no owner. Anyone else would reach their own of that name.
    can_be_named = schedule.owner is not None or caller.owner is None
    rights: list[Json] = [right for right in _RIGHTS if can_be_named and await caller.may(right, where)]
    return fields | {"last_run": await _last_run(caller, schedule), "rights": rights}


async def _last_run(caller: Caller, schedule: Schedule) -> Json:
    run = await caller.queries.find_run(schedule.last_run_id) if schedule.last_run_id else None
    return {"thread": run.thread, "status": run.status} if run and await caller.readable(run.thread) else None
