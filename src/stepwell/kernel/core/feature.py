"""The seam between the loop and its features. The loop calls these hooks, and names no feature.

A feature overrides the hooks that it needs. The decorator of a hook says how several features share it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from stepwell.kernel.core.inputs import Finding
from stepwell.kernel.core.state import Call, Run, State
from stepwell.kernel.format.config import Config, Role
from stepwell.kernel.format.mail import Report
from stepwell.kernel.format.model import ModelReply, ModelRequest, Usage
from stepwell.kernel.format.pending import Pending
from stepwell.kernel.format.records import RequestAccepted, RunInterrupted
from stepwell.kernel.format.results import Success
from stepwell.kernel.format.run_result import Reason, RunResult
from stepwell.kernel.format.status import StatusDetails
from stepwell.kernel.format.trees import Lineage, View
from stepwell.kernel.format.values import Json, Tagged

Moves = Iterable[Tagged]
"""A rule yields records and actions. Each record is applied as it is yielded, so the rule sees it."""
S = TypeVar("S")
"""Always `Scope`, which holds features and so cannot be imported here."""
InputRule = Callable[[Any, Any], Moves]
Fold = Callable[[State, Any], None]
ToolRule = Callable[[Any, Run, Call, dict[str, Json]], Moves]
Method = TypeVar("Method", bound=Callable[..., Any])
Methods = Sequence[Callable[..., Any]]
_COMBINERS: dict[str, Callable[[Methods], Callable[..., Any]]] = {}


def _shared_by(combine: Callable[[Methods], Callable[..., Any]]) -> Callable[[Method], Method]:
    def mark(method: Method) -> Method:
        _COMBINERS[method.__name__] = combine
        return method

    return mark


@_shared_by
def _each(methods: Methods) -> Callable[..., Any]:
    """Every feature has its say, in the order of the list."""
    return lambda *given: (item for method in methods for item in method(*given))


@_shared_by
def _first(methods: Methods) -> Callable[..., Any]:
    """The first feature that returns anything but None has its way."""
    return lambda *given: next((x for method in methods if (x := method(*given)) is not None), None)


@_shared_by
def _last(methods: Methods) -> Callable[..., Any]:
    """The same from the end of the list, for what is on its way out."""
    return lambda *given: next((x for method in methods[::-1] if (x := method(*given)) is not None), None)


@_shared_by
def _any(methods: Methods) -> Callable[..., Any]:
    return lambda *given: any(method(*given) for method in methods)


@_shared_by
def _in_a_row(methods: Methods) -> Callable[..., Any]:
    """Each feature gets, as its first argument, what the one before it returned."""
    return lambda value, *given: reduce(lambda so_far, method: method(so_far, *given), methods, value)


class TimeLimit(NamedTuple):
    seconds: float
    grace_seconds: float
    """How much longer calls with effects may take."""
    is_inherited: bool = False


class Feature(Generic[S]):
    # These tables always hold, since a journal or a mailbox may come from a time when the feature was used.

    folds: ClassVar[Mapping[type, Fold]] = {}
    """What its own records do to the state, and what it notes of other records after they are applied."""
    early_folds: ClassVar[Mapping[type, Fold]] = {}
    """What it notes of other records before they are applied."""
    rules: ClassVar[Mapping[type, InputRule]] = {}
    """For its own inputs, and for others after the loop has taken them. A lookup's answer needs none."""
    early_rules: ClassVar[Mapping[type, InputRule]] = {}
    """For inputs before the loop takes them."""
    tools: ClassVar[Mapping[Role, ToolRule]] = {}
    """It answers the calls of tools with these roles, once they have passed the checks that all calls do."""

    def is_used(self, state: State) -> bool:
        """If not, none of its hooks is called. Saying yes without need must change nothing."""
        return True

    # Requests.

    @_first
    def refuse_request(self, state: State, accepted: RequestAccepted) -> str | None:
        """Why a queued request is rejected. It is asked while the request waits, and before it starts."""
        return None

    @_any
    def needs_own_run(self, state: State, run: Run, accepted: RequestAccepted) -> bool:
        """Whether a request may not steer this run."""
        return False

    @_in_a_row
    def shape_config(self, config: Config, run: Run) -> Config:
        """What the run may use of its agent."""
        return config

    # Each pass of the loop.

    @_each
    def prepare(self, scope: S, run: Run) -> Moves:
        """Comes first. The run may be stopping, or a feature before this one may have ended it."""
        return ()

    @_each
    def advance(self, scope: S, run: Run) -> Moves:
        """Move work that goes on beside the run's steps. It is called again when the run is stopping."""
        return ()

    @_first
    def hold_step(self, scope: S, run: Run) -> Moves | None:
        """What to do in place of going on with the open calls, or of taking a turn."""
        return None

    @_each
    def after_step(self, scope: S, run: Run) -> Moves:
        """The run has gone as far as it can, and is not over."""
        return ()

    @_each
    def settle(self, scope: S, run: Run) -> Moves:
        """Comes last, unless the run has ended."""
        return ()

    @_any
    def is_busy(self, run: Run) -> bool:
        """Whether it has work beside the run's steps, which must end before the run does."""
        return False

    @_any
    def awaits_event(self, run: Run) -> bool:
        """Whether some of that work waits for word from outside."""
        return False

    # The model's turn.

    @_each
    def before_turn(self, scope: S, run: Run) -> Moves:
        """The agent is loaded, and no call is open. The latest reply may be an answer."""
        return ()

    @_first
    def hold_turn(self, scope: S, run: Run) -> Moves | None:
        """What to do before the model can be asked. The run is within its limits."""
        return None

    @_each
    def tool_conditions(self, state: State) -> Iterable[str]:
        """The values of `ToolSpec.offered` that the thread meets."""
        return ()

    @_last
    def hold_request(self, scope: S, run: Run) -> Moves | None:
        """What to do just before the request is made. It is asked until it returns None, or asks a lookup."""
        return None

    @_in_a_row
    def shape_request(self, request: ModelRequest, state: State, run: Run) -> ModelRequest:
        """It may read only the state, since a request is a function of the journal."""
        return request

    @_first
    def hold_reply(self, scope: S, run: Run, reply: ModelReply, usage: Usage) -> Moves | None:
        """What to do in place of taking the reply into the conversation."""
        return None

    @_any
    def may_reject_answer(self, state: State, run: Run) -> bool:
        """Then the text of an answer is shown only once an `AnswerVerdict` has passed it."""
        return False

    @_last
    def check_answer(self, scope: S, run: Run) -> Moves | None:
        """What to do before the answer can stand. The moves may be dropped unmade, so return a generator."""
        return None

    @_first
    def refuse_handoff(self, state: State, run: Run) -> str | None:
        """Why the run's agent may not hand the thread to another."""
        return None

    # Calls.

    @_any
    def holds_calls(self, scope: S, run: Run) -> bool:
        """Whether calls whose turn has come must wait."""
        return False

    @_each
    def rule_views(self, state: State, run: Run) -> Iterable[View]:
        """Other working sets that rules are asked about too."""
        return ()

    @_each
    def locks(self, state: State, run: Run) -> Iterable[tuple[str, str]]:
        """Patterns of tools that are denied, here and in children that start now, each with its reason."""
        return ()

    @_first
    def judge_call(self, scope: S, run: Run, call: Call, finding: Finding) -> Moves | None:
        """What to do with a checked call that no rule applies to."""
        return None

    @_first
    def hold_call(self, scope: S, run: Run, call: Call, arguments: dict[str, Json]) -> Moves | None:
        """What to do in place of starting a call that may start. If it stays queued, it is checked again."""
        return None

    @_first
    def caution(self, state: State, run: Run) -> str | None:
        """Why no call of this run may act without asking a person."""
        return None

    @_first
    def take_result(self, scope: S, run: Run, call: Call, success: Success, text: str) -> Moves | None:
        """What to do in place of recording `text` as the call's result."""
        return None

    @_first
    def decide_item(self, scope: S, run: Run, item: Pending, refusal: str | None) -> Moves | None:
        """What follows when the run's `held_item` is approved, or is refused with these words."""
        return None

    @_any
    def is_withheld(self, state: State, turn: int) -> bool:
        """Whether a turn has words that a check did not pass, and that must stay in their thread."""
        return False

    # Children.

    @_any
    def holds_children(self, scope: S, run: Run) -> bool:
        """Whether children that are ready to start must wait."""
        return False

    @_in_a_row
    def shape_lineage(self, lineage: Lineage, state: State) -> Lineage:
        """What a child that starts now is given."""
        return lineage

    @_in_a_row
    def shape_report(self, report: Report, state: State, run: Run) -> Report:
        """What a child that has ended tells its parent."""
        return report

    # Time, and the end of a run.

    @_each
    def time_limits(self, scope: S, run: Run) -> Iterable[TimeLimit]:
        return ()

    @_each
    def timers(self, run: Run) -> Iterable[float]:
        """The times at which it needs a `Tick`."""
        return ()

    @_each
    def alarms(self, run: Run) -> Iterable[float]:
        """The same, for what does not make the run go on. No caller waits for these."""
        return ()

    @_in_a_row
    def describe(self, status: StatusDetails, state: State) -> StatusDetails:
        return status

    @_any
    def is_unstoppable(self, run: Run) -> bool:
        """Whether the run has failed or been cancelled already, and is putting things in order."""
        return False

    @_first
    def take_late_cancel(self, run: Run, error: str) -> Moves | None:
        """What a cancel still changes about a run that is unstoppable."""
        return None

    @_first
    def hold_end(self, scope: S, run: Run, reason: Reason, error: str | None) -> Moves | None:
        """What to do in place of ending a run that has no work left."""
        return None

    @_each
    def on_stop(self, scope: S, run: Run, stopping: RunInterrupted) -> Moves:
        return ()

    @_each
    def on_end(self, scope: S, ended: Run | RequestAccepted, result: RunResult) -> Moves:
        """A run has ended, or a request has that never started."""
        return ()


def as_one(used: Sequence[Feature[S]], every: Sequence[Feature[S]]) -> Feature[S]:
    """One feature with the hooks of those that are `used`, and the tools of all."""
    whole: Feature[S] = Feature()
    vars(whole)["tools"] = {role: rule for feature in every for role, rule in feature.tools.items()}
    for name, combine in _COMBINERS.items():
        if methods := [getattr(feature, name) for feature in used if name in vars(type(feature))]:
            setattr(whole, name, methods[0] if len(methods) == 1 else combine(methods))
    return whole
