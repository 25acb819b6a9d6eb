"""The kernel's entry point."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from stepwell.kernel.actions import Action, Noop
from stepwell.kernel.apply import apply
from stepwell.kernel.decide import decide
from stepwell.kernel.errors import IllegalInput, IllegalMove
from stepwell.kernel.inputs import Input, ToolReturned
from stepwell.kernel.records import BaseRecord, Record
from stepwell.kernel.rules import timing
from stepwell.kernel.scope import Scope
from stepwell.kernel.standing import next_tick
from stepwell.kernel.state import State
from stepwell.kernel.states import LoopState, illegal_moves
from stepwell.kernel.values import cleaned, storable

_NOOP = Noop()


class Reaction(NamedTuple):
    """Commit the records, then perform the actions."""

    records: list[Record]
    actions: list[Action]


class Kernel:
    """One thread's state machine. It does no I/O, and has no clock and no randomness."""

    def __init__(self, state: State | None = None) -> None:
        self.state = state or State()
        self._scope = Scope(self.state)

    @classmethod
    def restore(cls, records: Iterable[Record], snapshot: State | None = None) -> "Kernel":
        """From a whole journal, or from a snapshot and the records after it."""
        kernel = cls(snapshot)
        for record in records:
            apply(kernel.state, record)
        return kernel

    @property
    def now(self) -> float:
        """The time of the latest input."""
        return self._scope.now

    @property
    def next_tick(self) -> float | None:
        """When a driver with work in flight must feed `Tick`."""
        timer, run = next_tick(self.state, self.now), self.state.run
        deadline = timing.deadline(self._scope, run) if run else None
        return timer if deadline is None else min(deadline, timer or deadline)

    @property
    def loop_state(self) -> LoopState | None:
        """Of the current run, else the last."""
        run = self.state.run or self.state.last
        return run.state if run else None

    def feed(self, event: Input) -> Reaction:
        """Raises `IllegalInput`, with nothing changed, for an input that the thread cannot take now."""
        scope, state, reaction = self._scope, self.state, Reaction([], [])
        before, scope.now = scope.now, event.at
        is_bulky = type(event) is ToolReturned and _is_bulky(event)
        try:
            for move in decide(scope, cleaned(event) if is_bulky else storable(event)):
                if isinstance(move, BaseRecord):
                    record = replace(move, at=event.at)
                    if record.states:
                        self._check(record)
                    apply(state, record)
                    reaction.records.append(record)
                else:
                    reaction.actions.append(move)
        except IllegalInput as error:
            scope.now = before
            where = f"state {self.loop_state.contract_name}" if self.loop_state else "a thread with no run"
            raise IllegalInput(f"{type(event).__name__} is illegal in {where}: {error}") from None
        if not reaction.actions:
            reaction.actions.append(_NOOP)
        return reaction

    def _check(self, record: Record) -> None:
        for here, there in illegal_moves(self.state.run.state if self.state.run else None, record.states):
            raise IllegalMove(f"{type(record).__name__} may not move a run from {here} to {there}.")


def _is_bulky(event: ToolReturned) -> bool:
    output = getattr(event.outcome, "output", None)
    return isinstance(output, str) and len(output) > 1_000_000
