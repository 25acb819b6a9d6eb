"""The kernel's entry point: *decide* turns an input into records and actions, and *apply* folds them in."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec.structs import replace

from stepwell.kernel.actions import Action
from stepwell.kernel.assembly import FOLDS, RULES, features_for
from stepwell.kernel.core.actions import Noop
from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.inputs import ModelRaised, ModelReturned, ModelStreamed, Opened
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import State
from stepwell.kernel.core.transitions import illegal_moves
from stepwell.kernel.errors import IllegalInput, IllegalMove
from stepwell.kernel.format.mail import BaseInput, ToolReturned
from stepwell.kernel.format.records import (
    BaseRecord,
    CallEnded,
    CallStarted,
    FilesChanged,
    ModelReplied,
    ModelRequested,
    Moved,
    Recovered,
    ThreadCreated,
)
from stepwell.kernel.format.states import LoopState
from stepwell.kernel.format.status import StatusDetails
from stepwell.kernel.format.values import cleaned, storable
from stepwell.kernel.inputs import Input
from stepwell.kernel.loop import status, timing
from stepwell.kernel.loop.advance import advance
from stepwell.kernel.records import Record

_NOOP = Noop()
_ACTIVE = frozenset({LoopState.MODEL_STREAMING, LoopState.TOOL_EXECUTION})
_OF_ANY_STEP = frozenset(
    {ThreadCreated, ModelRequested, ModelReplied, CallStarted, CallEnded, Moved, FilesChanged}
)
"""These records never bring a feature into use, so the list of features need not be made again after them."""
_MAY_ANSWER_A_LOOKUP = frozenset({ModelReturned, ModelRaised})


def decide(scope: Scope, event: BaseInput) -> Moves:
    """A rule that raises `IllegalInput` does so before it yields or changes anything."""
    kind = type(event)
    if not scope.opened and kind is not Opened:
        raise IllegalInput("a kernel's first input must be Opened")
    for rule in RULES.get(kind, ()):
        yield from rule(scope, event)
    may_answer = scope.lookup and (kind not in RULES or kind in _MAY_ANSWER_A_LOOKUP)
    if may_answer and (lookup := scope.take_lookup(getattr(event, "action_id", ""))):
        yield from lookup.answer(scope, scope.state.active_run, event)
    if scope.moving and kind is not ModelStreamed:
        yield from advance(scope)


def apply(state: State, record: BaseRecord) -> None:
    """Restoring a thread runs only this. It holds no policy and reads no configuration, so new code cannot
    break an old journal."""
    run = state.run
    # The gap before `Recovered` is time when no process ran.
    if run and record.at > state.at and run.state in _ACTIVE and type(record) is not Recovered:
        run.seconds += record.at - state.at
    state.seq += 1
    state.at = record.at
    for fold in FOLDS.get(type(record), ()):
        fold(state, record)
    if record.states and (run := run or state.run):
        run.state = record.states[-1]
        if run.state is not LoopState.WAITING_FOR_RESUME:
            run.stalled = None


class Reaction(NamedTuple):
    """Commit the records, then perform the actions."""

    records: list[Record]
    actions: list[Action]


class Kernel:
    """One thread's state machine. It does no I/O, and has no clock and no randomness."""

    def __init__(self, state: State | None = None) -> None:
        self.state = state or State()
        self._scope = Scope(self.state, features_for(self.state))

    @classmethod
    def restore(cls, records: Iterable[Record], snapshot: State | None = None) -> "Kernel":
        """Build a kernel from a whole journal, or from a snapshot and the records after it."""
        kernel = cls(snapshot)
        for record in records:
            apply(kernel.state, record)
        kernel._scope.features = features_for(kernel.state)
        return kernel

    @property
    def now(self) -> float:
        """The time of the latest input."""
        return self._scope.now

    @property
    def next_tick(self) -> float | None:
        """When a driver with work in flight must feed `Tick`."""
        timer, run = status.next_tick(self.state, self.now, self._scope.features), self.state.run
        deadline = timing.deadline(self._scope, run) if run else None
        return timer if deadline is None else min(deadline, timer or deadline)

    @property
    def loop_state(self) -> LoopState | None:
        """The state of the current run, or of the last one if none is under way."""
        run = self.state.run or self.state.last
        return run.state if run else None

    def _status(self) -> StatusDetails:
        return status.of(self.state, self.now, self._scope.features)

    def feed(self, event: Input) -> Reaction:
        """Take one input, and return the records to commit and the actions to perform.

        Raises `IllegalInput`, with nothing changed, for an input that the thread cannot take now.
        """
        scope, state = self._scope, self.state
        records: list[Any] = []
        actions: list[Any] = []
        before, scope.now = scope.now, event.at
        is_bulky = type(event) is ToolReturned and _is_bulky(event)
        try:
            for move in decide(scope, cleaned(event) if is_bulky else storable(event)):
                if isinstance(move, BaseRecord):
                    record = replace(move, at=event.at)
                    if record.states:
                        self._check(record)
                    apply(state, record)
                    if type(record) not in _OF_ANY_STEP:
                        scope.features = features_for(state)
                    records.append(record)
                else:
                    actions.append(move)
        except IllegalInput as error:
            scope.now = before
            where = f"state {self.loop_state.contract_name}" if self.loop_state else "a thread with no run"
            raise IllegalInput(f"{type(event).__name__} is illegal in {where}: {error}") from None
        return Reaction(records, actions or [_NOOP])

    def _check(self, record: BaseRecord) -> None:
        for here, there in illegal_moves(self.state.run.state if self.state.run else None, record.states):
            raise IllegalMove(f"{type(record).__name__} may not move a run from {here} to {there}.")


def _is_bulky(event: ToolReturned) -> bool:
    output = getattr(event.outcome, "output", None)
    return isinstance(output, str) and len(output) > 1_000_000


def status_of(state: State, now: float) -> StatusDetails:
    return status.of(state, now, features_for(state))
