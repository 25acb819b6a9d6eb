"""Finding the answer in what the model wrote, and whether it stands."""

from stepwell.kernel.calls import settling
from stepwell.kernel.core import prose
from stepwell.kernel.core.actions import Candidate, CheckCalls
from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.inputs import CallsChecked, Finding
from stepwell.kernel.core.scope import Lookup, Scope
from stepwell.kernel.core.slices import Slice
from stepwell.kernel.core.state import Call, Run
from stepwell.kernel.core.transitions import move
from stepwell.kernel.format.messages import with_fractions
from stepwell.kernel.format.records import Noted, OutputAccepted
from stepwell.kernel.format.run_result import FINAL_TOOL, Output, Reason
from stepwell.kernel.format.states import LoopState
from stepwell.kernel.format.values import Json, canonical, is_too_deep
from stepwell.kernel.loop import ending

OUTPUT_ATTEMPTS = 3


class Rejections(Slice):
    count: int = 0
    """How many answers in a row did not fit the type."""
    latest: str = ""
    """What the model was last told of that."""


class CheckingAnswer(Lookup[CallsChecked]):
    holds_the_turn = False

    def answer(self, scope: Scope, run: Run, event: CallsChecked) -> Moves:
        for finding in event.findings[:1] if run.finish == "complete" and not run.calls else ():
            yield from judge_text(scope, run, finding)


def needs_check(scope: Scope, run: Run) -> bool:
    return run.output is None and bool(scope.state.profile.output_schema)


def check_text(scope: Scope, run: Run) -> Moves:
    yield from move(run, LoopState.CONTINUE) if run.parked else ()
    if scope.lookup is not None:
        return
    found = _in_text(scope, run.text)
    if len(found) == 1:
        yield CheckCalls(scope.ask(CheckingAnswer()), (found[0],))
    else:
        yield from _reject(scope, run, "it holds several JSON values" if found else "it is not JSON")


def _in_text(scope: Scope, text: str) -> list[Candidate]:
    """The answers that a text may be giving."""
    fields = (scope.state.profile.output_schema or {}).get("properties", {})
    only_field = fields["answer"] if list(fields) == ["answer"] else None
    words = prose.without_thinking(text)
    if whole := prose.as_json(text) or prose.as_json(words):
        found = [whole]
    else:
        found = [x for x in prose.json_among_words(words) if _may_answer(x.value, only_field)]
    if not found and only_field is not None and words:  # A bare word will do for an enum.
        return [Candidate("", FINAL_TOOL, {"answer": words})]
    return [
        Candidate("", FINAL_TOOL, value, text=with_fractions(written))
        if isinstance(value, dict)
        else Candidate("", FINAL_TOOL, {"answer": value}, text=with_fractions(f'{{"answer":{written}}}'))
        for value, written in found
        if not is_too_deep(value)
    ]


def _may_answer(value: Json, only_field: dict[str, Json] | None) -> bool:
    """If the answer may be any text, then JSON among words is only a part of that text."""
    if only_field is None:
        return isinstance(value, dict)
    choices = only_field.get("anyOf", [only_field])
    takes_text = any(x.get("type") == "string" and "enum" not in x for x in choices)
    return not takes_text or (isinstance(value, dict) and list(value) == ["answer"])


def as_arguments(value: Json, is_wrapped: bool) -> dict[str, Json]:
    """A value that no model wrote, in the form of its type's schema. Its own keys mean nothing here."""
    return value if isinstance(value, dict) and not is_wrapped else {"answer": value}


def judge_text(scope: Scope, run: Run, finding: Finding) -> Moves:
    if finding.problem:
        yield from _reject(scope, run, finding.problem)
    else:
        yield accepted(_in_text(scope, run.text)[0].arguments, finding)


def _reject(scope: Scope, run: Run, problem: str) -> Moves:
    profile = scope.state.profile
    how = "as JSON that fits the schema" if profile.is_native(run.model_index) else f"by calling {FINAL_TOOL}"
    yield Noted(f"[Notice] Your answer was not accepted: {problem.rstrip('.')}. Give it {how}.", "output")


def judge_call(scope: Scope, run: Run, call: Call, finding: Finding) -> Moves:
    """No rule applies to the final tool, since it does nothing."""
    if len(run.calls) > 1:
        # It may claim that a call beside it worked, which may yet fail or be denied.
        text = f"The answer was not taken. Read the other calls' results, then call {FINAL_TOOL} alone."
        yield from settling.close(scope, run, call, "not_started", text)
    elif finding.problem:
        yield from settling.close(
            scope, run, call, "error", f"The answer was not accepted: {finding.problem}."
        )
    else:
        yield accepted(call.written or {}, finding)
        yield from settling.settle(call, "done", "The answer was accepted.")


def accepted(written: dict[str, Json], finding: Finding) -> OutputAccepted:
    value = finding.arguments["answer"]
    same = canonical(written) in (canonical(value), canonical(finding.arguments))
    return OutputAccepted(Output(value, None if same else written))


def give_up(scope: Scope, run: Run) -> Moves:
    """End a run whose model cannot get its answer right."""
    rejections = Rejections.of(run)
    error = (
        f"The model gave {rejections.count} answers that do not fit `output_type`. Simplify the type, or "
        f"use another model. It was last told: {rejections.latest.removeprefix('[Notice] ')}"
    )
    yield from ending.end(scope, run, Reason.INVALID_OUTPUT, error, via=LoopState.CONTINUE)
