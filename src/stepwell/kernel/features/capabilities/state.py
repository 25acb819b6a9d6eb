"""What capabilities keep in the thread, and what their hooks have yet to be shown."""

from msgspec.structs import replace

from stepwell.kernel.core import counting
from stepwell.kernel.core.slices import Slice
from stepwell.kernel.core.state import Run, State
from stepwell.kernel.features.capabilities.actions import HookedCall
from stepwell.kernel.features.capabilities.records import HooksRan
from stepwell.kernel.format.config import Hook
from stepwell.kernel.format.messages import Image, Message, Text, ToolResult
from stepwell.kernel.format.records import (
    CallEnded,
    HandedOver,
    ModelReplied,
    ModelRequested,
    RunStarted,
    StateChanged,
)
from stepwell.kernel.format.results import StateChange
from stepwell.kernel.format.run_result import FINAL_TOOL
from stepwell.kernel.format.values import Json


class CapabilityState(Slice):
    values: dict[str, dict[str, Json]] = {}
    """The state of each capability, by its name."""
    checked_turn: int = -1
    checked_parts: int = 0
    """`on_input` has seen this many parts of that turn."""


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
    cleared: dict[str, str] = {}
    """For each open call that `before_tool` has seen, the digest of its arguments then."""
    is_answer_passed: bool = False
    objections: int = 0


def has_hook(state: State, hook: Hook) -> bool:
    return hook in (state.profile.hooks or ())


def unchecked_parts(state: State) -> dict[int, Text | Image]:
    """What users have said that neither `on_input` nor the model has seen, by index in the latest turn."""
    kept, latest = CapabilityState.of(state), state.turns[-1]
    start = kept.checked_parts if kept.checked_turn == state.first_turn + len(state.turns) else 0
    parts = enumerate(latest.parts[start:] if latest.role == "user" else (), start)
    return {n: x for n, x in parts if isinstance(x, Image) or (isinstance(x, Text) and not x.notice)}


def state_changed(state: State, record: StateChanged) -> None:
    change_state(state, record.changes)


def change_state(state: State, changes: dict[str, StateChange]) -> None:
    """It makes new dicts, since a tool on another thread may be reading the old ones."""
    kept = CapabilityState.of(state)
    kept.values = kept.values | {name: x.applied_to(kept.values.get(name, {})) for name, x in changes.items()}


def hooks_ran(state: State, record: HooksRan) -> None:
    hooked = Hooked.of(run := state.active_run)
    run.crashes = 0
    match record.hook:
        case "on_input":
            _take_input(state, run, record)
        case "before_model":
            hooked.asked_before_turn = state.model_turns
        case "after_model":
            Unseen.of(state).reply = None
        case "before_tool":
            hooked.cleared[record.call_id] = record.digest
        case "after_tool":
            unseen = Unseen.of(state)
            unseen.calls = [call for call in unseen.calls if call.id != record.call_id]
        case "on_answer":
            hooked.is_answer_passed = not record.is_rejected
            hooked.objections += record.is_rejected


def _take_input(state: State, run: Run, record: HooksRan) -> None:
    Hooked.of(run).is_input_passed = not record.is_rejected
    if record.input is not None:
        run.input = record.input
    if not state.turns:
        return
    latest, kept = state.turns[-1], CapabilityState.of(state)
    kept.checked_turn, kept.checked_parts = state.first_turn + len(state.turns), len(latest.parts)
    if record.texts:
        swaps = [(latest.parts[index], text) for index, text in record.texts.items()]
        run.task = [next((new for old, new in swaps if old == part), part) for part in run.task]
        parts = tuple(record.texts.get(index, part) for index, part in enumerate(latest.parts))
        state.turns[-1] = replace(latest, parts=parts)
        state.turn_tokens += counting.of_message(state.turns[-1]) - counting.of_message(latest)


def note_request(state: State, record: ModelRequested) -> None:
    if hooked := Hooked.peek(state.run):
        hooked.is_answer_passed = False


def note_reply(state: State, record: ModelReplied) -> None:
    if state.profile.hooks and has_hook(state, "after_model"):
        Unseen.of(state).reply = record.message


def note_result(state: State, record: CallEnded) -> None:
    if not state.profile.hooks:
        return
    hooked, call = Hooked.of(state.active_run), state.active_run.calls[record.call_id]
    hooked.cleared.pop(call.id, None)
    if has_hook(state, "after_tool") and call.tool != FINAL_TOOL:
        result = ToolResult(call.id, record.text, record.images, record.status != "done")
        Unseen.of(state).calls.append(
            HookedCall(call.id, call.tool, call.arguments or call.written or {}, result)
        )


def note_handoff(state: State, record: HandedOver) -> None:
    """The new agent has capabilities of its own, and none of them made this call."""
    if unseen := Unseen.peek(state):
        unseen.calls = []


def take_up_input(state: State, record: RunStarted) -> None:
    if state.active_run.continues_last and (before := Hooked.peek(state.last)):
        Hooked.of(state.active_run).is_input_passed = before.is_input_passed
