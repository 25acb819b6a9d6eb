"""Cutting the conversation, and making sure that no effect of the dropped part is repeated unasked."""

from msgspec.structs import replace

from stepwell.kernel.core import history
from stepwell.kernel.core.feature import Feature, Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.slices import Slice
from stepwell.kernel.core.state import Run, State
from stepwell.kernel.errors import IllegalInput
from stepwell.kernel.features.compaction.state import Compaction, show
from stepwell.kernel.features.files.feature import ThreadFiles
from stepwell.kernel.features.rewinds.records import Rewound
from stepwell.kernel.format.mail import Cut, Rewind
from stepwell.kernel.format.records import Noted, RequestAccepted, RunEnded
from stepwell.kernel.format.run_result import Reason


class DroppedEffects(Slice):
    tools: list[str] = []
    """What acted in a part that was dropped. It is forgotten once a later run has given an answer."""
    last_run_id: str = ""
    """The thread's latest run, for as long as that is one that was dropped."""


def is_busy(state: State) -> bool:
    """A follow-up may be a year away, so it does not count. Like any other effect, it is not undone."""
    return bool(state.run) or any(not accepted.request._is_follow_up for accepted in state.queue)


def on_rewind(scope: Scope, event: Rewind) -> Moves:
    state = scope.state
    is_as_it_was = state.last and state.last.id == event.last_run_id and history.end_of(state) == event.end
    if is_busy(state) or not is_as_it_was:
        raise IllegalInput("the thread has gone on since the rewind was prepared")
    yield Rewound(event.cut)
    yield from tell_of_effects(state)


def tell_of_effects(state: State) -> Moves:
    if (dropped := DroppedEffects.peek(state)) and (acted := dropped.tools):
        text = (
            "[Notice] The user took back a part of this conversation. What was done in it was not undone: "
            f"calls of {', '.join(acted)} may have taken effect."
        )
        yield Noted(text, "rewind")


def rewound(state: State, record: Rewound) -> None:
    cut, dropped = record.cut, DroppedEffects.of(state)
    dropped.tools = sorted({*dropped.tools, *cut.acted})
    state.message_ids.difference_update(cut.message_ids)
    state.inbox.clear()
    state.agent = state.agent if cut.agent is None else cut.agent
    if cut.files:
        ThreadFiles.of(state).dropped.update(cut.files)
    dropped.last_run_id = state.last.id if state.last else ""
    _cut(state, cut)


def _cut(state: State, cut: Cut) -> None:
    done = Compaction.of(state)
    if window := cut.window:
        turns, state.first_turn = list(window.turns), window.first_turn
        done.summary, done.head_parts = window.summary, window.head_parts
        done.head_task_of = "" if window.head_parts > 1 else None
    else:
        turns = state.turns[: cut.turns - state.first_turn]
        if turns and cut.parts is not None:
            turns[-1] = replace(turns[-1], parts=turns[-1].parts[: cut.parts])
    end = (cut.turns, 0) if cut.parts is None else (cut.turns - 1, cut.parts)
    done.trimmed = {key for key in done.trimmed if tuple(map(int, key.split("."))) < end}
    show(state, turns)
    if window:  # What the provider last counted was other text.
        state.reported_tokens = state.estimated_then = 0
    state.counted_until = min(state.counted_until, cut.turns)
    state.read_until = min(state.read_until, history.end_of(state))


def run_ended(state: State, record: RunEnded) -> None:
    if dropped := DroppedEffects.peek(state):
        dropped.tools = [] if record.reason is Reason.ANSWER else dropped.tools
        dropped.last_run_id = "" if state.last and state.last.id == record.run_id else dropped.last_run_id


class Rewinds(Feature[Scope]):
    folds = {Rewound: rewound, RunEnded: run_ended}
    rules = {Rewind: on_rewind}

    def is_used(self, state: State) -> bool:
        return bool((dropped := DroppedEffects.peek(state)) and (dropped.tools or dropped.last_run_id))

    def refuse_request(self, state: State, accepted: RequestAccepted) -> str | None:
        if (run_id := accepted.request.continue_run_id) != DroppedEffects.of(state).last_run_id:
            return None
        return f"Run {run_id} was taken back, so it cannot be continued. Send a new message."

    def caution(self, state: State, run: Run) -> str | None:
        acted = ", ".join(DroppedEffects.of(state).tools)
        return f"An earlier answer, which the user took back, had already called {acted}." if acted else None
