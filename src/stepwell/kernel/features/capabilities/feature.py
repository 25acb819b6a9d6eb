"""When each hook is due."""

from itertools import chain

from stepwell.kernel.core.feature import Feature, Moves
from stepwell.kernel.core.inputs import Reconciled
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Call, Run, State
from stepwell.kernel.core.transitions import assemble_context, route
from stepwell.kernel.features.capabilities import children, hooking, results
from stepwell.kernel.features.capabilities.actions import HookedCall
from stepwell.kernel.features.capabilities.records import (
    AnswerRewritten,
    CallRewritten,
    HookHalted,
    HooksForked,
    HooksRan,
    ResultScreened,
)
from stepwell.kernel.features.capabilities.results import Unscreened
from stepwell.kernel.features.capabilities.state import (
    CapabilityState,
    Hooked,
    Unseen,
    answer_rewritten,
    call_rewritten,
    has_hook,
    hook_halted,
    hooks_forked,
    hooks_ran,
    note_edit,
    note_handoff,
    note_interruption,
    note_reply,
    note_request,
    note_result,
    note_rewind,
    note_steering,
    note_wait,
    state_changed,
    take_up_input,
    unchecked_parts,
)
from stepwell.kernel.features.children.records import ChildEnded
from stepwell.kernel.features.rewinds.records import Rewound
from stepwell.kernel.features.spooling.feature import Spools
from stepwell.kernel.features.typed_input.feature import InputCheck
from stepwell.kernel.format.mail import Report, ToolReturned
from stepwell.kernel.format.messages import File, Text
from stepwell.kernel.format.pending import Pending
from stepwell.kernel.format.records import (
    CallEnded,
    HandedOver,
    InboxRead,
    ModelReplied,
    ModelRequested,
    Moved,
    Noted,
    PendingClosed,
    PendingOpened,
    RequestJoined,
    RunInterrupted,
    RunStarted,
    StateChanged,
)
from stepwell.kernel.format.run_result import Output
from stepwell.kernel.format.states import LoopState
from stepwell.kernel.format.trees import Lineage
from stepwell.kernel.format.values import Json, digest
from stepwell.kernel.loop import ending, turns


def _leave_waiting(run: Run) -> Moves:
    """A run that waits holds no process, and a hook needs one."""
    if states := route(run, LoopState.TOOL_PLANNING if run.calls else LoopState.CONTINUE):
        yield Moved(states=states)


def _catch_up(scope: Scope, run: Run) -> Moves | None:
    """Show the hooks what has happened since they were last asked, oldest first."""
    unseen = Unseen.of(scope.state)
    if unseen.reply is not None:
        return hooking.ask(scope, run, "after_model", reply=unseen.reply)
    return hooking.ask(scope, run, "after_tool", call=unseen.calls[0]) if unseen.calls else None


def _check_input(scope: Scope, run: Run) -> Moves:
    yield from assemble_context(run)
    if scope.state.inbox:
        yield InboxRead()
    scope.lookup = None  # Any check of an answer is stale, since there is a new message.
    parts, stored = unchecked_parts(scope.state).values(), hooking.long_inputs(scope.state)
    texts, files = (
        tuple(x.text for x in parts if isinstance(x, Text)),
        tuple(x for x in parts if isinstance(x, File)),
    )
    yield from hooking.ask(scope, run, "on_input", inputs=texts, files=files, stored=stored)


def _screen(scope: Scope, run: Run) -> Moves | None:
    held = Unscreened.peek(scope.state)
    if not (held and held.calls):
        return None
    call, sizes = held.calls[0], Spools.of(scope.state).sizes
    if call.id in held.questions:
        return hooking.ask_a_person(scope, run, "on_result", held.questions[call.id])
    stored = {call.id: sizes[call.id]} if call.id in sizes else {}
    return chain(_leave_waiting(run), hooking.ask(scope, run, "on_result", call=call, stored=stored))


def _is_at_work(run: Run) -> bool:
    return any(call.status in ("running", "reconciling", "delegated") for call in run.calls.values())


def _show_request(scope: Scope, run: Run) -> Moves:
    yield from assemble_context(run)
    if scope.state.inbox:
        yield InboxRead()
    yield from hooking.ask(scope, run, "before_model", request=turns.render(scope.state, run, scope.features))


def _check_answer(scope: Scope, run: Run) -> Moves:
    yield from _leave_waiting(run)
    yield from hooking.ask(scope, run, "on_answer", answer=run.output or Output(run.text))


def _run_started(state: State, record: RunStarted) -> None:
    take_up_input(state, record)
    children.begin(state, state.active_run)


def _hooks_ran(state: State, record: HooksRan) -> None:
    results.hooks_ran(state, record)
    hooks_ran(state, record)


def _call_ending(state: State, record: CallEnded) -> None:
    if state.profile.hooks:
        results.call_ending(state, record)
        note_result(state, record)


