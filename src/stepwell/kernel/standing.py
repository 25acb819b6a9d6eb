"""Where a thread stands when nobody drives it: what it waits for, and when to wake it."""

from typing import Literal

from msgspec.structs import replace

from stepwell.kernel.model import Usage
from stepwell.kernel.state import Run, State
from stepwell.kernel.values import Value

ThreadStatus = Literal["idle", "running", "waiting", "completed", "failed", "cancelled"]


class Standing(Value, frozen=True):
    status: ThreadStatus = "idle"
    """`running` means that it has work to do, whether or not a process is doing it."""
    run_id: str | None = None
    """The current run, else the last."""
    agent: str | None = None
    """The agent that the next wake is for, else the thread's latest."""
    resume_at: float | None = None
    """When a run goes on, or starts, by itself."""
    wake_at: float | None = None
    """The same, or sooner if an item expires or a handler is due. 0 is at once."""
    usage: Usage = Usage()
    """Of a waiting run."""
    error: str | None = None
    """Why a waiting run's agent could not be loaded."""
    top_agent: str | None = None
    """For a child: the agent that a process must have to run it."""
    has_children: bool = False
    events: tuple[str, ...] = ()
    """Those that its nodes wait for."""
    unread: int = 0
    signals: int = 0
    """How many notices wait for the model, and signals for a node, so that a sender can be refused."""
    earlier_usage: Usage = Usage()
    """Of the runs that a waiting run continues."""

    @property
    def needs(self) -> str | None:
        return self.agent if self.top_agent is None else self.top_agent


def standing(state: State, now: float) -> Standing:
    found = _without_counts(state, now)
    if state.inbox or state.events:
        found = replace(found, unread=len(state.inbox), signals=len(state.events))
    if state.run and state.run.parked and state.run.earlier_usage != found.earlier_usage:
        found = replace(found, earlier_usage=state.run.earlier_usage)
    return found


def _without_counts(state: State, now: float) -> Standing:
    run, agent, latest = state.run, state.agent, state.run or state.last
    terms = latest.terms if latest else state.queue[0].request if state.queue else None
    top, has_children = terms.top_agent if terms and terms.lineage else None, bool(run and run.children)
    if run and not run.parked:
        return Standing("running", run.id, agent, 0.0, 0.0, top_agent=top, has_children=has_children)
    wakes = [accepted.request.start_time for accepted in state.queue]
    resume_at, usage, error = min(wakes, default=None), Usage(), None
    status: ThreadStatus
    events: tuple[str, ...] = ()
    if run:
        status, usage, timers = "waiting", run.usage, retry_times(run)
        if run.stalled and run.stalled.retry_at > now:
            timers, error = [run.stalled.retry_at], run.stalled.error
        events = tuple(
            x.node.target for x in run.nodes.values() if (x.node.kind, x.status) == ("event", "running")
        )
        # What is due but has not begun waits for something else, and not for the clock.
        resume_at = min([time for time in timers + _deadlines(run) if time > now], default=None)
        wakes = [time for time in wakes + timers if time > now]
        wakes += [item.expires_at for item in run.pending if item.expires_at] + _deadlines(run)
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
    return Standing(status, run_id, agent, resume_at, wake_at, usage, error, top, has_children, events)


def _deadlines(run: Run) -> list[float]:
    return [at.deadline for at in run.nodes.values() if at.deadline and at.status == "running"]


def retry_times(run: Run) -> list[float]:
    return [run.retry_at] + [call.retry_at for call in run.calls.values() if call.status == "queued"]


def next_tick(state: State, now: float) -> float | None:
    """When a driver with work in flight must feed `Tick`."""
    times = [accepted.request.start_time for accepted in state.queue] if state.queue else []
    if state.outbox:
        times += [delivery.retry_at for delivery in state.outbox]
    if run := state.run:
        times += [run.retry_at, run.stalled.retry_at if run.stalled else 0.0]
        if run.calls or run.held_item or run.nodes:
            times += retry_times(run) + [item.expires_at or 0.0 for item in run.pending] + _deadlines(run)
    return min([time for time in times if time > now]) if times and max(times) > now else None
