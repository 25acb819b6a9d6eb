"""What the records of a tree do to the state."""

from msgspec.structs import replace

from stepwell.kernel.core.feature import Fold
from stepwell.kernel.core.history import forget_unknown, keep_unknown
from stepwell.kernel.core.state import Note, Run, State
from stepwell.kernel.features.children.records import (
    BudgetAsked,
    BudgetGranted,
    BudgetReceived,
    ChildAsked,
    ChildEnded,
    ChildrenSpawned,
    UnknownOutcomesHeard,
    UnknownOutcomesTold,
    are_agents,
)
from stepwell.kernel.features.children.state import (
    ChangedArguments,
    ChildExports,
    ChildState,
    Expected,
    Export,
    Family,
    spent,
)
from stepwell.kernel.features.children.unknown_outcomes import MAX_PASSED_DOWN
from stepwell.kernel.format import notices
from stepwell.kernel.format.graph import GATE_SUFFIX
from stepwell.kernel.format.records import (
    CallEnded,
    LateResult,
    RequestAccepted,
    RequestJoined,
    RunEnded,
    RunStarted,
)
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.states import LoopState
from stepwell.kernel.format.trees import Budget
from stepwell.kernel.format.values import Json


def request_accepted(state: State, record: RequestAccepted) -> None:
    if record.request.parent_thread_id:
        Expected.of(state).requests[record.run_id] = replace(record, request=RunRequest())


def request_left_queue(state: State, record: RequestJoined | RunEnded) -> None:
    if expected := Expected.peek(state):
        expected.requests.pop(record.run_id, None)


def run_started(state: State, record: RunStarted) -> None:
    run, expected, before = state.active_run, Expected.peek(state), Family.peek(state.last)
    if accepted := expected and expected.requests.pop(run.id, None):
        family = Family.of(run)
        family.granted, family.parent_nonce = accepted.budget, accepted.parent_nonce
        family.inherited_unknown = {unknown.call_id for unknown in accepted.doubts}
        if before and len(accepted.doubts) < MAX_PASSED_DOWN:
            _forget_settled_meanwhile(state, before.inherited_unknown - family.inherited_unknown)
        keep_unknown(state, accepted.doubts)
    if lineage := run.request.lineage:
        family = Family.of(run)
        family.slots, family.allowance = lineage.slots, lineage.allowance
        family.shared_unknown = set(state.unknown_by_call)
        # A run that is continued will report what it has exported, so its parent's values replace none.
        inherited = {key: x for key, x in lineage.working_set.items() if key not in run.exported}
        note_exports(state, inherited)
        state.working_set.update(inherited)
        if before and state.last and state.last.state is not LoopState.COMPLETED:
            _follow_attempt(run, state.last)
    if run.continues_last and before:
        family = Family.of(run)
        family.unknown_parts = set(before.unknown_parts)
        if not lineage:
            family.parent_nonce = before.parent_nonce
        elif before.own_call and before.own_call.status == "unreadable":  # It ran to its end.
            family.own_call = before.own_call


def _forget_settled_meanwhile(state: State, call_ids: set[str]) -> None:
    """The parent no longer knows these, so the thread would only report them back to it as new."""
    for unknown in state.unknown_by_call.values():
        if unknown.call_id in call_ids and unknown.thread != state.thread:
            forget_unknown(state, unknown.call_id)


def _follow_attempt(run: Run, last: Run) -> None:
    family, before = Family.of(run), Family.of(last)
    run.depends_on_unknown = set(last.depends_on_unknown)
    family.has_acted_before = before.has_acted_before or bool(
        before.acted or before.unknown_parts or last.depends_on_unknown
    )
    # A model reads what it did before. A graph that is laid out again knows nothing of that.
    starts_over = not (run.continues_last or last.has_model)
    family.may_repeat = before.may_repeat or (starts_over and family.has_acted_before)


def call_ending(state: State, record: CallEnded) -> None:
    run = state.active_run
    if record.exports and not run.calls[record.call_id].holds_exports:
        note_exports(state, record.exports)
    if run.request.lineage:
        family, call = Family.of(run), run.calls[record.call_id]
        if call.effect != "read" and record.status in ("done", "unreadable"):
            family.acted[call.tool] = family.acted.get(call.tool, 0) + 1
        if run.request.tool_to_run:
            # A repeat that is refused leaves it true that the earlier call ran to its end.
            has_run = family.own_call and family.own_call.status == "unreadable"
            if not has_run or call.attempt or record.status == "done":
                family.own_call = record
            if call.attempt:
                ChangedArguments.of(state).latest = (
                    call.arguments if call.edited or call.is_rewritten else None
                )


def late_result(state: State, record: LateResult) -> None:
    note_exports(state, record.exports)


def note_exports(state: State, exports: dict[str, Json], by: str = "") -> None:
    """`by` is the agent below that made them. Another's values that it replaces are kept for rules."""
    noted = ChildExports.of(state) if by else ChildExports.peek(state)
    if noted is None:
        return
    for key in exports:
        before = noted.exporters.pop(key, "")
        if not by or (key in noted.shadowed and noted.shadowed[key].by == by):
            noted.shadowed.pop(key, None)
        elif key in state.working_set and before != by:
            noted.shadowed.setdefault(key, Export(before, state.working_set[key]))
        if by:
            noted.exporters[key] = by


