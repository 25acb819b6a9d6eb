"""Where a thread stands when nobody drives it: what it waits for, and when to wake it."""

from msgspec.structs import replace

from stepwell.kernel.core.feature import Feature
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Run, State
from stepwell.kernel.format.model import Usage
from stepwell.kernel.format.status import StatusDetails, ThreadStatus


def of(state: State, now: float, features: Feature[Scope]) -> StatusDetails:
    found = _of_the_loop(state, now, features)
    if state.inbox:
        found = replace(found, unread=len(state.inbox))
    if state.run and state.run.parked and state.run.earlier_usage != found.earlier_usage:
        found = replace(found, earlier_usage=state.run.earlier_usage)
    if state.profile.redacts:
        found = replace(found, redacts=True)
    return features.describe(found, state)


def _of_the_loop(state: State, now: float, features: Feature[Scope]) -> StatusDetails:
    run, agent, latest = state.run, state.agent, state.run or state.last
    request = latest.request if latest else state.queue[0].request if state.queue else None
    top = request.top_agent if request and request.lineage else None
    if run and not run.parked:
        return StatusDetails("running", run.id, agent, 0.0, 0.0, top_agent=top)
    wakes = [accepted.request.start_time for accepted in state.queue]
    resume_at, usage, error = min(wakes, default=None), Usage(), None
    status: ThreadStatus
    if run:
        status, usage, timers = "waiting", run.usage, retry_times(run)
        if run.stalled and run.stalled.retry_at > now:
            timers, error = [run.stalled.retry_at], run.stalled.error
        deadlines = list(features.timers(run))
        # What is due but has not begun waits for something else, and not for the clock.
        resume_at = min([time for time in timers + deadlines if time > now], default=None)
        wakes = [time for time in wakes + timers if time > now]
        wakes += [item.expires_at for item in run.pending if item.expires_at] + deadlines
        wakes += features.alarms(run)
    elif state.queue:
        agent = state.agent_for(min(state.queue, key=lambda accepted: accepted.request.start_time))
        status = "waiting" if min(wakes) > now else "running"
    else:
        status = state.last_reason.status if state.last_reason else "idle"
    if state.outbox and not wakes:
        owed = state.outbox[-1].action.terms  # Its run may have been cancelled before it could start.
        agent, top = owed.agent_id, owed.top_agent if owed.lineage else None
    wakes += [delivery.retry_at for delivery in state.outbox if delivery.action.terms.agent_id == agent]
    run_id, wake_at = latest.id if latest else None, min(wakes, default=None)
    return StatusDetails(status, run_id, agent, resume_at, wake_at, usage, error, top)


def retry_times(run: Run) -> list[float]:
    return [run.retry_at] + [call.retry_at for call in run.calls.values() if call.status == "queued"]


def next_tick(state: State, now: float, features: Feature[Scope]) -> float | None:
    """When a driver with work in flight must feed `Tick`."""
    times = [accepted.request.start_time for accepted in state.queue] if state.queue else []
    if state.outbox:
        times += [delivery.retry_at for delivery in state.outbox]
    if run := state.run:
        times += [run.retry_at, run.stalled.retry_at if run.stalled else 0.0, *features.timers(run)]
        if run.calls or run.held_item:
            times += retry_times(run) + [item.expires_at or 0.0 for item in run.pending]
            times += features.alarms(run)
    return min([time for time in times if time > now]) if times and max(times) > now else None
