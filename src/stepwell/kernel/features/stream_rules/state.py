"""What the rules have matched in a run's latest replies."""

from stepwell.kernel.core.slices import Slice
from stepwell.kernel.core.state import State
from stepwell.kernel.features.stream_rules.records import ReplyDiscarded, ReplyHeld, StreamRuleFired
from stepwell.kernel.format.records import ModelReplied, ModelRequested
from stepwell.kernel.loop.folds import count_turn


class Matches(Slice):
    fired: int = 0
    """How many stream rules the latest attempt has set off."""
    paused_by: str | None = None
    held: ReplyHeld | None = None
    discarded: int = 0
    """How many replies in a row were discarded."""


def stream_rule_fired(state: State, record: StreamRuleFired) -> None:
    matches = Matches.of(run := state.active_run)
    matches.fired += 1
    if record.match.action == "pause":
        matches.paused_by = matches.paused_by or record.match.rule
    elif record.match.action in ("stop", "retry"):
        count_turn(state, run, record.usage)
        matches.discarded += 1


def reply_held(state: State, record: ReplyHeld) -> None:
    count_turn(state, run := state.active_run, record.usage)
    Matches.of(run).held, run.is_reply_counted = record, True


def reply_discarded(state: State, record: ReplyDiscarded) -> None:
    matches = Matches.of(run := state.active_run)
    matches.held, run.is_reply_counted = None, False
    matches.discarded += 1


def begin_attempt(state: State, record: ModelRequested) -> None:
    if matches := Matches.peek(state.run):
        matches.fired, matches.paused_by = 0, None


def keep_reply(state: State, record: ModelReplied) -> None:
    if matches := Matches.peek(state.run):
        matches.held, matches.discarded = None, 0
