"""The methods of `Runtime` that are about schedules."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from typing import TypeVar, Unpack, get_args

from msgspec.structs import replace

from stepwell.api.agent import AgentSpec
from stepwell.errors import NotFound, UsageError
from stepwell.kernel.format.codec import decode, encode
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.validation import check_id, check_request
from stepwell.kernel.format.values import storable
from stepwell.runtime import intake, redacting_agents
from stepwell.runtime.drive.host import Host
from stepwell.runtime.queries import lookup
from stepwell.runtime.requests import RunInput, RunOptions, as_request
from stepwell.runtime.schedules import ticking, times
from stepwell.stores.protocol import Batch, Missed, Overlap, Rescheduled, Rescheduling, Schedule

T = TypeVar("T")
MAX_REQUEST_BYTES = 1_000_000
PAUSED_BY_RESTORE = "It was restored from a backup, and may have been deleted since. Resume it, or delete it."
_OF_ONE_RUN = (
    "decisions",
    "start_at",
    "continue_run_id",
    "retry_failed",
    "run_id_hint",
    "dispatch_id_hint",
    "messages_already_persisted",
    "run_inbox",
)


class ScheduleVerbs:
    @property
    def _host(self) -> Host:
        raise NotImplementedError

    async def _require_store(self) -> None:
        raise NotImplementedError

    async def schedule(
        self,
        name: str,
        *,
        cron: str | None = None,
        timezone: str = "UTC",
        every: float | timedelta | None = None,
        agent: AgentSpec | str | None = None,
        input: RunInput = None,
        missed: Missed = "once",
        overlap: Overlap = "wait",
        **options: Unpack[RunOptions],
    ) -> Schedule:
        """Have workers start a run at each tick. The options are those of `run`.

        The same name and owner again update the schedule. It stays paused if it was, and keeps its next tick
        unless its times change, so a program may declare its schedules whenever it starts.

        With `every`, the first tick is that long from now. Runs have `run_mode="scheduled"`. A tick that
        cannot start, as when its owner's backlog is full, sets the schedule's `error` and is tried again
        every 30 seconds. The request is stored with the schedule, so if the agent redacts, this runtime
        must have it.
        """
        host, seconds = self._host, every.total_seconds() if isinstance(every, timedelta) else every
        check_id("A schedule's name", name)
        times.check(cron, timezone, seconds)
        for option, value, choices in (
            ("missed", missed, get_args(Missed)),
            ("overlap", overlap, get_args(Overlap)),
        ):
            if value not in choices:
                raise UsageError(f"{option}={value!r:.80} is not known. Use one of: {', '.join(choices)}.")
        request = await _checked(host, as_request(input, agent, options, host.agents))
        declared = Schedule(
            name=name,
            owner=request.owner,
            request=request,
            cron=cron,
            timezone=timezone,
            every=seconds,
            missed=missed,
            overlap=overlap,
        )
        if (first := times.after(declared, host.store.clock.now())) is None:
            raise UsageError(f"cron={cron!r} never matches a date. Check its day and month.")

        async def declare(old: Schedule | None) -> Schedule:
            new = replace(declared, next_at=first)
            if old and old.error == PAUSED_BY_RESTORE:  # Whoever declares it still wants it.
                new = replace(new, last_at=old.last_at, last_run_id=old.last_run_id)
            elif old:
                is_same = (old.cron, old.timezone, old.every) == (cron, timezone, seconds)
                new = replace(new, is_paused=old.is_paused, last_at=old.last_at, last_run_id=old.last_run_id)
                new = replace(new, next_at=old.next_at) if is_same else new
            if new != old:
                await host.store.commit(Batch(rescheduled=Rescheduling(old, new)))
            return new

        return await _until_done(host, name, request.owner, declare)

    async def schedules(self, *, owner: str | None = None) -> list[Schedule]:
        """All schedules, or one owner's, in order of owner and name."""
        if owner is not None:
            check_id("`owner`", owner)
        await self._require_store()
        return await self._host.store.schedules.listed(owner)

    async def pause_schedule(self, name: str, *, owner: str | None = None) -> None:
        """Start no more runs by this schedule until it is resumed."""

        def paused(old: Schedule) -> Schedule:
            return replace(old, is_paused=True, error=None if old.error == PAUSED_BY_RESTORE else old.error)

        await self._change_schedule(name, owner, paused)

    async def resume_schedule(self, name: str, *, owner: str | None = None) -> None:
        """Resume a paused schedule. The ticks that fell while it was paused start nothing."""

        def resumed(old: Schedule) -> Schedule:
            next_at = times.after(old, self._host.store.clock.now())
            return (
                replace(old, is_paused=False, next_at=next_at, error=None, retry_at=None)
                if old.is_paused
                else old
            )

        await self._change_schedule(name, owner, resumed)

    async def delete_schedule(self, name: str, *, owner: str | None = None) -> None:
        """Delete a schedule. Runs that it has started go on."""
        await self._change_schedule(name, owner, lambda old: None)

    async def run_schedule(self, name: str, *, owner: str | None = None) -> str:
        """Submit a schedule's run now, even if it is paused or still running, and return the run's id.

        Its next tick stays as it was.
        """

        async def start(old: Schedule | None) -> str:
            return await ticking.start(self._host, found := _required(old, name, owner), found)

        return await _until_done(self._host, name, owner, start)

    async def _change_schedule(
        self, name: str, owner: str | None, change: Callable[[Schedule], Schedule | None]
    ) -> None:
        async def commit(old: Schedule | None) -> None:
            wanted = Rescheduling(old, change(_required(old, name, owner)))
            await self._host.store.commit(Batch(rescheduled=wanted))

        await _until_done(self._host, name, owner, commit)


