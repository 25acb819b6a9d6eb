"""Where undoing meets the end of a workflow's run, and the tool run of each step."""

from collections.abc import Iterator

from msgspec.structs import replace

from stepwell.kernel.calls import approvals, planning, settling
from stepwell.kernel.core import history
from stepwell.kernel.core.feature import Feature, Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Run, State
from stepwell.kernel.core.transitions import park, route
from stepwell.kernel.features.capabilities.state import Hooked
from stepwell.kernel.features.children.records import ChildEnded
from stepwell.kernel.features.children.state import Family
from stepwell.kernel.features.compensation import state as own
from stepwell.kernel.features.compensation import steps
from stepwell.kernel.features.compensation.records import UndoBegun, UndoDropped, UndoStepAdded, UndoStepEnded
from stepwell.kernel.features.compensation.state import Undoable, UndoCall
from stepwell.kernel.features.workflows import node_kinds, retrying, scheduling
from stepwell.kernel.features.workflows.records import ErrandBegun, NodesAdded
from stepwell.kernel.features.workflows.state import Graph, nodes_of
from stepwell.kernel.format.mail import UnknownOutcome
from stepwell.kernel.format.records import CallEnded, PendingClosed, RunStarted
from stepwell.kernel.format.run_result import Reason
from stepwell.kernel.format.states import LoopState
from stepwell.kernel.format.status import StatusDetails
from stepwell.kernel.loop import ending

_LISTED = 10


def _is_a_step(run: Run | None) -> bool:
    return bool(run and run.request.lineage and run.request.lineage.is_undo)


def _begin(scope: Scope, run: Run, reason: Reason, error: str | None) -> Moves:
    yield (begun := UndoBegun(reason, error or ""))
    yield from _go_on(scope, run, begun)


def _go_on(scope: Scope, run: Run, begun: UndoBegun) -> Moves:
    """The steps run one at a time."""
    kept = Undoable.of(run)
    while not Graph.of(run).has_open_nodes:
        if (ended := kept.step) and (outcome := nodes_of(run)[ended.step.id].outcome):
            error = None if outcome.status == "completed" else outcome.error or outcome.status
            yield UndoStepEnded(ended.node, ended.index, error)
        step = steps.next_to_settle(run)
        if step is None and begun.reason is Reason.NODE_FAILED and _has_mended_itself(run):
            yield UndoDropped()
            yield retrying.again(run, nodes_of(run))
            yield from scheduling.advance(scope, run)
            yield from scope.features.hold_step(scope, run) or ()
            return
        if (step := step or steps.next_to_undo(run)) is None:
            yield from ending.end_now(scope, run, begun.reason, _account(kept, begun))
            return
        yield step
        yield from scheduling.advance(scope, run)
    yield from park(run)


def _has_mended_itself(run: Run) -> bool:
    """Whether every node that failed did so only on outcomes which have turned out to be successes."""
    kept = Undoable.of(run)
    failed = [at for at in nodes_of(run).values() if at.status in ("failed", "cancelled")]
    is_mended = all(at.outcome and at.outcome.unknown and not node_kinds.to_repeat(at) for at in failed)
    return bool(failed) and is_mended and not (kept.undone or kept.left)


def _account(kept: Undoable, begun: UndoBegun) -> str:
    names = [name if count == 1 else f"{name} ({count})" for name, count in kept.undone.items()]
    said = [
        begun.error,
        *([f"These were undone: {', '.join(names)}."] if names else []),
        *kept.left[:_LISTED],
    ]
    return " ".join(said + [f"So were {len(kept.left) - _LISTED} more."] * (len(kept.left) > _LISTED))


def _ask(scope: Scope, run: Run, problem: str, twin: UnknownOutcome | None, *, has_failed: bool) -> Moves:
    """A new call of the step's tool waits for a person, before any rule or hook has seen it."""
    tool, states = run.request.tool_to_run, route(run, LoopState.TOOL_PLANNING)
    yield ErrandBegun(call_id := history.call_id(scope.state, 0), tool, states=states)
    reason = f"The workflow is being undone, and {tool} {problem}"
    yield from approvals.open_item(
        scope, run, run.calls[call_id], "uncertain", reason, run.input, twin=twin, is_failed_undo=has_failed
    )
    yield from planning.plan(scope, run)


