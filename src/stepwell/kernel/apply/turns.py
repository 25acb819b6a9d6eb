"""The model's turns."""

from stepwell.kernel import counting, history
from stepwell.kernel import records as r
from stepwell.kernel.apply import runs, threads
from stepwell.kernel.messages import parse_arguments, with_calls_renamed, with_fractions
from stepwell.kernel.model import Usage
from stepwell.kernel.state import Call, Run, State, request_id


def model_requested(state: State, record: r.ModelRequested) -> None:
    run = state.active_run
    state.model_attempts = record.attempt
    run.request_id, run.model_index = request_id(record.attempt), record.model_index
    run.instructed, run.retry_at, run.fired = True, 0.0, 0
    run.finish = run.output = run.paused_by = None
    if state.inbox:
        threads.flush_inbox(state)


def _count_turn(state: State, run: Run, usage: Usage) -> None:
    state.model_turns += 1
    run.request_id = None
    run.failures = run.stale_failures = run.overflows = run.crashes = 0
    run.steps += 1
    run.usage += usage


def _measured(state: State, tokens: int) -> None:
    state.reported_tokens, state.estimated_then = tokens, state.prefix_tokens + state.turn_tokens


def stream_rule_fired(state: State, record: r.StreamRuleFired) -> None:
    run = state.active_run
    run.fired += 1
    if record.match.action == "pause":
        run.paused_by = run.paused_by or record.match.rule
    elif record.match.action in ("stop", "retry"):
        _count_turn(state, run, record.usage)
        run.discarded += 1


def reply_held(state: State, record: r.ReplyHeld) -> None:
    run = state.active_run
    _count_turn(state, run, record.usage)
    run.held = record


def reply_discarded(state: State, record: r.ReplyDiscarded) -> None:
    run = state.active_run
    run.held = None
    run.discarded += 1


def output_accepted(state: State, record: r.OutputAccepted) -> None:
    run = state.active_run
    run.output, run.output_seq, run.rejections = record.output, state.seq, 0


def model_replied(state: State, record: r.ModelReplied) -> None:
    run, message = state.active_run, record.message
    if run.held is None:
        _count_turn(state, run, record.usage)
    if record.usage.input_tokens and not record.estimated:
        _measured(state, record.usage.input_tokens)
        state.counted_until = state.first_turn + len(state.turns)
    if not history.is_blank(message):
        aliases = run.terms.frontend_tools and run.terms.frontend_aliases
        history.append(state, with_calls_renamed(message, aliases) if aliases else message)
    runs.say(state, run, message.text)
    run.held, run.screened, run.discarded = None, False, 0
    calls = message.calls
    run.finish = None if calls else record.finish
    run.continuations = run.continuations + 1 if run.finish in ("truncated", "paused") else 0
    for call in calls:
        state.call_count += 1
        try:
            written = parse_arguments(call.arguments)
        except ValueError:
            written = None
        run.calls[call.id] = Call(call.id, call.name, written, with_fractions(call.arguments))


def model_failed(state: State, record: r.ModelFailed) -> None:
    run = state.active_run
    run.request_id, run.retry_at = None, record.retry_at
    run.usage += record.usage
    if record.fall_back:
        run.model_index += 1
        run.failures = run.stale_failures = run.overflows = run.guessed_window = 0
        state.reported_tokens = state.estimated_then = 0
    elif record.window:
        run.overflows += 1
        _measured(state, max(counting.of_request(state), record.window))
        if record.fault.context_window:
            state.learned_windows[state.profile.model(run.model_index)] = record.window
        else:
            run.guessed_window = record.window
    elif record.fault.kind == "stale":
        run.stale_failures += 1
    else:
        run.failures += 1
