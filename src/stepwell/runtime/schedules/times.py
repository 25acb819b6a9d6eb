"""When a schedule's ticks fall.

cronsim treats daylight saving as Debian's cron does. A fixed time that the clock skips falls just after the
jump, and one that it repeats falls only the first time. With `*` for the hour or the minute, ticks follow
the time that really passes.
"""

from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from stepwell.errors import UsageError
from stepwell.stores.protocol import Schedule

SHORTEST_INTERVAL_SECONDS = 0.1
LONGEST_INTERVAL_SECONDS = 10 * 366 * 86_400
MAX_CRON_CHARACTERS = 500
_NAMED = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def check(cron: Any, timezone: Any, every: Any) -> None:
    if (cron is None) == (every is None):
        raise UsageError("Say when it runs, with either `cron` or `every`.")
    if every is not None:
        if not (
            type(every) in (int, float) and SHORTEST_INTERVAL_SECONDS <= every <= LONGEST_INTERVAL_SECONDS
        ):
            raise UsageError(
                f"every={every!r:.80} is not an interval. Give seconds or a timedelta, from "
                f"{SHORTEST_INTERVAL_SECONDS} seconds to ten years."
            )
    elif not (
        isinstance(cron, str) and len(cron) <= MAX_CRON_CHARACTERS and len(_spelled_out(cron).split()) == 5
    ):
        # Other programs read a sixth field as seconds, or as the year.
        raise UsageError(
            f"cron={cron!r:.80} does not have five fields. Give the minute, hour, day, month and weekday, as "
            "in '0 7 * * 1-5'."
        )
    _zone(timezone)


def _zone(name: Any) -> ZoneInfo:
    """A worker's machine may lack a zone that the machine which declared the schedule has."""
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        raise UsageError(
            f"{name!r:.80} is not a time zone that this machine knows. Give a name such as 'Europe/Oslo', or "
            "upgrade `tzdata`."
        ) from None


def _spelled_out(cron: str) -> str:
    return _NAMED.get(cron.strip().lower(), cron)


def after(schedule: Schedule, moment: float) -> float | None:
    """The first tick after this time. An interval keeps to the beat of `next_at`, so it does not drift."""
    if schedule.every:
        start = moment if schedule.next_at is None else schedule.next_at
        beats = max(round(moment - start, 6) // schedule.every + 1, 0)
        tick = round(start + beats * schedule.every, 3)
        return tick if tick > moment else round(tick + schedule.every, 3)
    from cronsim import CronSim, CronSimError

    try:
        ticks = CronSim(
            _spelled_out(schedule.cron or ""), datetime.fromtimestamp(moment, _zone(schedule.timezone))
        )
        # From within a repeated hour, the first match may be the one in its earlier half.
        return next((at for tick in ticks if (at := tick.timestamp()) > moment), None)
    except CronSimError as error:
        raise UsageError(
            f"cron={schedule.cron!r:.80} cannot be read ({error}). An example is '0 7 * * 1-5'."
        ) from None
