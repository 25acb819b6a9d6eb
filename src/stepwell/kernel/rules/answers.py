"""When the model is done: whether its answer stands.

A typed answer comes as JSON text, or as a call of the final tool. Either is taken from any model.
"""

from stepwell.kernel import prose
from stepwell.kernel import records as r
from stepwell.kernel.actions import Candidate, CheckCalls
from stepwell.kernel.inputs import Finding
from stepwell.kernel.messages import with_fractions
from stepwell.kernel.rules import closing, ending
from stepwell.kernel.run_result import FINAL_TOOL, Output, Reason
from stepwell.kernel.scope import Moves, Scope
from stepwell.kernel.state import Call, Run
from stepwell.kernel.states import LoopState
from stepwell.kernel.values import Json, canonical, is_too_deep

OUTPUT_ATTEMPTS = 3
MAX_CONTINUATIONS = 3


def is_final(scope: Scope, call: Call) -> bool:
    return call.tool == FINAL_TOOL and bool(scope.state.profile.output_schema)


def is_answered(scope: Scope, run: Run) -> bool:
    """With a message unread, no answer is the last word."""
    return (run.finish == "complete" or run.output is not None) and not scope.state.inbox


def needs_check(scope: Scope, run: Run) -> bool:
    return run.output is None and bool(scope.state.profile.output_schema)


def check_text(scope: Scope, run: Run) -> Moves:
    if scope.lookup_id is not None:
        return
    found = _in_text(scope, run.text)
    if len(found) == 1:
        yield CheckCalls(scope.new_lookup(), (found[0],))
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
    yield r.Noted(f"[Notice] Your answer was not accepted: {problem.rstrip('.')}. Give it {how}.", "output")


def judge_call(scope: Scope, run: Run, call: Call, finding: Finding) -> Moves:
    """No rule applies to the final tool, since it does nothing."""
    if len(run.calls) > 1:
        # It may claim that a call beside it worked, which may yet fail or be denied.
        text = f"The answer was not taken. Read the other calls' results, then call {FINAL_TOOL} alone."
        yield from closing.close(scope, run, call, "not_started", text)
    elif finding.problem:
        yield from closing.close(
            scope, run, call, "error", f"The answer was not accepted: {finding.problem}."
        )
    else:
        yield accepted(call.written or {}, finding)
        yield from closing.settle(call, "done", "The answer was accepted.")


def accepted(written: dict[str, Json], finding: Finding) -> r.OutputAccepted:
    value = finding.arguments["answer"]
    same = canonical(written) in (canonical(value), canonical(finding.arguments))
    return r.OutputAccepted(Output(value, None if same else written))


def give_up(scope: Scope, run: Run) -> Moves:
    """End a run whose model cannot get its answer right."""
    if run.rejections >= OUTPUT_ATTEMPTS and scope.state.profile.output_schema:
        error = (
            f"The model gave {run.rejections} answers that do not fit `output_type`. Simplify the type, or "
            f"use another model. It was last told: {run.rejection.removeprefix('[Notice] ')}"
        )
        yield from ending.end(scope, run, Reason.INVALID_OUTPUT, error, via=LoopState.CONTINUE)