def _ask_again(scope: Scope, run: Run, failure: CallEnded, why: str = "") -> Moves:
    if failure.status == "unreadable":
        problem = (
            f"gave no result that can be used: {failure.text} Answer with its result, or deny this to leave "
            "it as it is. A retry would do its work a second time."
        )
    else:
        text = why or failure.text
        if failure.doubt:  # The warning is for a model, and would tell this person not to retry.
            warning = settling.warning_of_unknown(failure.doubt.effect)
            text = text.replace(warning, " It may have done some or all of its work.")
        problem = (
            f"did not succeed: {text} Retry it, answer with its result if you have done it by hand, or deny "
            "it to leave it as it is."
        )
    unknown = failure.doubt or next(_own_unknown_calls(scope, run), None)
    return _ask(scope, run, problem, unknown, has_failed=failure.status != "unreadable")


def _own_unknown_calls(scope: Scope, run: Run) -> Iterator[UnknownOutcome]:
    state, tool = scope.state, run.request.tool_to_run
    return (x for x in state.unknown_by_call.values() if (x.thread, x.tool) == (state.thread, tool))


def _ask_what_happened(scope: Scope, run: Run) -> Moves | None:
    """Left to the rules, this would ask someone to approve a call that may have been made already."""
    unknown = next((x for x in _own_unknown_calls(scope, run) if x.effect == "write"), None)
    if scope.config is None or unknown is None:
        return None
    problem = (
        "may or may not have taken effect. If it did, answer with its result. If it did not, deny this, or "
        "retry it to have it done now."
    )
    return _ask(scope, run, problem, unknown, has_failed=False)


def _outlast_a_hook(scope: Scope, run: Run, error: str | None) -> Moves | None:
    """A hook that fails or stops a step would otherwise skip the undo, with nobody asked."""
    ended = Family.of(run).own_call
    is_open = ended and ended.status != "done" and not UndoCall.of(run).is_given_up
    is_halted = run.stopping and (halt := Hooked.of(run).halt) and halt.reason is run.stopping.reason
    return _ask_again(scope, run, ended, error or "") if ended and is_open and is_halted else None


class Compensation(Feature[Scope]):
    folds = {
        NodesAdded: own.nodes_added,
        RunStarted: own.run_started,
        UndoBegun: own.undo_begun,
        UndoStepAdded: own.step_added,
        UndoStepEnded: own.step_ended,
        UndoDropped: own.undo_dropped,
        ErrandBegun: own.call_begun,
        PendingClosed: own.pending_closed,
    }
    early_folds = {ChildEnded: own.child_ending}

    def is_used(self, state: State) -> bool:
        return Undoable.peek(state.run) is not None or _is_a_step(state.run)

    def hold_end(self, scope: Scope, run: Run, reason: Reason, error: str | None) -> Moves | None:
        if _is_a_step(run):
            return _outlast_a_hook(scope, run, error)
        kept = Undoable.peek(run)
        if kept is None or reason is Reason.ANSWER or Graph.of(run).must_reopen:
            return None
        if kept.begun:
            return _go_on(scope, run, kept.begun)
        has_work = kept.finished or any(
            at.node.undo and steps.unknown_items(at) for at in nodes_of(run).values()
        )
        return _begin(scope, run, reason, error) if has_work else None

    def hold_step(self, scope: Scope, run: Run) -> Moves | None:
        if (kept := Undoable.peek(run)) and kept.begun:
            return _go_on(scope, run, kept.begun)
        if not _is_a_step(run) or run.calls or UndoCall.of(run).is_given_up:
            return None
        if (ended := Family.of(run).own_call) is None:
            return _ask_what_happened(scope, run)
        return None if ended.status == "done" else _ask_again(scope, run, ended)

    def is_unstoppable(self, run: Run) -> bool:
        return bool((kept := Undoable.peek(run)) and kept.begun)

    def take_late_cancel(self, run: Run, error: str) -> Moves | None:
        """A failure may yet be settled as a success, and the workflow would then go on."""
        kept = Undoable.of(run)
        may_go_on = kept.begun and kept.begun.reason is Reason.NODE_FAILED and kept.step and kept.step.settles
        return [UndoBegun(Reason.CANCELLED, error)] if may_go_on else None

    def is_busy(self, run: Run) -> bool:
        """So a step whose tools cannot be loaded waits, as a run with open calls does, and does not fail."""
        return _is_a_step(run) and not (run.stopping or Family.of(run).own_call)

    def describe(self, status: StatusDetails, state: State) -> StatusDetails:
        return replace(status, is_undoing=True) if state.run and self.is_unstoppable(state.run) else status
