"""The model's turn: asking, and what follows a failure."""

from functools import partial

from msgspec.structs import replace

from stepwell.kernel.core import counting, window
from stepwell.kernel.core.actions import RequestModel
from stepwell.kernel.core.feature import Feature, Moves
from stepwell.kernel.core.inputs import ModelRaised, ModelReturned, ModelStreamed
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Run, State, model_call_id
from stepwell.kernel.core.transitions import enter, move, park
from stepwell.kernel.format import notices
from stepwell.kernel.format.config import Config
from stepwell.kernel.format.messages import Transcript, with_calls_renamed
from stepwell.kernel.format.model import ModelRequest, ModelSettings, Usage
from stepwell.kernel.format.records import NEXT_STEP, ModelFailed, ModelRequested, Noted
from stepwell.kernel.format.run_result import Reason
from stepwell.kernel.format.states import LoopState
from stepwell.kernel.loop import ending, limits, replies, setup, timing

MODEL_RETRIES = 3
THROTTLED_RETRIES = 6
"""Rate limits are counted by the minute, so with no fallback to turn to, the retries must outlast one."""
FIRST_THROTTLED_BACKOFF_SECONDS = 2.0
LONGEST_BACKOFF_SECONDS = 60
MAX_OVERFLOWS = 3
FIRST_MODEL_BACKOFF_SECONDS = 0.5
LONGEST_MODEL_WAIT_SECONDS = 86_400
LONGEST_WAIT_WITH_FALLBACK_SECONDS = 60
_BEFORE_ASKING = (LoopState.STARTING, LoopState.CONTEXT_ASSEMBLY, LoopState.COMPACTION)


def is_answered(state: State, run: Run) -> bool:
    """Whether the model has given an answer, and has no unread message that could change it."""
    return (run.finish == "complete" or run.output is not None) and not state.inbox


def begin(scope: Scope, run: Run) -> Moves:
    """With no call open and no request out: end the run, or ask the model."""
    state = scope.state
    if run.retry_at > scope.now:
        yield from move(run, LoopState.WAITING_FOR_RESUME)
        return
    if is_answered(state, run):
        if scope.features.is_busy(run):  # The model is told as that work ends, and then answers again.
            yield from park(run)
            return
        if scope.features.check_answer(scope, run) is None:
            yield from ending.end(scope, run, Reason.ANSWER, None, via=LoopState.CONTINUE)
            return
    if scope.config is None:
        if run.state is not LoopState.STARTING and run.state is not LoopState.RECOVERY:
            yield from move(run, LoopState.CONTINUE)
        yield from scope.load_agent(run)
        return
    if scope.lookup and scope.lookup.holds_the_turn:
        return
    yield from scope.features.before_turn(scope, run)
    if is_answered(state, run):
        yield from scope.features.check_answer(scope, run) or ()
        if is_answered(state, run):
            return
    if run.is_over:
        return
    if over := limits.exceeded(run, scope.limits) or timing.exceeded(scope, run):
        yield from ending.end(scope, run, *over, via=LoopState.CONTINUE)
    elif (held := scope.features.hold_turn(scope, run)) is not None:
        yield from held
    else:
        yield from _ask(scope, run, scope.config)


def _ask(scope: Scope, run: Run, config: Config) -> Moves:
    state = scope.state
    yield from limits.warn_of_repeats(run, scope.limits)
    newest = state.inbox[-1].message if state.inbox else state.turns[-1]
    if newest.role == "assistant" and run.finish != "paused":
        yield Noted(notices.GO_ON, "continuation")
    scope.lookup = None
    while (held := _hold_request(scope, run, config)) is not None:
        yield from held
        if scope.lookup or run.is_over:
            return
    index = min(run.model_index, len(state.profile.models or ()) - 1)
    states = enter(run, *(NEXT_STEP[1:] if run.state in _BEFORE_ASKING else NEXT_STEP))
    scope.streamed = []
    # The encoder knows a default only if it is the very same object.
    yield ModelRequested(state.model_attempts + 1, index, states=NEXT_STEP if states == NEXT_STEP else states)
    yield RequestModel(
        model_call_id(state.model_attempts),
        state.profile.model(index),
        render(state, run, scope.features),
        counting.of_request(state),
        scope.features.may_reject_answer(state, run),
    )


