"""Stopping, retrying, pausing and reporting."""

from stepwell.kernel.calls import approvals
from stepwell.kernel.core.actions import StopWork
from stepwell.kernel.core.feature import Feature, Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Run, State
from stepwell.kernel.core.transitions import enter, move
from stepwell.kernel.features.stream_rules.actions import StreamMatched
from stepwell.kernel.features.stream_rules.records import ReplyDiscarded, ReplyHeld, StreamRuleFired
from stepwell.kernel.features.stream_rules.state import (
    Matches,
    begin_attempt,
    keep_reply,
    reply_discarded,
    reply_held,
    stream_rule_fired,
)
from stepwell.kernel.format.model import ModelReply, Usage
from stepwell.kernel.format.pending import Pending
from stepwell.kernel.format.records import ModelReplied, ModelRequested, Noted
from stepwell.kernel.format.run_result import Reason
from stepwell.kernel.format.states import LoopState
from stepwell.kernel.loop import ending, replies

MAX_DISCARDED_REPLIES = 3
"""This many replies in a row may be discarded. One more fails the run."""
MAX_REPORTS_PER_REPLY = 100


def on_matched(scope: Scope, event: StreamMatched) -> Moves:
    run, match, attempt = scope.state.run, event.match, scope.state.model_attempts
    if run is None or run.model_call_id != event.action_id:
        return
    if match.action == "stop" or match.action == "retry":
        yield StreamRuleFired(attempt, match, event.usage, states=(LoopState.STREAM_INTERVENTION,))
        yield StopWork((event.action_id,))
        if match.action == "stop":
            yield from ending.end(
                scope, run, Reason.STREAM_RULE, f"The stream rule {match.rule!r} stopped it."
            )
        else:
            yield from _discard(scope, run, match.rule, match.guidance)
    elif Matches.of(run).fired < MAX_REPORTS_PER_REPLY or (
        match.action == "pause" and Matches.of(run).paused_by is None
    ):
        yield StreamRuleFired(
            attempt, match, states=(LoopState.STREAM_INTERVENTION, LoopState.MODEL_STREAMING)
        )


def release(scope: Scope, run: Run, held: ReplyHeld) -> Moves:
    """A person approved the reply. Its usage was counted when it was held."""
    yield from replies.take(scope, run, held.message, held.finish, Usage())


def withhold(scope: Scope, run: Run, why: str) -> Moves:
    rule = Matches.of(run).paused_by or ""
    yield ReplyDiscarded(states=enter(run, LoopState.STREAM_INTERVENTION))
    yield from _discard(scope, run, rule, why)


def _discard(scope: Scope, run: Run, rule: str, guidance: str) -> Moves:
    if Matches.of(run).discarded > MAX_DISCARDED_REPLIES:
        count = Matches.of(run).discarded
        error = f"{count} replies in a row were discarded, the last by the stream rule {rule!r}."
        yield from ending.end(scope, run, Reason.STREAM_RULE, error)
    else:
        text = f"[Notice] Your last reply was discarded, and nothing in it was done. {guidance}"
        yield Noted(text.strip(), "stream rule", states=(LoopState.CONTINUE,))


def hold(scope: Scope, run: Run, whole: ModelReply, usage: Usage) -> Moves:
    reply = whole.message
    yield ReplyHeld(reply, usage, whole.finish, states=(LoopState.STREAM_INTERVENTION,))
    calls = [{"tool": call.name, "arguments": call.arguments} for call in reply.calls]
    reason = f"The stream rule {Matches.of(run).paused_by!r} paused this reply."
    yield from approvals.open_item(scope, run, None, "approval", reason, {"text": reply.text, "calls": calls})
    yield from move(run, LoopState.APPROVAL)


class StreamRules(Feature[Scope]):
    folds = {
        StreamRuleFired: stream_rule_fired,
        ReplyHeld: reply_held,
        ReplyDiscarded: reply_discarded,
        ModelRequested: begin_attempt,
        ModelReplied: keep_reply,
    }
    rules = {StreamMatched: on_matched}

    def is_used(self, state: State) -> bool:
        return Matches.peek(state.run) is not None

    def hold_reply(self, scope: Scope, run: Run, reply: ModelReply, usage: Usage) -> Moves | None:
        return None if Matches.of(run).paused_by is None else hold(scope, run, reply, usage)

    def decide_item(self, scope: Scope, run: Run, item: Pending, refusal: str | None) -> Moves | None:
        if (held := Matches.of(run).held) is None:
            return None
        return (
            release(scope, run, held)
            if refusal is None
            else withhold(scope, run, f"It was not approved.{refusal}")
        )
