"""Checking the input, before anything else is done."""

from stepwell.kernel.core.actions import Candidate, CheckCalls
from stepwell.kernel.core.feature import Feature, Moves
from stepwell.kernel.core.inputs import CallsChecked, Finding
from stepwell.kernel.core.scope import Lookup, Scope
from stepwell.kernel.core.slices import Slice
from stepwell.kernel.core.state import Run, State
from stepwell.kernel.features.output import answers
from stepwell.kernel.features.spooling.feature import Spools
from stepwell.kernel.features.typed_input.reading import read_input
from stepwell.kernel.features.typed_input.records import InputAccepted
from stepwell.kernel.format.config import Config
from stepwell.kernel.format.messages import Text
from stepwell.kernel.format.records import HandedOver, RunStarted
from stepwell.kernel.format.run_result import INPUT_CHECK, Reason
from stepwell.kernel.format.values import canonical
from stepwell.kernel.loop import ending


class InputCheck(Slice):
    is_done: bool = False


def input_accepted(state: State, record: InputAccepted) -> None:
    run = state.active_run
    InputCheck.of(run).is_done = True
    if record.value is not None:
        run.input = record.value


def run_started(state: State, record: RunStarted) -> None:
    run, before = state.active_run, InputCheck.peek(state.last)
    if run.continues_last and before:
        InputCheck.of(run).is_done = before.is_done


def handed_over(state: State, record: HandedOver) -> None:
    InputCheck.of(state.active_run).is_done = True


class CheckingInput(Lookup[CallsChecked]):
    def answer(self, scope: Scope, run: Run, event: CallsChecked) -> Moves:
        for finding in event.findings[:1]:
            yield from _judge(scope, run, finding)


def is_due(run: Run, config: Config) -> bool:
    """A model reads a message as it is. A workflow has only its input, so there a message stands for that."""
    takes_input = config.team.is_workflow or (run.input is not None and bool(config.input_schema))
    return takes_input and not (InputCheck.of(run).is_done or run.is_instructed or run.request.tool_to_run)


def _check(scope: Scope, run: Run, config: Config) -> Moves:
    said = [x.text for x in run.task if isinstance(x, Text) and not x.notice]
    text = "\n\n".join(said)
    if run.input is None and not said:
        error = "A workflow starts only on an input or a text, and never on a notice. Send one."
        yield from ending.end(scope, run, Reason.INVALID_INPUT, error)
    elif run.input is None and any(repr(ref) in text for ref in Spools.of(scope.state).sizes):
        error = "The message is too long to be a workflow's input. Send it as `RunRequest(input=...)`."
        yield from ending.end(scope, run, Reason.INVALID_INPUT, error)
    elif not config.input_schema:
        yield InputAccepted(
            read_input(text, {}, is_wrapped=False, any_json=False) if run.input is None else None
        )
    elif scope.lookup is None:
        if (value := run.input) is None:
            value = read_input(text, config.input_schema, is_wrapped=config.wraps_input, any_json=True)
        arguments = answers.as_arguments(value, config.wraps_input)
        yield CheckCalls(scope.ask(CheckingInput()), (Candidate(INPUT_CHECK, INPUT_CHECK, arguments),))


def _judge(scope: Scope, run: Run, finding: Finding) -> Moves:
    if finding.problem:
        error = f"The input does not fit `input_type`: {finding.problem}. Send one that does."
        yield from ending.end(scope, run, Reason.INVALID_INPUT, error)
    else:
        value = finding.arguments["answer"]
        yield InputAccepted(None if canonical(value) == canonical(run.input) else value)


class TypedInput(Feature[Scope]):
    folds = {InputAccepted: input_accepted, RunStarted: run_started, HandedOver: handed_over}

    def is_used(self, state: State) -> bool:
        has_input = state.run is not None and state.run.input is not None
        return has_input or bool(state.profile.team and state.profile.team.is_workflow)

    def prepare(self, scope: Scope, run: Run) -> Moves:
        if scope.config and not run.is_over and is_due(run, scope.config):
            yield from _check(scope, run, scope.config)

    def hold_step(self, scope: Scope, run: Run) -> Moves | None:
        return () if scope.config and not run.calls and is_due(run, scope.config) else None
