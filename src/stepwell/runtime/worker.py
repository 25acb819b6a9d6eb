"""Serves a store: its mail, its timers, its schedules, and the runs whose process has died."""

import asyncio
import logging

from stepwell.errors import StoreError, UsageError
from stepwell.runtime import redacting_agents
from stepwell.runtime.drive.host import Host
from stepwell.runtime.drive.watch import POLL_SECONDS, Signal
from stepwell.runtime.maintenance import retention, workspaces
from stepwell.runtime.schedules import ticking
from stepwell.runtime.telemetry import metrics

log = logging.getLogger("stepwell")


async def work(host: Host, concurrency: int, until_idle: bool, retention_seconds: float | None) -> None:
    if "" in host.agents:
        raise UsageError("A worker finds stored runs by their agent's name. Give each agent a `name`.")
    if not isinstance(concurrency, int) or concurrency < 1:
        raise UsageError(f"concurrency={concurrency!r} is not a positive whole number. Give one, or omit it.")
    has_folders = any(agent.workspace for agent in host.agents.values())
    if until_idle:
        await _serve(host, concurrency, until_idle)
        if retention_seconds is not None:
            await retention.apply(host, retention_seconds)
        if has_folders and not host.closed:
            await workspaces.sweep_cache(host.store)
        return
    chores = [asyncio.create_task(workspaces.keep_sweeping(host.store))] if has_folders else []
    if retention_seconds is not None:
        chores.append(asyncio.create_task(retention.keep_applying(host, retention_seconds)))
    try:
        await _serve(host, concurrency, until_idle)
    finally:
        for chore in chores:
            chore.cancel()


async def _serve(host: Host, concurrency: int, until_idle: bool) -> None:
    host.workers.append(signal := Signal())
    leave = host.callers.add_worker()
    # A thread that a caller in this process waits for does not count towards `concurrency`.
    serving: set[str] = set()
    loop, next_look, has_announced = asyncio.get_running_loop(), 0.0, False
    try:
        while not host.closed:
            was_busy = bool(host.sessions)
            try:
                found = await _start_due(host, serving, concurrency)
                if not has_announced:
                    await redacting_agents.announce(host)
                    has_announced = True
                # A busy worker goes round far more often than it polls.
                if loop.time() >= next_look or (until_idle and not (found or host.sessions)):
                    next_look = loop.time() + POLL_SECONDS
                    if await ticking.start_due(host):
                        found, next_look = True, 0.0
            except StoreError as error:
                log.warning("The worker waits for its store: %s", error)
                metrics.count_fault(host.store, "worker")
                await signal.wait(1.0)
                continue
            if until_idle and not (found or was_busy or host.sessions or host.waiting_room.owner_by_thread):
                return
            await signal.wait(POLL_SECONDS)
    finally:
        host.workers.remove(signal)
        leave()


async def _start_due(host: Host, serving: set[str], concurrency: int) -> bool:
    now = host.store.clock.now()
    host.set_aside = {thread: until for thread, until in host.set_aside.items() if until > now}
    serving.difference_update([x for x in serving if x not in host.sessions or host.watchers.is_watched(x)])
    if len(serving) >= concurrency:
        return False
    skip = {*host.sessions, *host.set_aside, *host.waiting_room.owner_by_thread}
    due = await host.store.due(host.holder, host.agents, concurrency - len(serving), skip)
    for thread in due:
        serving.add(thread)
        host.wake(thread)
    return bool(due)
