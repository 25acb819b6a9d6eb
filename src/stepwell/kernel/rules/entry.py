"""What comes first in a run: its input is read from text and checked, and a workflow lays out its graph."""

from contextlib import suppress

import msgspec
from msgspec.structs import replace

from stepwell.kernel import records as r
from stepwell.kernel.actions import Candidate, CheckCalls
from stepwell.kernel.config import Config
from stepwell.kernel.inputs import Finding
from stepwell.kernel.messages import Text
from stepwell.kernel.request import RunRequest
from stepwell.kernel.rules import answers, ending, workflows
from stepwell.kernel.run_result import INPUT_CHECK, Reason
from stepwell.kernel.scope import Moves, Scope
from stepwell.kernel.state import Run
from stepwell.kernel.values import Json, canonical, clean, is_too_deep


def is_structured(text: str) -> bool:
    """Whether it begins as a JSON object or list does."""
    return text.lstrip().startswith(("{", "["))


def _read(text: str, schema: Json, *, is_wrapped: bool, any_json: bool) -> Json:
    """The object or list that a text spells, else the text. Only a type can say that `42` is a number."""
    if is_wrapped and schema["properties"]["answer"].get("type") == "string":
        return text
    with suppress(msgspec.DecodeError, RecursionError):
        if (any_json or is_structured(text)) and not is_too_deep(value := msgspec.json.decode(text)):
            return value
    return text


def with_text_as_input(
    request: RunRequest, *, is_workflow: bool, schema: Json, is_wrapped: bool
) -> RunRequest:
    """For the command and the server, where text may be all that a client can send.

    The last message becomes the input if it is JSON, and so does a workflow's only message if it is not.
    That is done before the request is sent, since a long message is spooled and cannot be read here later.
    """
    if not ((is_workflow or schema) and request.turns) or request.input is not None:
        return request
    last = request.turns[-1]
    # A run that is continued keeps its input, an input holds no image, and a blank message is to be refused.
    if request.continue_run_id or not all(isinstance(x, Text) for x in last.parts) or not last.text.strip():
        return request
    text = clean(last.text)
    value = _read(text, schema, is_wrapped=is_wrapped, any_json=is_workflow and bool(schema))
    is_json = value not in (text, None)
    if is_json or (value == text and is_workflow and len(request.turns) == 1):
        return replace(request, messages=(), input=value)
    return request


def prepare(scope: Scope, run: Run, config: Config) -> Moves:
    if is_due(run, config):
        yield from _check(scope, run, config)
    if config.team.is_workflow and run.input_checked and not run.terms.errand:
        yield from workflows.lay_out(scope, run, config)


def is_due(run: Run, config: Config) -> bool:
    """A model reads a message as it is. A workflow has only its input, so there a message stands for that."""
    takes_input = config.team.is_workflow or (run.input is not None and bool(config.input_schema))
    return takes_input and not (run.input_checked or run.instructed or run.terms.errand)


def _check(scope: Scope, run: Run, config: Config) -> Moves:
    said = [x.text for x in run.task if isinstance(x, Text) and not x.notice]
    text = "\n\n".join(said)
    if run.input is None and not said:
        error = "A workflow starts only on an input or a text, and never on a notice. Send one."
        yield from ending.end(scope, run, Reason.INVALID_INPUT, error)
    elif run.input is None and any(repr(ref) in text for ref in scope.state.spools):
        error = "The message is too long to be a workflow's input. Send it as `RunRequest(input=...)`."
        yield from ending.end(scope, run, Reason.INVALID_INPUT, error)
    elif not config.input_schema:
        yield r.InputAccepted(
            _read(text, {}, is_wrapped=False, any_json=False) if run.input is None else None
        )
    elif scope.lookup_id is None:
        if (value := run.input) is None:
            value = _read(text, config.input_schema, is_wrapped=config.wraps_input, any_json=True)
        arguments = answers.as_arguments(value, config.wraps_input)
        yield CheckCalls(scope.new_lookup(), (Candidate(INPUT_CHECK, INPUT_CHECK, arguments),))


def judge(scope: Scope, run: Run, finding: Finding) -> Moves:
    if finding.problem:
        error = f"The input does not fit `input_type`: {finding.problem}. Send one that does."
        yield from ending.end(scope, run, Reason.INVALID_INPUT, error)
    else:
        value = finding.arguments["answer"]
        yield r.InputAccepted(None if canonical(value) == canonical(run.input) else value)
