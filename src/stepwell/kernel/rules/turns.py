"""The model's turn: asking, and what follows a failure."""

from functools import partial

from msgspec.structs import replace

from stepwell.kernel import counting, notices
from stepwell.kernel import records as r
from stepwell.kernel.actions import RequestModel
from stepwell.kernel.config import Config
from stepwell.kernel.inputs import ModelRaised, ModelReturned, ModelStreamed
from stepwell.kernel.messages import Transcript, with_calls_renamed
from stepwell.kernel.model import ModelRequest, ModelSettings, ToolSchema, Usage
from stepwell.kernel.rules import (
    answers,
    ending,
    limits,
    milestones,
    pressure,
    remembering,
    replies,
    setup,
    sharing,
    summaries,
    timing,
    waiting,
    window,
)
from stepwell.kernel.run_result import FINAL_TOOL, Reason
from stepwell.kernel.scope import Moves, Scope, enter, move, park
from stepwell.kernel.state import Run, State, request_id
from stepwell.kernel.states import LoopState

MODEL_RETRIES = 3
MAX_OVERFLOWS = 3
FIRST_MODEL_BACKOFF_SECONDS = 0.5
LONGEST_MODEL_WAIT_SECONDS = 86_400
LONGEST_WAIT_WITH_FALLBACK_SECONDS = 60
_FINAL_TOOL_DESCRIPTION = "Give your final answer. Call this alone, when all other work is done."
_BEFORE_ASKING = (LoopState.STARTING, LoopState.CONTEXT_ASSEMBLY, LoopState.COMPACTION)


def begin(scope: Scope, run: Run) -> Moves:
    """With no call open and no request out: end the run, or ask the model."""
    state = scope.state
    if run.retry_at > scope.now:
        yield from move(run, LoopState.WAITING_FOR_RESUME)
        return
    if answers.is_answered(scope, run):
        if run.has_open_nodes:  # The model is told as each ends, and then answers again.
            yield from park(run)
            return
        if not answers.needs_check(scope, run) and not milestones.current(state, run):
            yield from ending.end(scope, run, Reason.ANSWER, None, via=LoopState.CONTINUE)
            return
    if scope.config is None:
        if run.state is not LoopState.STARTING and run.state is not LoopState.RECOVERY:
            yield from move(run, LoopState.CONTINUE)
        yield from setup.load(scope, run)
        return
    if scope.lookup_id and run.state in (LoopState.CONTEXT_ASSEMBLY, LoopState.COMPACTION):
        return
    if scope.lookup_id == scope.judging[0]:
        return
    if state.profile.phases:
        yield from milestones.announce(state, run)
    if answers.is_answered(scope, run):
        yield from _check_answer(scope, run)
        if answers.is_answered(scope, run):
            return
    if run.rejections and not run.is_over:
        yield from answers.give_up(scope, run)
    if run.is_over:
        return
    if over := limits.exceeded(run, scope.limits) or timing.exceeded(scope, run):
        yield from ending.end(scope, run, *over, via=LoopState.CONTINUE)
    elif sharing.holds_up(scope, run, "model"):
        yield from park(run)
    elif remembering.must_recall(scope, run):
        yield from remembering.recall_for_run(scope, run)
    else:
        yield from _ask(scope, run, scope.config)


def _check_answer(scope: Scope, run: Run) -> Moves:
    """Only the last phase's answer is the run's, so only that must be of its type."""
    phase = milestones.current(scope.state, run)
    if phase is None or (answers.needs_check(scope, run) and milestones.is_last(scope.state, run)):
        yield from move(run, LoopState.CONTINUE) if run.parked else ()
        yield from answers.check_text(scope, run)
        return
    yield from milestones.lacks_evidence(scope, run, phase)
    if scope.state.inbox or run.is_over:
        return
    if phase.verifier == "person":
        yield from waiting.ask_to_verify(scope, run, phase)
    elif phase.verifier == "model" and (over := limits.exceeded(run, replace(scope.limits, steps=None))):
        yield from ending.end(scope, run, *over, via=LoopState.CONTINUE)
    elif phase.verifier == "model" and sharing.holds_up(scope, run, "verdict"):
        yield from park(run)
    else:
        yield from milestones.evaluate(scope, run, phase)


