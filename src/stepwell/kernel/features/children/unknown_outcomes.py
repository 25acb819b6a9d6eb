"""A call of unknown outcome is made known to its whole tree, so that no relative repeats it."""

from msgspec.structs import replace

from stepwell.kernel.calls import settling
from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Run, State
from stepwell.kernel.features.children.actions import SendMail
from stepwell.kernel.features.children.records import UnknownOutcomesHeard, UnknownOutcomesTold
from stepwell.kernel.features.children.state import ChildState, Family
from stepwell.kernel.format.mail import OutcomesShared, UnknownOutcome

MAX_PASSED_DOWN = 1000


def passed_down(state: State, tool: str | None) -> tuple[UnknownOutcome, ...]:
    """The calls of unknown outcome that a new child is told of: those of one tool, or all."""
    found = [unknown for unknown in state.unknown_by_call.values() if tool in (None, unknown.tool)]
    return tuple(replace(unknown, action_id="") for unknown in found[-MAX_PASSED_DOWN:])


def so_far(state: State) -> dict[str, UnknownOutcome]:
    """The thread's calls of unknown outcome by id, with those that are still open."""
    calls = state.run.calls.values() if state.run else ()
    still_open = [x for x in calls if x.unknown and x.effect != "read" and x.status != "ended"]
    return state.unknown_by_call | {x.id: settling.unknown_outcome_of(state, x, x.effect) for x in still_open}


def share(state: State, run: Run) -> Moves:
    """Tell the rest of the tree as soon as a call's outcome is unknown, and again when it is known."""
    family = Family.of(run)
    if not (run.request.lineage or family.children):
        return
    known = so_far(state)
    added = tuple(replace(x, action_id="") for x in known.values() if x.call_id not in family.shared_unknown)
    settled = tuple(sorted(family.shared_unknown - known.keys()))
    if added or settled:
        yield UnknownOutcomesTold(tuple(unknown.call_id for unknown in added), settled)
        yield from _pass_on(state, run, OutcomesShared("", state.thread, added, settled))


def on_shared(scope: Scope, event: OutcomesShared) -> Moves:
    state, run = scope.state, scope.state.run
    if state.queued(event.run_id):
        yield UnknownOutcomesHeard(event.run_id, event.source, event.doubts, event.settled)
    elif run and run.id == event.run_id:
        added = tuple(
            x
            for x in event.doubts
            if x.call_id not in Family.of(run).shared_unknown and x.thread != state.thread
        )
        settled = tuple(call_id for call_id in event.settled if call_id in state.unknown_outcomes)
        if added or settled:
            yield UnknownOutcomesHeard(run.id, event.source, added, settled)
            yield from _pass_on(state, run, OutcomesShared("", event.source, added, settled))


def _pass_on(state: State, run: Run, news: OutcomesShared) -> Moves:
    """Send news to the parent and each child, except its sender.

    A resting child is told before it goes on.
    """
    parent = run.request.parent_thread_id if run.request.lineage else None
    if parent and parent != news.source:
        yield SendMail(
            parent, OutcomesShared(run.request.parent_run_id or "", state.thread, news.doubts, news.settled)
        )
    for thread, held in Family.of(run).children.items():
        if held.slots and thread != news.source:
            added = tuple(x for x in news.doubts if _only_tool(held) in (None, x.tool))
            if added or news.settled:
                yield SendMail(thread, OutcomesShared(held.child.run_id, state.thread, added, news.settled))


def catch_up(state: State, held: ChildState) -> Moves:
    if found := passed_down(state, _only_tool(held)):
        yield SendMail(held.child.thread, OutcomesShared(held.child.run_id, state.thread, found))


def _only_tool(held: ChildState) -> str | None:
    return None if held.is_agent else held.child.target
