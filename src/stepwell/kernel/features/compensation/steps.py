"""Which step comes next: first each item of unknown outcome is settled, and then the latest is undone."""

from stepwell.kernel.core.state import Run
from stepwell.kernel.features.compensation.records import UndoStepAdded
from stepwell.kernel.features.compensation.state import Undoable, label
from stepwell.kernel.features.workflows import bindings, node_kinds
from stepwell.kernel.features.workflows.state import NodeState, nodes_of
from stepwell.kernel.format.graph import RESULT, Node, Undo
from stepwell.kernel.format.values import Json

_DID_IT = (
    "{} may or may not have taken effect, and the workflow is being undone. If it did, answer with its "
    "result. If it did not, deny this."
)


def unknown_items(at: NodeState) -> list[int]:
    """Only `best_of` can complete in spite of one, so a large map that completed is not gone through."""
    may_have = at.outcome and (at.outcome.unknown or at.node.kind == "best_of")
    return [index for index, item in enumerate(at.items) if item and item.unknown] if may_have else []


def next_to_settle(run: Run) -> UndoStepAdded | None:
    """A tool is settled on its own thread, which knows the call for a repeat and so asks a person first."""
    tried = Undoable.of(run).tried
    for name, at in nodes_of(run).items():
        for index in unknown_items(at):
            target, step_id = node_kinds.target(at, index), _step_id("settle", at, index)
            if target in at.agents:
                step = Node(step_id, "ask", input=_DID_IT.format(label(at, index)))
                thread = f"{at.thread(index)}-settle"
            else:
                step = Node(step_id, "tool", target, bindings.literal(_input(at, index)))
                thread = at.thread(index)
            if thread not in tried:
                return UndoStepAdded(name, index, step, thread, settles=True)
    return None


def next_to_undo(run: Run) -> UndoStepAdded | None:
    kept = Undoable.of(run)
    for name, index in reversed(kept.finished):
        at = nodes_of(run)[name]
        if at.node.undo and (thread := f"{at.thread(index)}-undo") not in kept.tried:
            arguments = bindings.literal(_arguments(at, index, at.node.undo))
            step = Node(_step_id("undo", at, index), "tool", at.node.undo.tool, arguments)
            return UndoStepAdded(name, index, step, thread)
    return None


def _step_id(verb: str, at: NodeState, index: int) -> str:
    """No node of a user's can have a name with a dash."""
    return f"{verb}-{at.node.id}-{index}" if len(at.items) > 1 else f"{verb}-{at.node.id}"


def _input(at: NodeState, index: int) -> Json:
    if str(index) in at.changed_inputs:
        return at.changed_inputs[str(index)]
    try:
        return node_kinds.input_of(at, index, is_agent=False)
    except bindings.Unbound:  # The round before it in a loop has been undone, though this one was not.
        return None


def _arguments(at: NodeState, index: int, undo: Undo) -> dict[str, Json]:
    given, item = _input(at, index), at.items[index]
    offered = given if isinstance(given, dict) else {}
    if undo.takes is None:
        return offered
    offered = offered | {RESULT: item.output if item else None}
    return {name: offered[name] for name in undo.takes if name in offered}