def _ask(scope: Scope, run: Run, config: Config) -> Moves:
    state = scope.state
    yield from limits.warn_of_repeats(run, scope.limits)
    newest = state.inbox[-1].message if state.inbox else state.turns[-1]
    if newest.role == "assistant" and run.finish != "paused":
        yield r.Noted(notices.GO_ON, "continuation")
    scope.lookup_id = None
    while (is_outdated := setup.is_outdated(scope)) or pressure.is_full(state, run):
        yield from setup.configure(scope, run, config) if is_outdated else pressure.relieve(scope, run)
        if scope.lookup_id or run.is_over:
            return
    index = min(run.model_index, len(state.profile.models or ()) - 1)
    states = enter(run, *(r.NEXT_STEP[1:] if run.state in _BEFORE_ASKING else r.NEXT_STEP))
    scope.streamed = []
    # The encoder knows a default only if it is the very same object.
    yield r.ModelRequested(
        state.model_attempts + 1, index, states=r.NEXT_STEP if states == r.NEXT_STEP else states
    )
    model = state.profile.model(index)
    holds_text = milestones.current(state, run) is not None
    yield RequestModel(
        request_id(state.model_attempts), model, render(state, run), counting.of_request(state), holds_text
    )


def render(state: State, run: Run) -> ModelRequest:
    """A request is a function of the journal alone."""
    profile = state.profile
    tools, schema = profile.tools or (), profile.output_schema or None
    if schema and not profile.is_native(run.model_index):
        tools, schema = (*tools, ToolSchema(FINAL_TOOL, _FINAL_TOOL_DESCRIPTION, schema)), None
    return ModelRequest(
        (profile.instructions or "") + state.pinned,
        Transcript(state.turns),
        tools,
        profile.settings or ModelSettings(),
        state.model_turns,
        schema,
        run.is_background,
    )


def _asked(scope: Scope, action_id: str) -> Run | None:
    run = scope.state.run
    return run if run and run.request_id == action_id else None


def on_streamed(scope: Scope, event: ModelStreamed) -> Moves:
    if _asked(scope, event.action_id):
        scope.streamed.append(event.text)
    yield from ()


def _summarising(scope: Scope, action_id: str) -> Run | None:
    run = scope.state.run
    return run if run and action_id == scope.lookup_id and run.state is LoopState.COMPACTION else None


def _usage(event: ModelReturned, input_estimate: int) -> Usage:
    """Missing usage must not count as free, or a limit would never be met."""
    usage = event.reply.usage or Usage(input_estimate, counting.of_message(event.reply.message))
    return usage if event.cost is None else replace(usage, cost=event.cost)


def on_returned(scope: Scope, event: ModelReturned) -> Moves:
    reply = event.reply
    if run := _summarising(scope, event.action_id):
        written = "" if reply.finish == "refused" else reply.message.text
        if written.strip() and reply.finish != "complete":  # It may not have got to what the last one said.
            written = f"{scope.state.summary}\n{written}"
        yield from summaries.take(scope, run, written, _usage(event, scope.compacting[1]))
        return
    if run := milestones.judging(scope, event.action_id):
        yield from milestones.take(scope, run, reply.message.text, _usage(event, scope.judging[1]))
        return
    if not (run := _asked(scope, event.action_id)):
        return
    usage = _usage(event, counting.of_request(scope.state))
    if run.terms.frontend_tools:  # Rules, records and the client know a tool by its own name.
        own_names = {alias: name for name, alias in run.terms.frontend_aliases.items()}
        reply = replace(reply, message=with_calls_renamed(reply.message, own_names))
    if run.paused_by is None:
        yield from replies.take(scope, run, reply.message, reply.finish, usage, reply.usage is None)
    else:
        yield r.ReplyHeld(reply.message, usage, reply.finish, states=(LoopState.STREAM_INTERVENTION,))
        yield from waiting.hold(scope, run, reply.message)


def on_raised(scope: Scope, event: ModelRaised) -> Moves:
    fault, attempt = event.fault, scope.state.model_attempts
    if run := _summarising(scope, event.action_id):
        yield from summaries.on_fault(scope, run, fault, event.usage)
        return
    if run := milestones.judging(scope, event.action_id):
        yield from milestones.on_fault(scope, run, fault, event.usage)
        return
    if not (run := _asked(scope, event.action_id)):
        return
    failed = partial(r.ModelFailed, attempt, usage=event.usage, states=(LoopState.RECOVERY,))
    has_fallback = run.model_index + 1 < len(scope.state.profile.models or ())
    # With nothing to shrink, a window that the server names still gives the clearer error.
    is_telling = bool(fault.context_window) and not has_fallback
    if (
        fault.kind == "overflow"
        and run.overflows < MAX_OVERFLOWS
        and (is_telling or pressure.can_shrink(scope.state))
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
    if fault.kind in ("transient", "throttled") and run.failures < MODEL_RETRIES and not too_long:
        wait = fault.retry_after or scope.backoff(FIRST_MODEL_BACKOFF_SECONDS, run.failures)
        yield failed(fault, scope.after(min(wait, LONGEST_MODEL_WAIT_SECONDS)))
    elif has_fallback:
        yield failed(fault, fall_back=True)
    else:
        yield failed(fault)
        yield from ending.end(scope, run, Reason.MODEL_ERROR, fault.message)
