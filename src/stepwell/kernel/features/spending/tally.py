"""Reads what each model call used out of a thread's records.

A child's report is left out, because the child's own records hold its calls.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stepwell.kernel.core.state import State
from stepwell.kernel.features.capabilities.records import HookHalted, HooksRan, ResultScreened
from stepwell.kernel.features.compaction.records import Compacted
from stepwell.kernel.features.milestones.records import MilestoneJudged, VerdictUnclear
from stepwell.kernel.features.stream_rules.records import ReplyHeld, StreamRuleFired
from stepwell.kernel.format.config import overlay
from stepwell.kernel.format.model import Usage
from stepwell.kernel.format.records import (
    BaseRecord,
    Configured,
    HandedOver,
    ModelFailed,
    ModelReplied,
    ModelRequested,
    RunStarted,
)

_NOTHING = Usage()
SPENDING = frozenset(
    {ModelReplied, ModelFailed, StreamRuleFired, ReplyHeld, Compacted}
    | {MilestoneJudged, VerdictUnclear, HooksRan, HookHalted, ResultScreened}
)
"""The records that may hold usage."""
_READ = SPENDING | {ModelRequested, RunStarted, HandedOver, Configured}


class Spent(NamedTuple):
    seq: int
    at: float
    agent: str
    model: str
    usage: Usage


class Tally:
    """It starts from a state, and is then given each later record once, in order."""

    def __init__(self, state: State) -> None:
        self.seq, self._agent, self._profile = state.seq, state.agent or "", state.profile
        self._index = state.run.model_index if state.run else 0

    def count(self, records: Iterable[BaseRecord]) -> Iterator[Spent]:
        for record in records:
            self.seq += 1
            if type(record) not in _READ:
                continue
            match record:
                case ModelRequested():
                    self._index = record.model_index
                case ModelReplied() | StreamRuleFired() | ReplyHeld() | Compacted():
                    yield from self._spent(record, {self._profile.model(self._index): record.usage})
                case RunStarted() | HandedOver():
                    self._agent, self._index = record.agent, 0
                case Configured():
                    self._profile = overlay(self._profile, record.changes)
                case ModelFailed() | VerdictUnclear():
                    model = record.judge or self._profile.model(self._index)
                    yield from self._spent(record, {model: record.usage})
                    self._index += isinstance(record, ModelFailed) and record.fall_back
                case MilestoneJudged():
                    judges = [x.judge for x in self._profile.phases or () if x.id == record.phase and x.judge]
                    model = judges[0] if judges else self._profile.model(self._index)
                    yield from self._spent(record, {model: record.usage})
                case HooksRan() | HookHalted():
                    yield from self._spent(record, record.by_model)
                case ResultScreened():
                    yield from self._spent(record, record.screening.by_model)

    def _spent(self, record: BaseRecord, by_model: dict[str, Usage]) -> list[Spent]:
        return [
            Spent(self.seq, record.at, self._agent, model, usage)
            for model, usage in by_model.items()
            if usage != _NOTHING
        ]
