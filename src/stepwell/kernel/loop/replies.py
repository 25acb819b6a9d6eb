"""Taking a model's reply into the thread."""

from msgspec.structs import replace

from stepwell.kernel.calls import settling
from stepwell.kernel.core import history
from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Run, State
from stepwell.kernel.format.messages import Message, Part, Text, ToolCall, ToolResult, parse_arguments
from stepwell.kernel.format.model import Finish, Usage
from stepwell.kernel.format.records import ModelReplied
from stepwell.kernel.format.run_result import Reason
from stepwell.kernel.format.states import LoopState
from stepwell.kernel.loop import ending

MAX_CALLS_PER_TURN = 128
MAX_CONTINUATIONS = 3


def take(
    scope: Scope, run: Run, reply: Message, finish: Finish, usage: Usage, estimated: bool = False
) -> Moves:
    message = _with_our_ids(scope.state, reply)
    calls = message.calls
    states = (LoopState.TOOL_PLANNING if calls else LoopState.CONTINUE,)
    is_claim = not calls and scope.features.may_reject_answer(scope.state, run)
    yield ModelReplied(scope.state.model_attempts, message, usage, estimated, finish, is_claim, states=states)
    for index, call in enumerate(calls):
        opened = run.calls[call.id]
        if finish == "truncated" or finish == "refused":
            problem = f"your reply was {finish}, so the call may not be whole. Send a shorter one"
        elif index >= MAX_CALLS_PER_TURN:
            problem = f"one turn may hold {MAX_CALLS_PER_TURN} calls. Send it again in the next"
        elif opened.written is None:
            problem = _why_unreadable(call)
        else:
            continue
        yield from settling.close(scope, run, opened, "error", f"The call was not run: {problem}.")
    if finish == "refused":
        error = f"The model refused to answer. {message.text}".strip()
        yield from ending.end(scope, run, Reason.REFUSAL, error, via=LoopState.CONTINUE)
    # With no text to go on from, the same request would only be cut off again.
    elif run.finish == "truncated" and (run.continuations > MAX_CONTINUATIONS or not message.text):
        error = "The answer was cut off at the model's output limit. Raise `max_tokens`, or continue the run."
        yield from ending.end(scope, run, Reason.OUTPUT_LIMIT, error)


def _with_our_ids(state: State, message: Message) -> Message:
    parts: list[Part] = []
    count = 0
    for part in message.parts:
        if isinstance(part, ToolCall):
            parts.append(replace(part, id=history.call_id(state, count)))
            count += 1
        elif not isinstance(part, ToolResult) and part != Text(""):
            parts.append(part)
    return Message("assistant", tuple(parts))


def _why_unreadable(call: ToolCall) -> str:
    try:
        parse_arguments(call.arguments)
    except ValueError as error:
        return f"{error}. Send it again with valid JSON"
    return "the arguments could not be read"
