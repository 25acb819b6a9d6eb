"""The states of a run."""

from enum import StrEnum, auto
from typing import ClassVar


class LoopState(StrEnum):
    """States compare in the order in which they are listed, and not by the alphabet."""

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
