"""Children, and the budget that passes between them and their parent."""

from msgspec.structs import replace

from stepwell.kernel import notices
from stepwell.kernel import records as r
from stepwell.kernel.apply import nodes, threads
from stepwell.kernel.budget import Budget
from stepwell.kernel.graph import GATE_SUFFIX
from stepwell.kernel.state import ChildState, Note, State


def children_spawned(state: State, record: r.ChildrenSpawned) -> None:
    run = state.active_run
    if not run.children and not run.terms.lineage:  # Nobody else need hear of what these inherit.
        run.shared_doubts = set(state.doubts_by_call)
    for child in record.children:
        at = run.nodes[child.node]
        nodes.reserve(at, child.index)
        at.running, at.has_spawned = at.running + 1, True
        run.children[child.thread] = ChildState(child, record.budget, child.slots)
        run.lent += record.budget
        run.slots_lent += child.slots
    run.below += Budget(nodes=sum(not child.thread.endswith(GATE_SUFFIX) for child in record.children))


def child_ended(state: State, record: r.ChildEnded) -> None:
    run, report = state.active_run, record.report
    held = run.children.pop(report.thread)
    at = run.nodes[held.child.node]
    at.running -= 1
    at.has_acted |= bool(report.acted or report.doubts)
    at.items[held.child.index] = (
        replace(report.outcome, exports={}) if at.node.kind == "map" else report.outcome
    )
    run.lent -= held.budget
    run.slots_lent -= held.slots
    run.pleas.pop(report.thread, None)
    run.below += replace(report.spent, tokens=0, microdollars=0)
    run.usage += report.usage
    run.crashes = 0
    for tool, count in report.acted.items():
        run.acted[tool] = run.acted.get(tool, 0) + count
    for call_id in report.settled:
        if all(note.settles != call_id for note in state.inbox):
            threads.forget_doubt(state, call_id)
    threads.keep_doubts(state, report.doubts)
    run.at_stake.update(doubt.call_id for doubt in report.doubts)


def children_preempted(state: State, record: r.ChildrenPreempted) -> None:
    for name in record.nodes:
        state.active_run.nodes[name].stopped = record.reason


def child_asked(state: State, record: r.ChildAsked) -> None:
    run, plea = state.active_run, record.plea
    held = run.children[record.thread]
    held.budget -= plea.returned
    run.lent -= plea.returned
    if not plea.wants:
        run.slots_lent, held.slots = run.slots_lent - held.slots, 0
    elif plea.grants_seen == held.grants:
        run.pleas[record.thread] = plea


def budget_granted(state: State, record: r.BudgetGranted) -> None:
    run = state.active_run
    held = run.children[record.thread]
    held.budget += record.budget
    run.lent += record.budget
    held.slots, run.slots_lent = held.slots + record.slots, run.slots_lent + record.slots
    held.grants += 1
    del run.pleas[record.thread]


def budget_asked(state: State, record: r.BudgetAsked) -> None:
    run, plea = state.active_run, record.plea
    if run.granted is not None:
        run.granted -= plea.returned
    if plea.wants:
        run.plea = plea
    else:
        run.slots = 0


def budget_received(state: State, record: r.BudgetReceived) -> None:
    run = state.active_run
    if run.granted is not None:
        run.granted += record.budget
    run.plea, run.grants, run.slots = None, run.grants + 1, record.slots or run.slots
    if record.allowance:
        used = run.spent.milliseconds / 1000
        run.allowance = replace(record.allowance, seconds=used + record.allowance.seconds)


def doubts_shared(state: State, record: r.DoubtsShared) -> None:
    run = state.active_run
    run.shared_doubts = run.shared_doubts.union(record.added).difference(record.settled)


def doubts_heard(state: State, record: r.DoubtsHeard) -> None:
    if accepted := state.queued(record.run_id):
        kept = [doubt for doubt in accepted.doubts if doubt.call_id not in record.settled]
        state.queue[state.queue.index(accepted)] = replace(accepted, doubts=(*kept, *record.doubts))
        return
    run, added = state.active_run, [doubt.call_id for doubt in record.doubts]
    threads.keep_doubts(state, record.doubts)
    run.shared_doubts.update(added)
    for call_id in record.settled:
        doubt = state.doubts.get(call_id)
        if doubt is None or doubt.thread != state.thread or run.terms.errand:
            threads.forget_doubt(state, call_id)
            run.shared_doubts.discard(call_id)
        elif all(note.settles != call_id for note in state.inbox):
            # Until its model has read this, it may still repeat the call.
            text = f"[Notice] The call of {doubt.tool} whose outcome was unknown has now taken effect."
            state.inbox.append(Note(notices.message(text), settles=call_id))
    if record.source == run.terms.parent_thread_id:
        run.inherited_doubts.update(added)
