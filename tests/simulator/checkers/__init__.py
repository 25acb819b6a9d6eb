"""The judges. Each takes the evidence and yields what is wrong.

They import nothing of Stepwell, so a mistake in the kernel cannot be repeated here by sharing its code.
"""

from tests.simulator.checkers import (
    approvals,
    conversation,
    delivery,
    documents,
    effects,
    graphs,
    health,
    hooks,
    memory,
    replies,
    rewinds,
    trees,
    window,
    workspaces,
)

PROMISES = {
    1: [
        effects.no_silent_repeat,
        effects.no_repeat_of_a_doubt,
        effects.intent_first,
        effects.displaced_owners_enter_nothing,
        effects.restored_runs_ask_first,
        rewinds.writes_ask_after_a_rewind,
        trees.doubts_pass_down,
        trees.siblings_hear_of_doubts,
        graphs.unknown_is_no_failure,
        graphs.retries_ask_after_a_fallback,
        graphs.no_message_runs_a_workflow_again,
    ],
    2: [delivery.nothing_acknowledged_is_lost, delivery.results_stand, delivery.results_in_hand_are_kept],
    3: [
        approvals.no_unapproved_call,
        approvals.no_tool_runs_once_taken_away,
        trees.inherited_rules_hold,
        trees.exports_lift_no_rule,
    ],
    4: [conversation.always_valid_to_send],
    5: [health.waiting_is_free],
    6: [effects.never_replayed, health.no_run_fails_without_cause, health.restore_equals_live],
    7: [conversation.prefix_is_stable],
    8: [conversation.stored_once],
    9: [workspaces.files_match_the_conversation],
}
"""By the number of the promise that they hold."""

OTHERS = [
    health.everything_finishes,
    health.no_unexpected_error,
    health.verify_is_clean,
    health.displaced_owners_write_nothing,
    effects.uncertain_only_after_an_intent,
    effects.reports_are_true,
    effects.calls_keep_their_order,
    effects.cancel_stops_the_run,
    effects.abandoned_runs_give_way,
    effects.each_run_has_its_own_callers_variables,
    health.time_limit_holds,
    approvals.one_decision_wins,
    conversation.model_hears_everything,
    delivery.cursors_neither_miss_nor_repeat,
    delivery.deltas_add_up,
    delivery.handlers_at_least_once,
    delivery.parents_are_told_once,
    window.nothing_is_over_the_window,
    window.task_stays,
    window.what_leaves_is_archived,
    window.previews_have_their_text,
    window.forks_outlive_their_source,
    documents.files_reach_the_model_whole,
    documents.records_hold_no_file,
    documents.citations_are_kept,
    documents.found_tools_stay_loaded,
    rewinds.rewinds_drop_their_runs_alone,
    memory.nothing_crosses_a_scope,
    memory.remembered_is_kept,
    replies.masked_text_goes_nowhere,
    replies.blocked_replies_do_nothing,
    replies.typed_answers_are_valid,
    replies.cost_limit_holds,
    replies.wrapper_sees_all_and_changes_nothing,
    hooks.nothing_gets_past_a_hook,
    hooks.answers_are_passed_by_hooks,
    hooks.hooks_decide_once,
    trees.children_report_once,
    trees.no_child_outlives_its_parent,
    trees.children_are_streamed_whole,
    trees.usage_adds_up,
    trees.budget_holds,
    trees.limits_are_really_met,
    trees.waiting_lists_the_tree,
    graphs.nodes_wait_their_turn,
    graphs.completed_work_stands,
    graphs.signals_are_used_once,
    graphs.phases_are_passed,
    graphs.locked_tools_do_not_run,
]
_NEED_AN_ENDING = (
    delivery.nothing_acknowledged_is_lost,
    delivery.results_stand,
    delivery.results_in_hand_are_kept,
    delivery.cursors_neither_miss_nor_repeat,
    delivery.handlers_at_least_once,
    delivery.parents_are_told_once,
    approvals.one_decision_wins,
    trees.children_report_once,
    graphs.signals_are_used_once,
    workspaces.files_match_the_conversation,
)


def check(evidence):
    checkers = [*(checker for group in PROMISES.values() for checker in group), *OTHERS]
    if evidence.unfinished:
        checkers = [checker for checker in checkers if checker not in _NEED_AN_ENDING]
    return [(checker.__name__, text) for checker in checkers for text in checker(evidence)]
