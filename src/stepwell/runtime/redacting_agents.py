"""Keeps a process that lacks an agent from storing text that the agent would have redacted.

A thread tells whether it redacts only once it has run. So each worker notes in the store which of its agents
do, and that is asked before a first message or a schedule's input is accepted.
"""

from contextlib import suppress
from functools import partial
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from stepwell.api.redaction import redactor_of
from stepwell.errors import UsageError
from stepwell.kernel.format.codec import encode
from stepwell.kernel.format.values import storable
from stepwell.runtime.drive.host import Host
from stepwell.runtime.performers import redacting
from stepwell.stores.protocol import Batch, Rescheduled, Rescheduling

KEPT_SECONDS = 1.0
"""A process that only sends requests reads the note this often, and not for each request."""
_latest: WeakKeyDictionary[Host, tuple[float, set[str]]] = WeakKeyDictionary()


async def announce(host: Host) -> None:
    noted = await host.store.redacting_agents()
    ours = {name: redactor_of([agent]) is not None for name, agent in host.agents.items()}
    if changed := {name: redacts for name, redacts in ours.items() if redacts != (name in noted)}:
        await host.store.set_redacting(changed)
    if host.redacts:
        await _redact_schedules(host)


async def _redact_schedules(host: Host) -> None:
    """They may have been declared before any worker had said that their agent redacts."""
    for old in await host.store.schedules.listed(None):
        if redact := redacting.for_run(host.agents, old.request):
            with suppress(Rescheduled, UsageError):  # If a detector fails, the schedule's tick reports that.
                request = await redact.run(partial(redacting.in_request, old.request, redact), is_large=True)
                if encode(new := replace(old, request=storable(request))) != encode(old):
                    await host.store.commit(Batch(rescheduled=Rescheduling(old, new)))


async def require(host: Host, agent: str) -> None:
    """Raises UsageError if this process lacks the agent, and the agent is known to redact."""
    if agent in host.agents:
        return
    now, latest = host.loop.time(), _latest.get(host)
    if latest is None or now - latest[0] >= KEPT_SECONDS:
        latest = _latest[host] = now, await host.store.redacting_agents()
    if agent in latest[1]:
        raise UsageError(
            f"The agent {agent!r} redacts what it is sent, so only a process that has it can send it text. "
            "Give this runtime that agent."
        )