async def _until_done(
    host: Host, name: str, owner: str | None, attempt: Callable[[Schedule | None], Awaitable[T]]
) -> T:
    check_id("A schedule's name", name)
    if owner is not None:
        check_id("`owner`", owner)
    while True:
        with suppress(Rescheduled):
            return await attempt(await host.store.schedules.find(owner, name))


def _required(found: Schedule | None, name: str, owner: str | None) -> Schedule:
    if found is None:
        whose = f"of {owner!r}" if owner else "without an owner"
        raise NotFound(f"There is no schedule {name!r} {whose}. List them with `stepwell schedules`.")
    return found


async def _checked(host: Host, request: RunRequest) -> RunRequest:
    """What can be known to be wrong is refused now, and not in the middle of the night."""
    if given := [name for name in _OF_ONE_RUN if getattr(request, name)]:
        raise UsageError(f"`{given[0]}` is about one run, so a schedule cannot have it. Leave it out.")
    name = request.agent_id or next(iter(host.agents), "")
    if not name:
        raise UsageError(
            "A worker finds a schedule's agent by its name. Give `agent=`, an agent that has a name."
        )
    if host.agents and name not in host.agents:
        raise UsageError(f"This runtime has no agent {name!r}. Use one of: {', '.join(host.agents)}.")
    if request.has_task:
        await redacting_agents.require(host, name)
    else:
        if name in host.agents and host.agents[name].needs_input:
            raise UsageError(f"{name!r} needs something to do. Give the schedule an `input`.")
        request = replace(request, input={})
    mode = "scheduled" if request.run_mode == "foreground" else request.run_mode
    check_request(request := replace(request, agent_id=name, run_mode=mode))
    if request.thread_id and (view := await host.store.view(request.thread_id)):
        if request.owner not in (None, view.info.owner):
            raise lookup.other_owner(request.thread_id)
        request = replace(request, owner=view.info.owner)
    stored = encode(storable(await intake.redacted(host, request)))
    if len(stored) > MAX_REQUEST_BYTES:
        raise UsageError(
            f"A schedule's request may have {MAX_REQUEST_BYTES:,} bytes. Have a tool fetch the rest when "
            "it runs."
        )
    checked: RunRequest = decode(stored, RunRequest)
    return checked