def _hold_request(scope: Scope, run: Run, config: Config) -> Moves | None:
    if setup.is_outdated(scope):
        return setup.configure(scope, run, config)
    return scope.features.hold_request(scope, run)


def render(state: State, run: Run, features: Feature[Scope]) -> ModelRequest:
    """A request is a function of the journal alone."""
    profile = state.profile
    settings = profile.settings or ModelSettings()
    if settings.tool_choice and run.has_called and settings._forces_a_call:
        settings = replace(settings, tool_choice=None)  # Otherwise the model could never give its answer.
    request = ModelRequest(
        (profile.instructions or "") + state.pinned,
        Transcript(state.turns),
        profile.tools or (),
        settings,
        state.model_turns,
        background=run.is_background,
        provider_tools=profile.provider_tools or (),
        searchable=profile.searchable or (),
    )
    return features.shape_request(request, state, run)


def _asked(scope: Scope, action_id: str) -> Run | None:
    run = scope.state.run
    return run if run and run.model_call_id == action_id else None


def on_streamed(scope: Scope, event: ModelStreamed) -> Moves:
    if _asked(scope, event.action_id):
        scope.streamed.append(event.text)
    yield from ()


def usage_of(event: ModelReturned, input_estimate: int) -> Usage:
    """Missing usage must not count as free, or a limit would never be met."""
    usage = event.reply.usage or Usage(input_estimate, counting.of_message(event.reply.message))
    return usage if event.cost is None else replace(usage, cost=event.cost)


def on_returned(scope: Scope, event: ModelReturned) -> Moves:
    reply = event.reply
    if not (run := _asked(scope, event.action_id)):
        return
    usage = usage_of(event, counting.of_request(scope.state))
    if run.request.frontend_tools:  # Rules, records and the client know a tool by its own name.
        own_names = {alias: name for name, alias in run.request.frontend_aliases.items()}
        reply = replace(reply, message=with_calls_renamed(reply.message, own_names))
    if (held := scope.features.hold_reply(scope, run, reply, usage)) is not None:
        yield from held
    else:
        yield from replies.take(scope, run, reply.message, reply.finish, usage, reply.usage is None)


def on_raised(scope: Scope, event: ModelRaised) -> Moves:
    fault, attempt = event.fault, scope.state.model_attempts
    if not (run := _asked(scope, event.action_id)):
        return
    failed = partial(ModelFailed, attempt, usage=event.usage, states=(LoopState.RECOVERY,))
    has_fallback = run.model_index + 1 < len(scope.state.profile.models or ())
    # With nothing to shrink, a window that the server names still gives the clearer error.
    is_telling = bool(fault.context_window) and not has_fallback
    if (
        fault.kind == "overflow"
        and run.overflows < MAX_OVERFLOWS
        and (is_telling or scope.state.turn_tokens > window.SHORTEST_PART_TOKENS)
    ):
        guess = min(counting.of_request(scope.state), window.size(scope.state, run)) * 3 // 4
        yield failed(fault, window=fault.context_window or guess)
        return
    if fault.kind == "stale":
        if run.stale_failures < MODEL_RETRIES:
            yield failed(fault)
            return
        fault = replace(fault, kind="transient")
    too_long = has_fallback and (fault.retry_after or 0) > LONGEST_WAIT_WITH_FALLBACK_SECONDS
    retries, first_seconds = MODEL_RETRIES, FIRST_MODEL_BACKOFF_SECONDS
    if fault.kind == "throttled" and not has_fallback:
        retries, first_seconds = THROTTLED_RETRIES, FIRST_THROTTLED_BACKOFF_SECONDS
    if fault.kind in ("transient", "throttled") and run.failures < retries and not too_long:
        if (wait := fault.retry_after) is None:
            wait = min(scope.backoff(first_seconds, run.failures), LONGEST_BACKOFF_SECONDS)
        yield failed(fault, scope.after(min(wait, LONGEST_MODEL_WAIT_SECONDS)))
    elif has_fallback:
        yield failed(fault, fall_back=True)
    else:
        yield failed(fault)
        yield from ending.end(scope, run, Reason.MODEL_ERROR, fault.message)
