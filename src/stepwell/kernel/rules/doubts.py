"""Calls that may already have taken effect: who is told of them, and which new call must ask a person."""

from msgspec.structs import replace

from stepwell.kernel import records as r
from stepwell.kernel.actions import SendMail
from stepwell.kernel.config import Effect
from stepwell.kernel.inputs import Doubt, Doubted, Restored
from stepwell.kernel.rules import closing
from stepwell.kernel.scope import Moves, Scope
from stepwell.kernel.state import Call, Run, State
from stepwell.kernel.values import Json

MAX_PASSED_DOWN = 1000


def twin(state: State, call: Call, arguments: dict[str, Json]) -> Doubt | None:
    """An earlier call of unknown outcome that this one would repeat, unless that is settled already."""
    if not state.doubts or call.twin:
        return None
    if call.unknown and call.effect == "idempotent":  # Its own attempt may have acted, so it keeps that key.
        return None
    keys = closing.fingerprints(call, arguments)
    return next((state.doubts[key] for key in keys if key in state.doubts), None)


def on_restored(scope: Scope, event: Restored) -> Moves:
    if scope.state.run or scope.state.queue:
        yield r.ThreadRestored(event.open_items)


def caution(state: State, run: Run) -> str:
    """Why no call of this run may act unasked, though none that it knows of is in doubt."""
    if run.id in state.restored:
        return "The run was restored from a backup, and the original may have done this since."
    return run.terms.lineage.caution if run.terms.lineage else ""


def why_ask(state: State, run: Run, call: Call, effect: Effect) -> str:
    # Only an idempotent call that had started is sure to go on under the same key.
    is_safe = effect == "read" or (effect == "idempotent" and call.attempt)
    return "" if is_safe or call.decided_by else caution(state, run)


def passed_down(state: State, tool: str | None) -> tuple[Doubt, ...]:
    """Those about one tool, or all."""
    found = [doubt for doubt in state.doubts_by_call.values() if tool in (None, doubt.tool)]
    return tuple(replace(doubt, action_id="") for doubt in found[-MAX_PASSED_DOWN:])


def share(state: State, run: Run) -> Moves:
    """Tell the rest of the tree as soon as a call comes into doubt, and when it no longer is."""
    if not (run.terms.lineage or run.children):
        return
    open_calls = [x for x in run.calls.values() if x.unknown and x.effect == "write" and x.status != "ended"]
    known = state.doubts_by_call | {x.id: closing.doubt_of(state, x, x.effect) for x in open_calls}
    added = tuple(replace(x, action_id="") for x in known.values() if x.call_id not in run.shared_doubts)
    settled = tuple(sorted(run.shared_doubts - known.keys()))
    if added or settled:
        yield r.DoubtsShared(tuple(doubt.call_id for doubt in added), settled)
        yield from _pass_on(state, run, Doubted("", state.thread, added, settled))


def on_doubted(scope: Scope, event: Doubted) -> Moves:
    state, run = scope.state, scope.state.run
    if state.queued(event.run_id):
        yield r.DoubtsHeard(event.run_id, event.source, event.doubts, event.settled)
    elif run and run.id == event.run_id:
        added = tuple(
            x for x in event.doubts if x.call_id not in run.shared_doubts and x.thread != state.thread
        )
        settled = tuple(call_id for call_id in event.settled if call_id in state.doubts)
        if added or settled:
            yield r.DoubtsHeard(run.id, event.source, added, settled)
            yield from _pass_on(state, run, Doubted("", event.source, added, settled))


def _pass_on(state: State, run: Run, news: Doubted) -> Moves:
    """To each neighbour but the one that it came from. A child that rests is told before it goes on."""
    parent = run.terms.parent_thread_id if run.terms.lineage else None
    if parent and parent != news.source:
        yield SendMail(
            parent, Doubted(run.terms.parent_run_id or "", state.thread, news.doubts, news.settled)
        )
    for thread, held in run.children.items():
        if held.slots and thread != news.source:
            added = tuple(x for x in news.doubts if _only_tool(state, held.child) in (None, x.tool))
            if added or news.settled:
                yield SendMail(thread, Doubted(held.child.run_id, state.thread, added, news.settled))


def catch_up(state: State, child: r.Child) -> Moves:
    if found := passed_down(state, _only_tool(state, child)):
        yield SendMail(child.thread, Doubted(child.run_id, state.thread, found))


def _only_tool(state: State, child: r.Child) -> str | None:
    return None if state.profile.team and child.target in state.profile.team.members else child.target
