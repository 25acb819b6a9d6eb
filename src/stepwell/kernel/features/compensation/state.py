"""What a workflow could undo, and how far it has got with that."""

from stepwell.kernel.core.slices import Slice
from stepwell.kernel.core.state import State
from stepwell.kernel.features.capabilities.state import Hooked
from stepwell.kernel.features.children.records import ChildEnded
from stepwell.kernel.features.children.state import Family
from stepwell.kernel.features.compensation.records import UndoBegun, UndoDropped, UndoStepAdded, UndoStepEnded
from stepwell.kernel.features.workflows import node_kinds
from stepwell.kernel.features.workflows.records import ErrandBegun, NodesAdded
from stepwell.kernel.features.workflows.state import NodeState, nodes_of
from stepwell.kernel.format.graph import NodeOutcome
from stepwell.kernel.format.pending import Deny
from stepwell.kernel.format.records import PendingClosed, RunStarted

_UNDONE = NodeOutcome("cancelled", error="It was undone.")


class Undoable(Slice):
    """Only a run with a node that has an `undo` has this."""

    is_declared: bool = False
    finished: list[tuple[str, int]] = []
    """The items that have an undo and have completed, each as its node and its index, oldest first."""
    begun: UndoBegun | None = None
    step: UndoStepAdded | None = None
    tried: set[str] = set()
    """The threads of the steps that this run has taken."""
    undone: dict[str, int] = {}
    """How many items of each node this run has undone."""
    left: list[str] = []
    """A sentence for each item that it could not undo or settle."""

    @property
    def bulk(self) -> int:
        return len(self.finished)


class UndoCall(Slice):
    """This belongs to the tool run of a step."""

    is_given_up: bool = False


def nodes_added(state: State, record: NodesAdded) -> None:
    if any(node.undo for node in record.nodes):
        Undoable.of(state.active_run).is_declared = True


def run_started(state: State, record: RunStarted) -> None:
    run = state.active_run
    if run.continues_last and (before := Undoable.peek(state.last)):
        Undoable.of(run).is_declared, Undoable.of(run).finished = before.is_declared, list(before.finished)


def child_ending(state: State, record: ChildEnded) -> None:
    if (kept := Undoable.peek(run := state.active_run)) and record.report.outcome.status == "completed":
        child = Family.of(run).children[record.report.thread].child
        _note_finished(kept, nodes_of(run)[child.node], child.index)


def _note_finished(kept: Undoable, at: NodeState, index: int) -> None:
    if at.node.undo and not node_kinds.is_judge(at, index):
        kept.finished.append((at.node.id, index))


def undo_begun(state: State, record: UndoBegun) -> None:
    run = state.active_run
    Undoable.of(run).begun, run.stopping, run.output = record, None, None


def undo_dropped(state: State, record: UndoDropped) -> None:
    kept = Undoable.of(state.active_run)
    kept.begun, kept.tried = None, set()


def step_added(state: State, record: UndoStepAdded) -> None:
    kept = Undoable.of(run := state.active_run)
    kept.step = record
    kept.tried.add(record.thread)
    step = nodes_of(run)[record.step.id] = NodeState(record.step, record.thread, is_undo=True)
    if record.settles and str(record.index) in nodes_of(run)[record.node].changed_inputs:
        # A hook may change them again, and the call would then not be known for a repeat.
        step.caution = f"An earlier attempt of the node {record.node} may have taken effect."


def step_ended(state: State, record: UndoStepEnded) -> None:
    kept = Undoable.of(run := state.active_run)
    if (added := kept.step) is None:
        return
    kept.step, at, step = None, nodes_of(run)[record.node], nodes_of(run).pop(added.step.id)
    if record.error is not None:
        what = "is not known to have taken effect" if added.settles else "was not undone"
        kept.left.append(f"{label(at, record.index)} {what}: {record.error}")
        at.may_be_undone |= not added.settles and any(item and item.unknown for item in step.items)
    elif added.settles:
        at.items[record.index], at.has_acted = step.outcome, True
        if step.changed_inputs:
            at.changed_inputs[str(record.index)] = step.changed_inputs["0"]
        _note_finished(kept, at, record.index)
        if not any(item and item.unknown for item in at.items):
            Family.of(run).unknown_parts.discard(record.node)
    else:
        places = reversed(range(len(kept.finished)))  # It is at the end, or near that.
        del kept.finished[next(n for n in places if kept.finished[n] == (record.node, record.index))]
        kept.undone[record.node] = kept.undone.get(record.node, 0) + 1
        at.times_undone[str(record.index)] = at.times_undone.get(str(record.index), 0) + 1
        at.items[record.index] = at.outcome = _UNDONE
        at.changed_inputs.pop(str(record.index), None)
        at.status, at.is_undone = "cancelled", True


def label(at: NodeState, index: int) -> str:
    return f"Item {index} of node {at.node.id}" if len(at.items) > 1 else f"Node {at.node.id}"


def call_begun(state: State, record: ErrandBegun) -> None:
    """A hook may have stopped the step's last call. The step goes on with this one all the same."""
    run = state.active_run
    if run.request.lineage and run.request.lineage.is_undo and run.stopping:
        run.stopping = Hooked.of(run).halt = None


def pending_closed(state: State, record: PendingClosed) -> None:
    lineage = state.active_run.request.lineage
    if lineage and lineage.is_undo and (record.how == "expired" or isinstance(record.decision, Deny)):
        UndoCall.of(state.active_run).is_given_up = True
