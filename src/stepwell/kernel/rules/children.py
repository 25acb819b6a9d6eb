"""What passes between a parent and a child that is under way: reports, pleas, grants and preemption."""

from collections.abc import Collection

from msgspec.structs import replace

from stepwell.kernel import records as r
from stepwell.kernel.actions import Addressee, PreemptSubAgents, SendMail
from stepwell.kernel.graph import FROM_PARENT, Ending, Outcome
from stepwell.kernel.inputs import ChildPleaded, ChildReported, Granted, Notice, Report
from stepwell.kernel.rules.closing import MAX_EXPORT_BYTES
from stepwell.kernel.run_result import RunResult
from stepwell.kernel.scope import Moves, Scope
from stepwell.kernel.state import Run, State
from stepwell.kernel.values import canonical

_LAST_WORDS_CHARACTERS = 2000


def _is_running(scope: Scope, thread: str, run_id: str) -> bool:
    held = scope.state.run.children.get(thread) if scope.state.run else None
    return held is not None and held.child.run_id == run_id


def on_reported(scope: Scope, event: ChildReported) -> Moves:
    if _is_running(scope, event.report.thread, event.report.run_id):
        yield r.ChildEnded(event.report)


def on_pleaded(scope: Scope, event: ChildPleaded) -> Moves:
    if _is_running(scope, event.thread, event.run_id):
        yield r.ChildAsked(event.thread, event.plea)


def on_granted(scope: Scope, event: Granted) -> Moves:
    if scope.state.run and scope.state.run.id == event.run_id:
        yield r.BudgetReceived(event.budget, event.slots, event.allowance)


def why_stopped(stopping: r.RunInterrupted) -> str:
    """The remedy for a failure is for the run's caller, and not for its nodes."""
    is_cancel = stopping.reason.status == "cancelled"
    return stopping.error if is_cancel else f"The run above it failed ({stopping.reason})."


def preempt(run: Run, nodes: Collection[str], reason: str, *, patient: bool = False) -> Moves:
    children = [held.child for held in run.children.values() if held.child.node in nodes]
    yield r.ChildrenPreempted(tuple(nodes), reason)
    if children:
        threads, run_ids = tuple(x.thread for x in children), tuple(x.run_id for x in children)
        yield PreemptSubAgents(threads, reason, run_ids, patient)


def report(state: State, run: Run | None, result: RunResult) -> Report:
    """`run` is None if it never started."""
    if run is None:
        outcome = Outcome("cancelled" if result.status == "cancelled" else "failed", error=result.error)
        return Report(state.thread, result.run_id, outcome)
    doubts = state.doubts_by_call
    new = tuple(replace(x, action_id="") for x in doubts.values() if x.call_id not in run.inherited_doubts)
    settled = tuple(sorted((run.inherited_doubts | run.shared_doubts) - doubts.keys()))
    # A call that succeeded just as its errand was stopped has succeeded all the same.
    if result.status == "completed" or (run.errand and run.errand.status == "done"):
        exports = {key: state.working_set[key] for key in sorted(run.exported)}
        kept = exports if len(canonical(exports)) <= MAX_EXPORT_BYTES else {}
        outcome = Outcome("completed", run.output.value if run.output else run.text, kept)
    else:
        error = _account(run, result.error or "", sorted({doubt.tool for doubt in new}))
        status: Ending = "cancelled" if result.status == "cancelled" else "failed"
        outcome = Outcome(status, error=error, unknown=_is_unknown(state, run))
    return Report(state.thread, run.id, outcome, run.spent, run.usage, run.acted, new, settled)


def _is_unknown(state: State, run: Run) -> bool:
    """A call whose result could not be read has failed its node too, though it ran to its end."""
    is_unread = bool(
        run.errand and run.errand.status == "unreadable" and (run.acted or run.terms.continue_run_id)
    )
    below = any(at.outcome and at.outcome.unknown for at in run.nodes.values())
    return is_unread or below or any(call_id in state.doubts for call_id in run.at_stake)


def _account(run: Run, error: str, in_doubt: list[str]) -> str:
    """Whoever reads this may try again, and must know what has been done already."""
    if run.errand:
        return error if error == run.errand.text else f"{error} {run.errand.text}"
    said = [error]
    if run.acted:
        said.append(f"These calls took effect: {', '.join(f'{x} ({n})' for x, n in run.acted.items())}.")
    if in_doubt:
        said.append(f"These may or may not have, so do not repeat them: {', '.join(in_doubt)}.")
    if run.text.strip():
        said.append(f"Its last words: {run.text[-_LAST_WORDS_CHARACTERS:]}")
    return " ".join(said)


def tell_parent(run: Run, text: str) -> Moves:
    if parent := run.terms.parent_thread_id:
        in_tree = run.terms.lineage is not None
        source = f"your child {run.terms.errand or run.terms.agent_id}" if in_tree else f"run {run.id}"
        yield r.ParentTold(text)
        addressee = None if in_tree else Addressee(run.terms.owner, run.parent_nonce)
        yield SendMail(parent, Notice(text, source, in_tree), addressee)


def relay(run: Run, notice: Notice) -> Moves:
    """An errand stands between an agent and its parent, and passes on what they say."""
    for thread in run.children if notice.source == FROM_PARENT else [run.terms.parent_thread_id or ""]:
        yield SendMail(thread, notice)
