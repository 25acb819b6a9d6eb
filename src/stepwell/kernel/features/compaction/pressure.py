"""Keeping the context inside the window.

Any change costs the provider's cache, so nothing is done until the window is full, and then much is
freed: by the cheapest stage that is enough.
"""

from msgspec.structs import replace

from stepwell.kernel.core import counting, window
from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Run, State
from stepwell.kernel.core.transitions import assemble_context, move
from stepwell.kernel.core.window import SHORTEST_PART_TOKENS
from stepwell.kernel.features.compaction import archive, summaries
from stepwell.kernel.features.compaction.records import Edit, Trimmed
from stepwell.kernel.features.compaction.state import Compaction, Place, places
from stepwell.kernel.format import notices
from stepwell.kernel.format.memory import SEARCH_TOOL, Stage
from stepwell.kernel.format.messages import File, Image, Part, ProviderBlock, Text, ToolCall, ToolResult
from stepwell.kernel.format.records import InboxRead, Noted
from stepwell.kernel.format.run_result import Reason
from stepwell.kernel.format.states import LoopState
from stepwell.kernel.format.values import as_text
from stepwell.kernel.loop import ending

TARGET_SHARE = 0.4
"""The share of the room for turns that may still be in use after room has been made."""
LATEST_SHARE = 0.2
"""The share of that room in which the latest turns are left untouched."""
_LONG_SHARE = 0.05
_FEWEST_TOKENS = 50


def is_full(state: State, run: Run) -> bool:
    unread = sum([counting.of_message(note.message) for note in state.inbox]) if state.inbox else 0
    return counting.of_request(state, unread) > window.room(state, run)


def relieve(scope: Scope, run: Run) -> Moves:
    """Frees something, asks for a summary, or ends the run."""
    state = scope.state
    if run.state is not LoopState.COMPACTION:
        yield from assemble_context(run)
        yield from move(run, LoopState.COMPACTION)
    if state.inbox:
        yield InboxRead()
    room = window.room_for_turns(state, run)
    if room < 2 * _FEWEST_TOKENS:
        error = (
            f"The instructions, tools and pinned memories take about {state.prefix_tokens:,} tokens, which "
            f"leaves no room in a window of {window.size(state, run):,}. Shorten them, or use a model with "
            "a larger `context_window`."
        )
        yield from ending.end(scope, run, Reason.CONTEXT_LIMIT, error)
        return
    cut = _first_of_the_latest(state, room)
    old = [p for p in places(state) if p.turn < state.first_turn + cut and p.part not in run.task]
    long = max(int(room * _LONG_SHARE), 2 * SHORTEST_PART_TOKENS)
    trims = {
        place.key: (place, _trimmed(place, SHORTEST_PART_TOKENS)) for place in old if _is_over(place, long)
    }
    references = {place.key: (place, new) for place in old if (new := _reference(place))}
    stages: list[tuple[Stage, dict[str, tuple[Place, Part]]]] = [
        ("trim", trims),
        ("reference", trims | references),
    ]
    for stage, edits in stages:
        if edits and state.turn_tokens - _saved(list(edits.values())) <= room * TARGET_SHARE:
            yield from _trim(scope, list(edits.values()), stage)
            return
    if cut >= 3:
        yield from summaries.ask(scope, run, cut)
    else:
        yield from _squeeze(scope, run, room)


def _first_of_the_latest(state: State, room: int) -> int:
    """Where the untouched turns begin.

    It is always a model's turn, so that no call is parted from its result.
    """
    cut = len(state.turns) - 1 - len(state.turns) % 2
    kept = sum(map(counting.of_message, state.turns[max(cut, 0) :]))
    while cut >= 3:
        kept += sum(map(counting.of_message, state.turns[cut - 2 : cut]))
        if kept > room * LATEST_SHARE:
            break
        cut -= 2
    return max(cut, 0)


def _squeeze(scope: Scope, run: Run, room: int) -> Moves:
    """Only the latest turns are left, and they are too long. Cut their longest parts, the task last."""
    state = scope.state
    every = list(places(state))
    for candidates in ([place for place in every if place.part not in run.task], every):
        if candidates is every and Compaction.of(state).head_task_of not in (None, run.id):
            break  # An earlier run's task goes before this one's is cut.
        most = room // 2
        while True:
            edits = [(place, _trimmed(place, most)) for place in candidates if _is_over(place, most)]
            left = state.turn_tokens - _saved(edits)
            if edits and left < min(state.turn_tokens, room * (0.95 if most == _FEWEST_TOKENS else 0.7)):
                yield from _trim(scope, edits, "trim")
                return
            if most <= _FEWEST_TOKENS:
                break
            most = max(most * 2 // 3, _FEWEST_TOKENS)
    # Too many parts, too much reasoning, or that earlier task: it all goes.
    if Compaction.of(state).head_task_of not in (None, run.id) or any(
        place.part not in run.task for place in every
    ):
        if state.turns[-1].role == "assistant":
            yield Noted(notices.GO_ON, "continuation")
            yield InboxRead()
        yield from summaries.ask(scope, run, len(state.turns))
        return
    error = (
        f"The latest turn does not fit a window of {window.size(state, run):,} tokens, even when cut short. "
        "Use a larger `context_window`, or fork the thread from before it."
    )
    yield from ending.end(scope, run, Reason.CONTEXT_LIMIT, error)


def _is_over(place: Place, tokens: int) -> bool:
    return counting.of_part(place.part) > tokens + _FEWEST_TOKENS // 2


def _saved(edits: list[tuple[Place, Part]]) -> int:
    return sum(counting.of_part(place.part) - counting.of_part(new) for place, new in edits)


def _where(place: Place) -> str:
    return f"[Left out here. Read it with {SEARCH_TOOL}, turn {place.turn}.]"


def _trimmed(place: Place, tokens: int) -> Part:
    part, gap = place.part, f"\n{_where(place)}\n"
    if isinstance(part, ToolCall):
        return replace(part, arguments=as_text({"omitted": _where(place)}))
    if isinstance(part, ToolResult):
        return replace(
            part, text="\n".join([counting.fit(part.text, tokens, gap), *archive.files_of(part)]), images=()
        )
    if isinstance(part, Image):
        return Text("[An image was here.]")
    if isinstance(part, File):
        return Text(archive.text_of(part), notice=True)
    if isinstance(part, ProviderBlock):
        return ProviderBlock(part.tool, counting.fit(part.text, tokens, gap))
    return Text(counting.fit(part.text, tokens, gap), notice=isinstance(part, Text) and part.notice)


def _reference(place: Place) -> Part | None:
    if not isinstance(place.part, ToolResult):
        return None
    new = replace(place.part, text="\n".join([_where(place), *archive.files_of(place.part)]), images=())
    return new if counting.of_part(new) < counting.of_part(place.part) else None


def _trim(scope: Scope, edits: list[tuple[Place, Part]], stage: Stage) -> Moves:
    yield from archive.page_out(scope, [place for place, _ in edits], stage)
    yield Trimmed(stage, tuple(Edit(place.turn, place.index, new) for place, new in edits))
