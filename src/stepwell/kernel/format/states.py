"""The states of a run."""

from enum import StrEnum, auto
from typing import ClassVar


class LoopState(StrEnum):
    """Where a run is in its loop. States compare in this order, not by the alphabet.

    `docs/reference/api.md` explains each one.
    """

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
        """Every state, in order."""
        return cls.ALL

    @property
    def contract_name(self) -> str:
        """The name as the manual spells it, such as `ToolPlanning`."""
        return self.name.title().replace("_", "")

    @property
    def is_terminal(self) -> bool:
        """Whether a run in this state has ended."""
        return self >= LoopState.COMPLETED

    @property
    def can_carry_terminal_result(self) -> bool:
        """Whether a run in this state has a final result. It equals `is_terminal`."""
        return self.is_terminal

    @property
    def requires_cancel_transition(self) -> bool:
        """Whether a run in this state can be cancelled, which is so until it ends."""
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
