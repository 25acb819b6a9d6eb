"""Has a worker prune the threads that are older than a retention period.

The store checks each tree again in the transaction that deletes it, so any number of workers may do this.
"""

import asyncio
import logging
import math
from contextlib import suppress
from datetime import timedelta

from stepwell.errors import StepwellError, UsageError
from stepwell.runtime.drive.host import Host
from stepwell.runtime.maintenance import removal
from stepwell.stores.protocol import Condition, Conflict

log = logging.getLogger("stepwell")

Retention = timedelta | float | None
EVERY_SECONDS = 60
_TREES_AT_ONCE = 20
_REST_SECONDS = 0.1


def seconds_of(given: Retention) -> float | None:
    seconds = given.total_seconds() if isinstance(given, timedelta) else given
    # Zero is refused, since it is easily taken to mean that nothing is deleted.
    if seconds is not None and not (type(seconds) in (int, float) and 0 < seconds < math.inf):
        raise UsageError(
            f"retention={given!r:.80} is not a period. Give a timedelta or seconds above zero, or omit it."
        )
    return seconds


async def keep_applying(host: Host, seconds: float) -> None:
    while not host.closed:
        try:
            await apply(host, seconds)
        except Exception as error:  # Nobody awaits this task, so an error would end it in silence.
            trace = None if isinstance(error, StepwellError) else error
            log.warning(
                "Old threads could not be deleted, and will be tried again: %s", error, exc_info=trace
            )
        await asyncio.sleep(min(max(seconds, _REST_SECONDS), EVERY_SECONDS))


async def apply(host: Host, seconds: float) -> None:
    """Delete a few trees at a time, each in its own transaction, and rest in between."""
    if host.closed:
        return
    await host.store.prepare()
    before, after, count = host.store.clock.now() - seconds, None, 0
    while not host.closed and (page := await host.store.idle(before, after, _TREES_AT_ONCE)):
        for after in page:
            # Emptying SQLite's log for each tree would make every run wait.
            with suppress(Conflict):
                only_if = Condition(idle_before=before)
                count += bool(await removal.delete_tree(host, after.thread, only_if, scrub=False))
        if len(page) < _TREES_AT_ONCE:
            break
        await asyncio.sleep(_REST_SECONDS)
    if count:
        log.info("Deleted %d thread(s) that were past the retention period", count)
