"""What capabilities keep in the thread, and what their hooks have yet to be shown."""

from msgspec.structs import replace

from stepwell.kernel.core import counting, history
from stepwell.kernel.core.slices import Slice
from stepwell.kernel.core.state import Call, Run, State
from stepwell.kernel.features.capabilities.actions import HookedCall
from stepwell.kernel.features.capabilities.records import (
    AnswerRewritten,
    CallRewritten,
    HookHalted,
    HooksForked,
    HooksRan,
    Paused,
)
from stepwell.kernel.features.files.feature import ThreadFiles
from stepwell.kernel.features.rewinds.records import Rewound
from stepwell.kernel.features.spooling.feature import Spools
from stepwell.kernel.format.config import Hook
from stepwell.kernel.format.mail import Halt
from stepwell.kernel.format.messages import File, Image, Message, Text, ToolCall, ToolResult
from stepwell.kernel.format.model import total
from stepwell.kernel.format.records import (
    CallEnded,
    HandedOver,
    ModelReplied,
    ModelRequested,
    PendingClosed,
    PendingOpened,
    RequestJoined,
    RunInterrupted,
    RunStarted,
    StateChanged,
)
from stepwell.kernel.format.results import StateChange
from stepwell.kernel.format.run_result import FINAL_TOOL
from stepwell.kernel.format.values import Json, as_text


class CapabilityState(Slice):
    values: dict[str, dict[str, Json]] = {}
    """The state of each capability, by its name."""
    checked_until: tuple[int, int] = (0, 0)
    """The number of the last turn that `on_input` has seen, and how many parts that turn had."""
    checked_in_window: int = 0
    unpassed_turns: set[int] = set()
    """The numbers of the turns with an answer that the hooks did not pass."""


class Unseen(Slice):
    """This belongs to the thread, so a run that stops early leaves nothing for the model to read
    unchecked."""

    reply: Message | None = None
    """The latest reply, until `after_model` has seen it."""
    calls: list[HookedCall] = []
    """The calls that have ended, until `after_tool` has seen them."""


class Hooked(Slice):
    """What the hooks have passed in one run."""

    is_input_passed: bool = False
    """Only a run with no model uses this."""
    asked_before_turn: int = -1
    """The number of the model's turn that `before_model` last came before."""
    cleared: dict[str, Paused] = {}
    """For each open call that `before_tool` has seen: who saw it, and with which arguments."""
    is_answer_passed: bool = False
    paused: dict[str, Paused] = {}
    """By the id of the call, or else by the name of the hook."""
    objections: int = 0
    halt: Halt | None = None
    """Why the run must end, as one of its own hooks or a child has said."""


def has_hook(state: State, hook: Hook) -> bool:
    return hook in (state.profile.hooks or ())


def is_workflow(state: State) -> bool:
    return bool(state.profile.team and state.profile.team.is_workflow)


def checked_until(state: State) -> tuple[int, int]:
    kept = CapabilityState.of(state)
    is_current = kept.checked_in_window == state.window_changes  # A compaction may move parts.
    return max(kept.checked_until, state.read_until) if is_current else state.read_until


def unchecked_parts(state: State) -> dict[tuple[int, int], Text | Image | File]:
    """What users have said that neither `on_input` nor the model has seen, by turn and index."""
    since = checked_until(state)
    first = max(since[0], state.first_turn)
    return {
        (number, index): part
        for number, turn in enumerate(state.turns[first - state.first_turn :], first)
        for index, part in enumerate(turn.parts if turn.role == "user" else ())
        if (number, index) >= since
        and (isinstance(part, Image | File) or (isinstance(part, Text) and not part.notice))
    }


def state_changed(state: State, record: StateChanged) -> None:
    change_state(state, record.changes)


def change_state(state: State, changes: dict[str, StateChange]) -> None:
    """It makes new dicts, since a tool on another thread may be reading the old ones."""
    kept = CapabilityState.of(state)
    kept.values = kept.values | {name: x.applied_to(kept.values.get(name, {})) for name, x in changes.items()}


def hooks_ran(state: State, record: HooksRan) -> None:
    hooked = Hooked.of(run := state.active_run)
    run.crashes = 0
    run.usage += total(record.by_model)
    hooked.paused.pop(subject := record.call_id or record.hook, None)
    if record.paused:
        hooked.paused[subject] = record.paused
        if record.hook == "on_input":
            _replace_input(state, run, record)
        return
    match record.hook:
        case "on_input":
            _take_input(state, run, record)
        case "before_model":
            hooked.asked_before_turn = -1 if record.is_rejected else state.model_turns
        case "after_model":
            Unseen.of(state).reply = None
        case "before_tool":
            hooked.cleared[record.call_id] = Paused(record.passed, record.digest)
        case "after_tool":
            unseen = Unseen.of(state)
            unseen.calls = [call for call in unseen.calls if call.id != record.call_id]
        case "on_answer":
            hooked.is_answer_passed = not record.is_rejected
            hooked.objections += record.is_rejected
            if record.is_rejected:
                _forget_text(state)


def _take_input(state: State, run: Run, record: HooksRan) -> None:
    Hooked.of(run).is_input_passed = not record.is_rejected
    if not is_workflow(state):  # A workflow's hooks see only its input, and none of the thread's messages.
        kept = CapabilityState.of(state)
        kept.checked_until, kept.checked_in_window = history.end_of(state), state.window_changes
    _replace_input(state, run, record)


