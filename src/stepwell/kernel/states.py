"""The states of a run, and the one table of the moves between them."""

from collections.abc import Iterable, Iterator
from enum import StrEnum, auto
from typing import ClassVar


class LoopState(StrEnum):
    """Ordered as listed, not by the alphabet."""

    STARTING = auto()
    CONTEXT_ASSEMBLY = auto()
    PROVIDER_PROJECTION = auto()
    MODEL_STREAMING = auto()
    STREAM_INTERVENTION = auto()
    TOOL_PLANNING = auto()
    APPROVAL = auto()
    TOOL_DENIED = auto()
    TOOL_EXECUTION = auto()
    INTERRUPTED = auto()
    WAITING_FOR_RESUME = auto()
    COMPACTION = auto()
    CONTINUE = auto()
    RECOVERY = auto()
    COMPLETED = auto()
    CANCELLED = auto()
    FAILED = auto()

    ALL: ClassVar[tuple["LoopState", ...]]

    @classmethod
    def all(cls) -> tuple["LoopState", ...]:
        return cls.ALL

    @property
    def contract_name(self) -> str:
        return self.name.title().replace("_", "")

    @property
    def is_terminal(self) -> bool:
        return self >= LoopState.COMPLETED

    @property
    def can_carry_terminal_result(self) -> bool:
        return self.is_terminal

    @property
    def requires_cancel_transition(self) -> bool:
        return not self.is_terminal

    def __lt__(self, other: str) -> bool:
        return self.ALL.index(self) < self.ALL.index(LoopState(other))

    def __gt__(self, other: str) -> bool:
        return LoopState(other) < self

    def __le__(self, other: str) -> bool:
        return not self > other

    def __ge__(self, other: str) -> bool:
        return not self < other


LoopState.ALL = tuple(LoopState)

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


def illegal_moves(
    here: LoopState | None, path: Iterable[LoopState]
) -> Iterator[tuple[LoopState | None, LoopState]]:
    """`here` is None before a run has started."""
    for there in path:
        if there not in (TRANSITIONS[here] if here else (LoopState.STARTING,)):
            yield here, there
        here = there
