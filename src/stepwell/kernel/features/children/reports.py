"""What passes between a parent and its child: reports, requests for budget, grants and preemption."""

from collections.abc import Collection

from msgspec.structs import replace

from stepwell.kernel.calls import outcomes
from stepwell.kernel.calls.settling import MAX_EXPORT_BYTES
from stepwell.kernel.core.feature import Feature, Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Run, State
from stepwell.kernel.features.children.actions import Addressee, PreemptSubAgents, SendMail, ToolSpoke
from stepwell.kernel.features.children.records import (
    BudgetReceived,
    ChildAsked,
    ChildEnded,
    ChildrenPreempted,
    ParentTold,
)
from stepwell.kernel.features.children.state import ChangedArguments, Family, spent
from stepwell.kernel.format.graph import Ending, NodeOutcome
from stepwell.kernel.format.mail import ChildPleaded, ChildReported, Granted, Notice, Report
from stepwell.kernel.format.records import RequestAccepted, RunInterrupted
from stepwell.kernel.format.run_result import RunResult
from stepwell.kernel.format.values import as_text, canonical

_LAST_WORDS_CHARACTERS = 2000


def _is_running(scope: Scope, thread: str, run_id: str) -> bool:
    held = Family.of(scope.state.run).children.get(thread) if scope.state.run else None
    return held is not None and held.child.run_id == run_id


def on_reported(scope: Scope, event: ChildReported) -> Moves:
    if _is_running(scope, event.report.thread, event.report.run_id):
        yield ChildEnded(event.report)


def on_budget_requested(scope: Scope, event: ChildPleaded) -> Moves:
    if _is_running(scope, event.thread, event.run_id):
        yield ChildAsked(event.thread, event.plea)


def on_granted(scope: Scope, event: Granted) -> Moves:
    if scope.state.run and scope.state.run.id == event.run_id:
        yield BudgetReceived(event.budget, event.slots, event.allowance)


def why_stopped(stopping: RunInterrupted) -> str:
    """What children are told. A failure's remedy is for the run's caller, so they do not get it."""
    is_cancel = stopping.reason.status == "cancelled"
    return stopping.error if is_cancel else f"The run above it failed ({stopping.reason})."


def preempt(run: Run, nodes: Collection[str], reason: str, *, patient: bool = False) -> Moves:
    children = [held.child for held in Family.of(run).children.values() if held.child.node in nodes]
    yield ChildrenPreempted(tuple(nodes), reason)
    if children:
        threads, run_ids = tuple(x.thread for x in children), tuple(x.run_id for x in children)
        yield PreemptSubAgents(threads, reason, run_ids, patient)


def report(state: State, run: Run | None, result: RunResult, features: Feature[Scope]) -> Report:
    """`run` is None if it never started."""
    if run is None:
        outcome = NodeOutcome("cancelled" if result.status == "cancelled" else "failed", error=result.error)
        return Report(state.thread, result.run_id, outcome)
    unknown_calls, family = state.unknown_by_call, Family.of(run)
    new = tuple(
        replace(x, action_id="") for x in unknown_calls.values() if x.call_id not in family.inherited_unknown
    )
    settled = tuple(sorted((family.inherited_unknown | family.shared_unknown) - unknown_calls.keys()))
    # A call that succeeded just as its run was stopped has succeeded all the same.
    if result.status == "completed" or (family.own_call and family.own_call.status == "done"):
        exports = {key: state.working_set[key] for key in sorted(run.exported)}
        kept = exports if len(canonical(exports)) <= MAX_EXPORT_BYTES else {}
        outcome = NodeOutcome("completed", run.output.value if run.output else run.text, kept)
    else:
        error = _account(run, result.error or "", sorted({unknown.tool for unknown in new}))
        status: Ending = "cancelled" if result.status == "cancelled" else "failed"
        outcome = NodeOutcome(status, error=error, unknown=_is_unknown(state, run))
    said = Report(state.thread, run.id, outcome, spent(run), run.usage, family.acted, new, settled)
    if changed := ChangedArguments.peek(state):
        said = replace(said, arguments=changed.latest)
    return features.shape_report(said, state, run)


def _is_unknown(state: State, run: Run) -> bool:
    """A call whose result could not be read has failed its node too, though it ran to its end."""
    family = Family.of(run)
    is_unread = bool(
        family.own_call
        and family.own_call.status == "unreadable"
        and (family.acted or run.request.continue_run_id)
    )
    below = bool(family.unknown_parts)
    return is_unread or below or any(call_id in state.unknown_outcomes for call_id in run.depends_on_unknown)


def _account(run: Run, error: str, unknown_tools: list[str]) -> str:
    """The error that the parent reads. It may try again, so it must know what has been done already."""
    family = Family.of(run)
    if family.own_call:
        return error if error == family.own_call.text else f"{error} {family.own_call.text}"
    said = [error]
    if family.acted:
        said.append(f"These calls took effect: {', '.join(f'{x} ({n})' for x, n in family.acted.items())}.")
    if unknown_tools:
        said.append(f"These may or may not have, so do not repeat them: {', '.join(unknown_tools)}.")
    if run.text.strip():
        said.append(f"Its last words: {run.text[-_LAST_WORDS_CHARACTERS:]}")
    return " ".join(said)


def tell_parent(state: State, run: Run, text: str) -> Moves:
    if parent := run.request.parent_thread_id:
        in_tree = run.request.lineage is not None
        source = (
            f"your child {run.request.tool_to_run or run.request.agent_id}" if in_tree else f"run {run.id}"
        )
        yield ParentTold(text)
        addressee = None if in_tree else Addressee(run.request.owner, Family.of(run).parent_nonce)
        yield SendMail(parent, Notice(text, source, in_tree, state.untrusted_sources), addressee)


def on_spoke(scope: Scope, event: ToolSpoke) -> Moves:
    run = scope.state.run
    if run and outcomes.call_of(scope, event.action_id):
        yield from tell_parent(scope.state, run, event.text)


def report_end(scope: Scope, ended: Run | RequestAccepted, result: RunResult) -> Moves:
    run, request = ended if isinstance(ended, Run) else None, ended.request
    if request.parent_thread_id and request.lineage:
        said = report(scope.state, run, result, scope.features)
        yield SendMail(request.parent_thread_id, ChildReported(said))
    elif request.parent_thread_id:
        text = f"The run is {result.status}: {result.error or as_text(result.output)}"
        nonce = Family.of(ended).parent_nonce if isinstance(ended, Run) else ended.parent_nonce
        notice = Notice(text, f"run {result.run_id}", untrusted=scope.state.untrusted_sources)
        yield SendMail(request.parent_thread_id, notice, Addressee(request.owner, nonce))
