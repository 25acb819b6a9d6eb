"""Folds one record into the state.

Restoring a thread runs only this, so it holds no policy and reads no configuration: that is why a
new prompt, tool, threshold or release cannot break an old journal.
"""

from collections.abc import Callable
from typing import Any

from stepwell.kernel import records as r
from stepwell.kernel.apply import calls, children, context, nodes, phases, runs, threads, turns
from stepwell.kernel.state import State
from stepwell.kernel.states import LoopState

_ACTIVE = frozenset({LoopState.MODEL_STREAMING, LoopState.TOOL_EXECUTION})


def apply(state: State, record: r.Record) -> None:
    run = state.run
    # The gap before `Recovered` is time when no process ran.
    if run and run.state in _ACTIVE and type(record) is not r.Recovered:
        run.seconds += max(record.at - state.at, 0.0)
    state.seq += 1
    state.at = record.at
    if fold := _FOLDS[type(record)]:
        fold(state, record)
    if record.states and (run := run or state.run):
        run.state = record.states[-1]
        if run.state is not LoopState.WAITING_FOR_RESUME:
            run.stalled = None


_FOLDS: dict[type, Callable[[State, Any], None] | None] = {
    r.ThreadCreated: threads.thread_created,
    r.ThreadForked: threads.thread_forked,
    r.ThreadRestored: threads.thread_restored,
    r.MessagesAdded: threads.messages_added,
    r.Noted: threads.noted,
    r.Refused: None,
    r.HandlerRan: threads.handler_ran,
    r.RequestAccepted: runs.request_accepted,
    r.RequestJoined: runs.request_joined,
    r.RunStarted: runs.run_started,
    r.RunAmended: runs.run_amended,
    r.Configured: runs.configured,
    r.Moved: None,
    r.Recovered: runs.recovered,
    r.Stalled: runs.stalled,
    r.TimeSpent: runs.time_spent,
    r.RunAbandoned: runs.run_abandoned,
    r.RunInterrupted: runs.run_interrupted,
    r.RunEnded: runs.run_ended,
    r.ParentTold: None,
    r.ModelRequested: turns.model_requested,
    r.ModelReplied: turns.model_replied,
    r.ModelFailed: turns.model_failed,
    r.StreamRuleFired: turns.stream_rule_fired,
    r.ReplyHeld: turns.reply_held,
    r.ReplyDiscarded: turns.reply_discarded,
    r.OutputAccepted: turns.output_accepted,
    r.TextSpooled: context.text_spooled,
    r.InboxRead: context.inbox_read,
    r.Recalled: context.recalled,
    r.Trimmed: context.trimmed,
    r.Compacted: context.compacted,
    r.CallStarted: calls.call_started,
    r.CallDeferred: calls.call_deferred,
    r.CallFaulted: calls.call_faulted,
    r.ReconcileStarted: calls.reconcile_started,
    r.ReconcileFailed: calls.reconcile_failed,
    r.CallEnded: calls.call_ended,
    r.LateResult: calls.late_result,
    r.AttemptHeard: calls.attempt_heard,
    r.PendingOpened: calls.pending_opened,
    r.PendingClosed: calls.pending_closed,
    r.InputAccepted: nodes.input_accepted,
    r.WorkflowBegun: nodes.workflow_begun,
    r.ErrandBegun: nodes.errand_begun,
    r.NodesAdded: nodes.nodes_added,
    r.NodeStarted: nodes.node_started,
    r.ItemFailed: nodes.item_failed,
    r.NodeEnded: nodes.node_ended,
    r.EventReceived: nodes.event_received,
    r.ChildrenSpawned: children.children_spawned,
    r.ChildEnded: children.child_ended,
    r.ChildrenPreempted: children.children_preempted,
    r.ChildAsked: children.child_asked,
    r.BudgetGranted: children.budget_granted,
    r.DoubtsShared: children.doubts_shared,
    r.DoubtsHeard: children.doubts_heard,
    r.BudgetAsked: children.budget_asked,
    r.BudgetReceived: children.budget_received,
    r.PhaseBegun: phases.phase_begun,
    r.VerdictUnclear: phases.verdict_unclear,
    r.MilestoneJudged: phases.milestone_judged,
    r.HandedOver: phases.handed_over,
}