def children_spawned(state: State, record: ChildrenSpawned) -> None:
    run = state.active_run
    family = Family.of(run)
    if not family.children and not run.request.lineage:  # Nobody else need hear of what these inherit.
        family.shared_unknown = set(state.unknown_by_call)
    for child in record.children:
        family.children[child.thread] = ChildState(child, record.budget, child.slots, are_agents(record))
        family.lent += record.budget
        family.slots_lent += child.slots
    run.below += Budget(nodes=sum(not child.thread.endswith(GATE_SUFFIX) for child in record.children))


def child_ended(state: State, record: ChildEnded) -> None:
    run, report = state.active_run, record.report
    family = Family.of(run)
    held = family.children.pop(report.thread)
    family.lent -= held.budget
    family.slots_lent -= held.slots
    family.requests.pop(report.thread, None)
    run.below += replace(report.spent, tokens=0, microdollars=0)
    run.usage += report.usage
    run.crashes = 0
    for tool, count in report.acted.items():
        family.acted[tool] = family.acted.get(tool, 0) + count
    for call_id in report.settled:
        if all(note.settles != call_id for note in state.inbox):
            forget_unknown(state, call_id)
    keep_unknown(state, report.doubts)
    run.depends_on_unknown.update(unknown.call_id for unknown in report.doubts)


def child_asked(state: State, record: ChildAsked) -> None:
    family, request = Family.of(state.active_run), record.plea
    held = family.children[record.thread]
    held.budget -= request.returned
    family.lent -= request.returned
    if not request.wants:
        family.slots_lent, held.slots = family.slots_lent - held.slots, 0
    elif request.grants_seen == held.grants:
        family.requests[record.thread] = request


def budget_granted(state: State, record: BudgetGranted) -> None:
    family = Family.of(state.active_run)
    held = family.children[record.thread]
    held.budget += record.budget
    family.lent += record.budget
    held.slots, family.slots_lent = held.slots + record.slots, family.slots_lent + record.slots
    held.grants += 1
    del family.requests[record.thread]


def budget_asked(state: State, record: BudgetAsked) -> None:
    family, request = Family.of(state.active_run), record.plea
    if family.granted is not None:
        family.granted -= request.returned
        family.overdrawn = (family.overdrawn + request.returned).combined(min, Budget())
    if request.wants:
        family.asked = request
    else:
        family.slots = 0


def budget_received(state: State, record: BudgetReceived) -> None:
    run = state.active_run
    family = Family.of(run)
    if family.granted is not None:
        family.granted, family.overdrawn = family.granted + record.budget, Budget()
    family.asked, family.grants, family.slots = None, family.grants + 1, record.slots or family.slots
    if record.allowance:
        used = spent(run).milliseconds / 1000
        family.allowance = replace(record.allowance, seconds=used + record.allowance.seconds)


def unknown_outcomes_told(state: State, record: UnknownOutcomesTold) -> None:
    family = Family.of(state.active_run)
    family.shared_unknown = family.shared_unknown.union(record.added).difference(record.settled)


def unknown_outcomes_heard(state: State, record: UnknownOutcomesHeard) -> None:
    if accepted := Expected.of(state).requests.get(record.run_id):
        kept = [unknown for unknown in accepted.doubts if unknown.call_id not in record.settled]
        Expected.of(state).requests[record.run_id] = replace(accepted, doubts=(*kept, *record.doubts))
        return
    run, added = state.active_run, [unknown.call_id for unknown in record.doubts]
    family = Family.of(run)
    keep_unknown(state, record.doubts)
    family.shared_unknown.update(added)
    for call_id in record.settled:
        unknown = state.unknown_outcomes.get(call_id)
        if unknown is None or unknown.thread != state.thread or run.request.tool_to_run:
            forget_unknown(state, call_id)
            family.shared_unknown.discard(call_id)
        elif all(note.settles != call_id for note in state.inbox):
            # Until its model has read this, it may still repeat the call.
            text = f"[Notice] The call of {unknown.tool} whose outcome was unknown has now taken effect."
            state.inbox.append(Note(notices.message(text), settles=call_id))
    if record.source == run.request.parent_thread_id:
        family.inherited_unknown.update(added)


CHILDREN_FOLDS: dict[type, Fold] = {
    RequestJoined: request_left_queue,
    RunEnded: request_left_queue,
    RequestAccepted: request_accepted,
    RunStarted: run_started,
    LateResult: late_result,
    ChildrenSpawned: children_spawned,
    ChildEnded: child_ended,
    ChildAsked: child_asked,
    BudgetGranted: budget_granted,
    BudgetAsked: budget_asked,
    BudgetReceived: budget_received,
    UnknownOutcomesTold: unknown_outcomes_told,
    UnknownOutcomesHeard: unknown_outcomes_heard,
}