def _replace_input(state: State, run: Run, record: HooksRan) -> None:
    if record.input is not None:
        run.input = record.input
    for ref in record.replaced:
        Spools.of(state).sizes.pop(ref, None)
    turns = list(state.turns) if record.texts else state.turns  # Earlier requests share the old list.
    for number, index, text in record.texts:
        turn = turns[number - state.first_turn]
        old = turn.parts[index]
        if isinstance(old, File):
            ThreadFiles.of(state).dropped.add(old.ref)
        run.task = [text if part == old else part for part in run.task]
        turns[number - state.first_turn] = replace(
            turn, parts=(*turn.parts[:index], text, *turn.parts[index + 1 :])
        )
        state.turn_tokens += counting.of_part(text) - counting.of_part(old)
    state.turns = turns


def call_rewritten(state: State, record: CallRewritten) -> None:
    """No approval of the old arguments holds for these."""
    calls = state.active_run.calls
    old = calls[record.call_id]
    fresh = Call(old.id, old.tool, record.arguments, is_rewritten=True)
    calls[old.id] = replace(old, **{name: getattr(fresh, name) for name in _ABOUT_THE_ARGUMENTS})


_ABOUT_THE_ARGUMENTS = (
    *("written", "text", "arguments", "is_rewritten", "edit", "edited", "before_edits", "superseded"),
    *("gated", "granted", "approved", "approved_by", "approvers", "grant_id", "decided_by"),
)


def _last_turns(state: State, count: int) -> list[int]:
    """The places in the window of the model's latest turns, from the last."""
    return [n for n in reversed(range(len(state.turns))) if state.turns[n].role == "assistant"][:count]


def answer_rewritten(state: State, record: AnswerRewritten) -> None:
    """An answer that was cut off and continued is in several turns."""
    run, turns = state.active_run, list(state.turns)
    ours = _last_turns(state, len(run.text_seqs) or 1)
    for number in ours:
        old, text = turns[number], Text(record.text if number == ours[0] else "[…]")
        turns[number] = replace(
            old, parts=(*(x for x in old.parts if not isinstance(x, Text | ToolCall)), text, *old.calls)
        )
        state.turn_tokens += counting.of_message(turns[number]) - counting.of_message(old)
    state.turns, run.text, run.text_seqs, run.citations = turns, record.text, (state.seq,), ()


def note_wait(state: State, record: PendingOpened) -> None:
    """A capability that is deployed while a call waits must see it too. The others are not asked twice."""
    if (hooked := Hooked.peek(state.run)) and (cleared := hooked.cleared.pop(record.item.call_id, None)):
        hooked.paused[record.item.call_id] = cleared


def note_edit(state: State, record: PendingClosed) -> None:
    """The hooks have not passed arguments that a person has written since."""
    if (hooked := Hooked.peek(state.run)) and hooked.paused:
        for call in state.active_run.calls.values():
            if call.edit is not None and call.decided_by == record.item_id:
                hooked.paused.pop(call.id, None)


def _forget_text(state: State) -> None:
    """Words that no hook has passed must not be the run's last words, or be remembered in other threads."""
    run, kept = state.active_run, CapabilityState.of(state)
    turns = {*kept.unpassed_turns, *(state.first_turn + x for x in _last_turns(state, len(run.text_seqs)))}
    kept.unpassed_turns = {turn for turn in turns if turn >= state.first_turn}
    run.text, run.text_seqs, run.citations = "", (), ()


def hook_halted(state: State, record: HookHalted) -> None:
    Hooked.of(state.active_run).halt = record.halt
    state.active_run.usage += total(record.by_model)
    _forget_text(state)


def hooks_forked(state: State, record: HooksForked) -> None:
    state.read_until = min(record.checked_until, history.end_of(state))
    Unseen.of(state).calls = list(record.unseen_calls)


def note_interruption(state: State, record: RunInterrupted) -> None:
    if has_hook(state, "on_answer") and not Hooked.of(state.active_run).is_answer_passed:
        _forget_text(state)


def note_rewind(state: State, record: Rewound) -> None:
    if kept := CapabilityState.peek(state):
        kept.checked_until = min(kept.checked_until, history.end_of(state))
        kept.unpassed_turns = {turn for turn in kept.unpassed_turns if turn < record.cut.turns}


def note_steering(state: State, record: RequestJoined) -> None:
    if hooked := Hooked.peek(state.run):
        hooked.asked_before_turn = -1


def note_request(state: State, record: ModelRequested) -> None:
    if hooked := Hooked.peek(state.run):
        hooked.is_answer_passed = False
        hooked.paused.pop("on_answer", None)


def note_reply(state: State, record: ModelReplied) -> None:
    if state.profile.hooks and has_hook(state, "after_model"):
        Unseen.of(state).reply = record.message


def note_result(state: State, record: CallEnded) -> None:
    hooked, call = Hooked.of(state.active_run), state.active_run.calls[record.call_id]
    hooked.cleared.pop(call.id, None)
    hooked.paused.pop(call.id, None)
    if has_hook(state, "after_tool") and call.tool != FINAL_TOOL:
        Unseen.of(state).calls.append(as_hooked(state.active_run, record))


def as_hooked(run: Run, record: CallEnded) -> HookedCall:
    """A tool run's result is its output, which no model reads as text."""
    call = run.calls[record.call_id]
    text = as_text(run.output.value) if run.request.tool_to_run and run.output else record.text
    result = ToolResult(call.id, text, record.images, record.status != "done")
    return HookedCall(call.id, call.tool, call.arguments or call.written or {}, result)


def note_handoff(state: State, record: HandedOver) -> None:
    """The new agent has capabilities of its own, and none of them made this call."""
    if unseen := Unseen.peek(state):
        unseen.calls = []


def take_up_input(state: State, record: RunStarted) -> None:
    if state.active_run.continues_last and (before := Hooked.peek(state.last)):
        Hooked.of(state.active_run).is_input_passed = before.is_input_passed
