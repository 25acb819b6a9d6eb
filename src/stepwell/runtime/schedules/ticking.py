"""Starts a run for each tick.

The request and the step to the next tick share one commit, which holds only if the schedule is still as it
was read. So any number of workers may try, and may die, and a tick starts exactly one run.
"""

import logging
from contextlib import suppress

from msgspec.structs import replace

from stepwell.errors import StepwellError, StoreError
from stepwell.runtime import intake
from stepwell.runtime.drive.host import Host
from stepwell.runtime.queries import lookup
from stepwell.runtime.schedules import times
from stepwell.stores.protocol import Batch, Rescheduled, Rescheduling, Schedule

log = logging.getLogger("stepwell")

LATE_SECONDS = 60
"""A tick counts as missed once it is this late."""
RETRY_SECONDS = 30
_AT_ONCE = 50
_WORKER = intake.Sender(will_run=False)


async def start_due(host: Host) -> bool:
    """Returns whether any schedule was due."""
    due = await host.store.schedules.due(host.agents, _AT_ONCE)
    for schedule in due:
        with suppress(Rescheduled):
            await _tick(host, schedule)
    return bool(due)


async def _tick(host: Host, schedule: Schedule) -> None:
    now = host.store.clock.now()
    tick = schedule.next_at or now
    try:
        if schedule.missed == "skip" and tick < now - LATE_SECONDS:
            changed = replace(schedule, next_at=times.after(schedule, now - LATE_SECONDS), retry_at=None)
        else:
            following = times.after(schedule, tick if schedule.missed == "all" else max(now, tick))
            await start(host, schedule, replace(schedule, next_at=following, error=None, retry_at=None))
            return
    except StoreError:
        raise
    except StepwellError as error:
        log.error("The schedule %r could not start its run: %s", schedule.name, error)
        changed = replace(schedule, error=str(error), retry_at=now + RETRY_SECONDS)
    await host.store.commit(Batch(rescheduled=Rescheduling(schedule, changed)))


async def start(
    host: Host, before: Schedule, after: Schedule, sender: intake.Sender = _WORKER, by: str | None = None
) -> str:
    """`by` is whoever asked for this run, if the clock did not. They count as one of its requesters."""
    run_id = lookup.new_id(host.store.clock, "run")
    after = replace(after, last_at=host.store.clock.now(), last_run_id=run_id)
    senders = tuple(dict.fromkeys([*before.request._senders, *([by] if by else [])]))
    request = replace(before.request, run_id_hint=run_id, _senders=senders)
    ticket = await intake.send(host, request, sender._replace(rescheduled=Rescheduling(before, after)))
    host.posted(ticket.thread)
    return run_id
