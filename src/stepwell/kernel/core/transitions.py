"""The one table of the moves between a run's states."""

from collections.abc import Iterable, Iterator

from stepwell.kernel.core.state import Run
from stepwell.kernel.format.records import Moved
from stepwell.kernel.format.states import LoopState

# The calls of a step move independently, and the loop state sums them up. That is why the states
# from ToolPlanning to WaitingForResume lead to one another.
_MOVES = {
    "Starting": "ContextAssembly Continue Recovery Failed",
    "ContextAssembly": "ProviderProjection Compaction Continue Recovery",
    "ProviderProjection": "ModelStreaming",
    "ModelStreaming": "StreamIntervention ToolPlanning Interrupted Continue Recovery",
    "StreamIntervention": "ModelStreaming Approval Continue Failed",
    "ToolPlanning": "Approval ToolDenied ToolExecution WaitingForResume Continue Recovery",
    "Approval": "StreamIntervention ToolPlanning ToolDenied WaitingForResume Continue",
    "ToolDenied": "ToolPlanning Approval ToolExecution Interrupted WaitingForResume Continue Recovery",
    "ToolExecution": "ToolPlanning Approval ToolDenied Interrupted WaitingForResume Continue Recovery",
    "Interrupted": "Recovery",
    "WaitingForResume": "ToolPlanning Approval ToolDenied Continue Recovery",
    "Compaction": "ContextAssembly Continue Recovery Failed",
    "Continue": "ContextAssembly ToolPlanning Approval WaitingForResume Recovery Completed Failed",
    "Recovery": "ToolPlanning Approval ToolDenied ToolExecution Interrupted WaitingForResume Continue Failed",
    "Completed": "",
    "Cancelled": "",
    "Failed": "",
}
_BY_NAME = {state.contract_name: state for state in LoopState}
TRANSITIONS: dict[LoopState, frozenset[LoopState]] = {
    state: frozenset(
        [_BY_NAME[name] for name in _MOVES[state.contract_name].split()]
        + ([LoopState.CANCELLED] if state.requires_cancel_transition else [])
    )
    for state in LoopState
}
"""For each loop state, the states that a run may move to from it."""


def illegal_moves(
    here: LoopState | None, path: Iterable[LoopState]
) -> Iterator[tuple[LoopState | None, LoopState]]:
    """`here` is None before a run has started."""
    for there in path:
        if there not in (TRANSITIONS[here] if here else (LoopState.STARTING,)):
            yield here, there
        here = there


def enter(run: Run, *states: LoopState) -> tuple[LoopState, ...]:
    """A record's `states`, without one that the run is in already. A stopping run stays where it is."""
    if run.stopping:
        return ()
    return states[1:] if states[0] is run.state else states


def move(run: Run, state: LoopState) -> Iterator[Moved]:
    if states := enter(run, state):
        yield Moved(states=states)


def route(run: Run, target: LoopState) -> tuple[LoopState, ...]:
    """The shortest legal way there."""
    near = TRANSITIONS[run.state]
    if run.state is target or target in near:
        return () if run.state is target else (target,)
    return (LoopState.CONTINUE if LoopState.CONTINUE in near else LoopState.RECOVERY), target


def park(run: Run) -> Iterator[Moved]:
    if states := route(run, LoopState.WAITING_FOR_RESUME):
        yield Moved(states=states)


def assemble_context(run: Run) -> Iterator[Moved]:
    if run.state not in (LoopState.STARTING, LoopState.CONTEXT_ASSEMBLY):
        yield from move(run, LoopState.CONTINUE)
    yield from move(run, LoopState.CONTEXT_ASSEMBLY)