def _rewound(state: State, record: Rewound) -> None:
    results.note_rewind(state, record)
    note_rewind(state, record)


class Capabilities(Feature[Scope]):
    folds = {
        HooksRan: _hooks_ran,
        CallRewritten: call_rewritten,
        AnswerRewritten: answer_rewritten,
        ResultScreened: results.result_screened,
        Noted: results.noted,
        PendingOpened: note_wait,
        PendingClosed: note_edit,
        StateChanged: state_changed,
        ModelRequested: note_request,
        ModelReplied: note_reply,
        HandedOver: note_handoff,
        RunStarted: _run_started,
        ChildEnded: children.child_ended,
        HookHalted: hook_halted,
        HooksForked: hooks_forked,
        RunInterrupted: note_interruption,
        RequestJoined: note_steering,
        Rewound: _rewound,
    }
    early_folds = {CallEnded: _call_ending}
    early_rules = {ToolReturned: results.on_returned, Reconciled: results.on_returned}

    def is_used(self, state: State) -> bool:
        has_state = CapabilityState.peek(state) or Hooked.peek(state.run or state.last)
        return bool(state.profile.hooks or has_state or results.unscreened_ids(state))

    def shape_lineage(self, lineage: Lineage, state: State) -> Lineage:
        return children.with_state(lineage, state)

    def shape_report(self, report: Report, state: State, run: Run) -> Report:
        return children.complete_report(report, state, run)

    def prepare(self, scope: Scope, run: Run) -> Moves:
        if (halt := Hooked.of(run).halt) and not run.is_over:
            yield from ending.stop(scope, run, halt.reason, halt.error)
        is_a_graph = scope.config and scope.config.team.is_workflow and not run.request.tool_to_run
        is_due = is_a_graph and run.has_model and InputCheck.of(run).is_done and not run.is_over
        if (
            is_due
            and has_hook(scope.state, "on_input")
            and not (Hooked.of(run).is_input_passed or run.held_item)
        ):
            yield from _leave_waiting(run) if run.parked else ()
            yield from hooking.ask(scope, run, "on_input", inputs=(run.input,))

    def hold_step(self, scope: Scope, run: Run) -> Moves | None:
        """While some of a step's calls are open, this waits until another is about to start."""
        # Results wait for the end of the step, since only the model's next turn reads them.
        if not run.calls and (screening := _screen(scope, run)) is not None:
            return screening
        due = None if run.calls and run.screened else _catch_up(scope, run)
        return due and chain(_leave_waiting(run), due)

    def hold_turn(self, scope: Scope, run: Run) -> Moves | None:
        state = scope.state
        unread = [part for note in state.inbox for part in note.message.parts]
        said = [*unread, *unchecked_parts(state).values()] if has_hook(state, "on_input") else []
        is_due = any(isinstance(x, File) or (isinstance(x, Text) and not x.notice) for x in said)
        return _check_input(scope, run) if is_due else None

    def decide_item(self, scope: Scope, run: Run, item: Pending, refusal: str | None) -> Moves | None:
        return hooking.on_decision(scope, run, item.about, refusal) if item.about else None

    def hold_request(self, scope: Scope, run: Run) -> Moves | None:
        is_due = Hooked.of(run).asked_before_turn != scope.state.model_turns
        return _show_request(scope, run) if is_due and has_hook(scope.state, "before_model") else None

    def may_reject_answer(self, state: State, run: Run) -> bool:
        return has_hook(state, "on_answer")

    def check_answer(self, scope: Scope, run: Run) -> Moves | None:
        is_due = has_hook(scope.state, "on_answer") and not Hooked.of(run).is_answer_passed
        return _check_answer(scope, run) if is_due else None

    def is_withheld(self, state: State, turn: int) -> bool:
        return turn in CapabilityState.of(state).unpassed_turns

    def holds_calls(self, scope: Scope, run: Run) -> bool:
        return results.holds_exports(scope.state) and _is_at_work(run)

    def hold_call(self, scope: Scope, run: Run, call: Call, arguments: dict[str, Json]) -> Moves | None:
        if results.holds_exports(scope.state):  # This call, its rules or its hooks may read them.
            return () if _is_at_work(run) or run.held_item or scope.lookup else _screen(scope, run)
        # The agent that takes the thread has its own hooks, so this is the last chance for these.
        if scope.tools[call.tool].role == "handoff" and (screening := _screen(scope, run)) is not None:
            return screening
        if (due := _catch_up(scope, run)) is not None:
            return due
        cleared = Hooked.of(run).cleared.get(call.id)
        if has_hook(scope.state, "before_tool") and not (cleared and cleared.digest == digest(arguments)):
            return hooking.ask(scope, run, "before_tool", call=HookedCall(call.id, call.tool, arguments))
        return None
