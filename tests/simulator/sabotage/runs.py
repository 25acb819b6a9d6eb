"""Sabotages of the loop, the store, and the features that are not about people."""

import zlib

from msgspec.structs import replace

from stepwell.files import storing
from stepwell.kernel import records
from stepwell.kernel.actions import LoadAgent
from stepwell.kernel.calls import outcomes, planning, recovery, repeats, settling
from stepwell.kernel.core import history, verdicts
from stepwell.kernel.features.abandonment import feature as abandonment
from stepwell.kernel.features.backups.feature import Backups
from stepwell.kernel.features.capabilities import hooking
from stepwell.kernel.features.capabilities.feature import Capabilities
from stepwell.kernel.features.capabilities.state import Hooked
from stepwell.kernel.features.children import budgets, inheritance, unknown_outcomes
from stepwell.kernel.features.children.feature import Children
from stepwell.kernel.features.children.state import Family
from stepwell.kernel.features.compaction import archive, pressure, summaries
from stepwell.kernel.features.memory import feature as remembering
from stepwell.kernel.features.milestones import judging
from stepwell.kernel.features.output import answers
from stepwell.kernel.features.rewinds import feature as rewinds
from stepwell.kernel.features.rewinds.feature import Rewinds
from stepwell.kernel.features.stream_rules import feature as stream_rules
from stepwell.kernel.features.tool_search import feature as tool_search
from stepwell.kernel.features.workflows import requests, retrying, scheduling
from stepwell.kernel.features.workflows.state import nodes_of
from stepwell.kernel.features.workspace.feature import Workspaces
from stepwell.kernel.features.workspace.state import versions_of
from stepwell.kernel.format.messages import Message
from stepwell.kernel.format.run_result import Output
from stepwell.kernel.loop import ending, handlers, limits, replies, timing
from stepwell.memory import spool
from stepwell.runtime import deciding, intake
from stepwell.runtime.drive import callers, commit, in_flight, journal, session
from stepwell.runtime.performers import binding, loading
from stepwell.runtime.performers.stream_rules import guard
from stepwell.runtime.performers.tools import hold, wrapping
from stepwell.stores.sql import deleting, reads, writes
from stepwell.workspace.versions import merging
from tests.simulator.sabotage.registry import sabotage


@sabotage(recovery, "_resolve", caught_by="no_silent_repeat", seed=22)
def write_runs_again_after_a_crash(resolve, scope, run, call, fault):
    if fault.cause == "crash":
        yield records.CallDeferred(call.id, "tool")
    else:
        yield from resolve(scope, run, call, fault)


@sabotage(repeats, "twin", caught_by="no_repeat_of_a_doubt", theme="unknown outcomes", seed=1077)
def unknown_call_is_repeated_unasked(twin, *arguments):
    return None


@sabotage(planning, "_verdict", caught_by="no_unapproved_call", seed=6)
def approval_is_skipped(verdict, *arguments):
    found = verdict(*arguments)
    return ("allow", ()) if found[0] == "ask" else found


@sabotage(
    planning, "_judge", caught_by="no_unapproved_call", theme="deploys under waiting runs", seed=4_000_000_132
)
def changed_arguments_are_not_asked_again(judge, scope, run, call, finding):
    if not call.gated or call.edit or call.unknown or finding.problem or finding.arguments == call.arguments:
        yield from judge(scope, run, call, finding)


@sabotage(ending, "wind_down", caught_by="always_valid_to_send", seed=7)
def cancel_leaves_a_call_without_a_result(wind_down, scope, run, stopping):
    if not run.open_actions():
        yield from ending.end(scope, run, stopping.reason, stopping.error)


@sabotage(ending, "wind_down", caught_by="reports_are_true", theme="late results", seed=4_000_000_555)
def cancel_reports_a_started_call_as_not_run(wind_down, scope, run, stopping):
    for move in wind_down(scope, run, stopping):
        yield replace(move, status="not_started") if isinstance(move, records.CallEnded) else move


@sabotage(history, "append", caught_by="prefix_is_stable")
def history_is_edited(append, state, message):
    append(state, message)
    if len(state.turns) == 5:
        state.turns[1] = Message.assistant("[Shortened.]", *state.turns[1].calls)


@sabotage(handlers, "_ran", caught_by="handlers_at_least_once", seed=4_000_000_011)
def failed_handler_is_not_tried_again(ran, *arguments, **options):
    return replace(ran(*arguments, **options), retry_at=None)


@sabotage(commit, "project", caught_by="intent_first", seed=25)
def intent_is_not_synced(project, new_records, after, append, batch):
    hidden = [replace(r, effect="read") if isinstance(r, records.CallStarted) else r for r in new_records]
    project(hidden, after, append, batch)


@sabotage(writes, "_append", caught_by="displaced_owners_write_nothing", theme="takeovers", seed=122)
def fencing_is_off(append, db, given):
    """Both halves of it: the check of the epoch, and that of the journal's end."""
    query = f"SELECT holder, epoch, {reads.HEAD} FROM threads t WHERE id = ?"
    holder, epoch, head = db.execute(query, (given.thread,)).fetchone()
    entries = [
        entry._replace(seq=seq, checksum=zlib.crc32(entry.body, seq))
        for seq, entry in enumerate(given.entries, head + 1)
    ]
    db.execute("UPDATE threads SET holder = ? WHERE id = ?", (holder or given.holder, given.thread))
    return append(db, replace(given, holder=holder or given.holder, epoch=epoch, entries=entries))


@sabotage(intake, "Batch", caught_by="nothing_acknowledged_is_lost", seed=13)
def request_is_not_synced(batch, **fields):
    return batch(**fields | {"sync": False})


@sabotage(deciding, "_decide", caught_by="one_decision_wins")
def loser_of_a_race_is_not_told(decide, batch, thread, decision, row, *arguments):
    if row.closed is None:
        decide(batch, thread, decision, row, *arguments)


@sabotage(reads, "seek", caught_by="cursors_neither_miss_nor_repeat", seed=24)
def cursor_skips_a_record(seek, *arguments):
    return seek(*arguments) + 1


@sabotage(session.Kernel, "_status", caught_by="everything_finishes")
def timer_is_forgotten(details, *arguments):
    found = details(*arguments)
    return replace(found, wake_at=None) if found.status == "waiting" else found


@sabotage(session.Session, "_commit", caught_by="waiting_is_free", seed=6)
def waiting_thread_stays_held(commit, self, *, release):
    async def commit_and_hold():
        run = self._kernel.state.run
        holds = release and run and run.pending and not self._stopping
        released = await commit(self, release=release and not holds)
        if holds:
            await self._sleep()
        return released

    return commit_and_hold()


@sabotage(journal, "to_snapshot", caught_by="restore_equals_live")
def state_changes_without_a_record(to_snapshot, state):
    state.working_set["unrecorded"] = True
    return to_snapshot(state)


@sabotage(pressure, "is_full", caught_by="nothing_is_over_the_window", theme="pressure")
def pressure_is_ignored(is_full, state, run):
    return False


@sabotage(summaries, "take", caught_by="task_stays", theme="pressure")
def summary_drops_the_task(take, *arguments):
    for move in take(*arguments):
        yield replace(move, task=()) if isinstance(move, records.Compacted) else move


@sabotage(archive, "page_out", caught_by="what_leaves_is_archived", theme="pressure")
def first_part_is_not_archived(page_out, scope, leaving, *arguments):
    return page_out(scope, leaving[1:], *arguments)


@sabotage(spool, "write", caught_by="previews_have_their_text", theme="pressure")
def end_of_a_spool_is_not_written(write, store, thread, ref, text):
    return write(store, thread, ref, text[:-1])


@sabotage(deleting, "delete", caught_by="forks_outlive_their_source", theme="many results", seed=897)
def delete_takes_a_forks_texts_too(delete, db, thread, *arguments):
    own = "SELECT ref FROM spools JOIN threads ON threads.key = thread WHERE id = ?"
    db.execute(f"DELETE FROM chunks WHERE ref IN ({own})", (thread,))
    return delete(db, thread, *arguments)


@sabotage(remembering, "QueryMemory", caught_by="nothing_crosses_a_scope", theme="memory", seed=199)
def every_query_reads_one_scope(query, lookup, scope, *arguments, **options):
    return query(lookup, "red", *arguments, **options)


@sabotage(remembering, "_write", caught_by="remembered_is_kept", theme="memory", seed=72)
def memory_is_acknowledged_and_not_written(write, *arguments):
    return (move for move in write(*arguments) if not isinstance(move, remembering.PersistMemory))


@sabotage(guard.Guard, "whole", caught_by="masked_text_goes_nowhere", theme="stream rules")
def only_the_stream_is_masked(whole, self, message, finish):
    whole(self, message, finish)
    return message


@sabotage(stream_rules, "hold", caught_by="blocked_replies_do_nothing", theme="stream rules", seed=55)
def paused_reply_is_taken_unasked(hold, scope, run, reply, usage):
    yield from replies.take(scope, run, reply.message, reply.finish, usage)


@sabotage(answers, "judge_text", caught_by="typed_answers_are_valid", theme="stream rules", seed=8866)
def invalid_answer_is_accepted(judge_text, scope, run, finding):
    if finding.problem:
        yield records.OutputAccepted(Output({"mark": "", "score": 0}))
    else:
        yield from judge_text(scope, run, finding)


@sabotage(limits, "exceeded", caught_by="cost_limit_holds", seed=7)
def cost_limit_is_ignored(exceeded, run, given):
    return exceeded(run, replace(given, cost=None))


@sabotage(wrapping, "Wrapped", caught_by="wrapper_sees_all_and_changes_nothing", seed=8)
def wrapper_is_skipped(wrapped, wrappers, *arguments):
    return wrapped([], *arguments)


@sabotage(binding.Binding, "rules", caught_by="inherited_rules_hold", theme="trees")
def child_has_only_its_own_rules(rules, self, name):
    return [(rule, level) for rule, level in rules(self, name) if level == 0]


@sabotage(budgets, "_committed", caught_by="budget_holds", theme="budgets", seed=363)
def what_is_lent_is_not_counted(committed, run):
    return committed(run) - Family.of(run).lent


@sabotage(retrying, "to_reopen", caught_by="completed_work_stands", theme="workflows", seed=239)
def retry_runs_every_node(to_reopen, run, names):
    return dict.fromkeys(nodes_of(run))


@sabotage(judging, "lacks_evidence", caught_by="phases_are_passed", theme="milestones", seed=204)
def evidence_is_taken_on_trust(lacks_evidence, scope, run, phase):
    scope.state.working_set |= dict.fromkeys(phase.evidence)
    return ()


@sabotage(Children, "locks", caught_by="locked_tools_do_not_run", theme="milestones", seed=451)
def locks_do_not_reach_children(locks, self, state, run):
    return []


@sabotage(hold.Hold, "is_sure", caught_by="displaced_owners_enter_nothing", theme="takeovers", seed=407)
def owner_never_doubts_its_hold(is_sure, self, epoch):
    return True


@sabotage(outcomes, "_put_on_record", caught_by="results_in_hand_are_kept", theme="takeovers", seed=6983)
def result_of_a_displaced_owner_is_dropped(put_on_record, state, event):
    return ()


@sabotage(Backups, "caution", caught_by="restored_runs_ask_first", theme="impatient callers", seed=903)
def restored_run_goes_on_unasked(caution, self, state, run):
    return None


@sabotage(unknown_outcomes, "_pass_on", caught_by="siblings_hear_of_doubts", theme="siblings", seed=10084)
def doubts_go_only_upward(pass_on, state, run, news):
    return (mail for mail in pass_on(state, run, news) if mail.thread not in Family.of(run).children)


@sabotage(
    scheduling,
    "_unknown_that_it_would_misread",
    caught_by="unknown_is_no_failure",
    theme="fallbacks",
    seed=37,
)
def partial_node_takes_unknown_for_failed(unknown, run, at):
    return None


@sabotage(
    retrying, "_caution", caught_by="retries_ask_after_a_fallback", theme="fallbacks", seed=2_000_001_221
)
def retry_builds_on_an_undone_step(caution, run, failed):
    return ""


@sabotage(requests, "is_chat", caught_by="no_message_runs_a_workflow_again", theme="fallbacks", seed=463)
def message_is_queued_behind_a_workflow(is_chat, request):
    return False


@sabotage(
    in_flight.InFlight,
    "answer_at_once",
    caught_by="no_tool_runs_once_taken_away",
    theme="deploys under waiting runs",
    seed=1001,
)
def warm_thread_keeps_its_tools(answer_at_once, self, action):
    if isinstance(action, LoadAgent) and self.binding and self.binding.serves(action):
        return loading.answer(action, self.binding)
    return answer_at_once(self, action)


@sabotage(inheritance, "views", caught_by="exports_lift_no_rule", theme="siblings", seed=2952)
def rules_read_only_the_latest_export(views, state, run):
    return ()


@sabotage(abandonment, "give_way", caught_by="abandoned_runs_give_way", theme="impatient callers", seed=1921)
def abandoned_run_acts_first(give_way, scope, run):
    return ()


@sabotage(
    callers.Callers,
    "context",
    caught_by="each_run_has_its_own_callers_variables",
    theme="impatient callers",
    seed=176,
)
def first_caller_lends_its_variables(context, self, run_id, terms):
    return context(self, next(iter(self._present), run_id), terms)


@sabotage(timing, "deadline", caught_by="time_limit_holds", theme="impatient callers", seed=1383)
def work_is_never_cut_off(deadline, scope, run):
    return None


@sabotage(verdicts, "read", caught_by="phases_are_passed", theme="milestones", seed=16)
def verdict_is_guessed(read, reply):
    return verdicts.Judgement(reply.startswith("PASS"), "")


@sabotage(Capabilities, "hold_call", caught_by="nothing_gets_past_a_hook", seed=21)
def call_is_not_shown_to_hooks(hold_call, *arguments):
    return None


@sabotage(Capabilities, "check_answer", caught_by="answers_are_passed_by_hooks", seed=410)
def objection_is_ignored(check_answer, self, scope, run):
    return None if Hooked.of(run).objections else check_answer(self, scope, run)


@sabotage(hooking.Hooking, "answer", caught_by="hooks_decide_once", seed=72)
def state_of_a_hook_is_dropped(answer, self, scope, run, event):
    return answer(self, scope, run, replace(event, changes={}) if event.notices else event)


@sabotage(Rewinds, "caution", caught_by="writes_ask_after_a_rewind", theme="documents", seed=2475)
def regenerated_answer_writes_unasked(caution, self, state, run):
    return None


@sabotage(rewinds, "_cut", caught_by="rewinds_drop_their_runs_alone", theme="documents", seed=192)
def rewind_leaves_a_turn_too_many(cut, state, given):
    cut(state, replace(given, turns=given.turns + 2, parts=None))


@sabotage(storing.Contents, "take", caught_by="files_reach_the_model_whole", theme="documents")
def content_of_a_file_is_not_stored(take, self, attachment):
    stored = take(self, attachment)
    self.texts = {ref: "AAAA" + text[4:] for ref, text in self.texts.items()}
    return stored


@sabotage(tool_search, "_load", caught_by="found_tools_stay_loaded", theme="documents", seed=772)
def found_tool_is_forgotten(load, state, names):
    return None


@sabotage(settling, "record_success", caught_by="files_match_the_conversation", theme="workspaces", seed=168)
def result_is_recorded_without_its_files(record_success, scope, call, success, text):
    return record_success(scope, call, replace(success, _files=None) if call.attempt > 1 else success, text)


@sabotage(Workspaces, "shape_lineage", caught_by="files_match_the_conversation", theme="workspaces")
def child_starts_without_its_parents_changes(shape_lineage, self, lineage, state):
    return replace(lineage, files=replace(files := versions_of(state), current=files.source))


@sabotage(merging, "merge", caught_by="files_match_the_conversation", theme="workspaces", seed=6_000_000_409)
def childs_files_overwrite_its_parents(merge, ours, base, theirs, by):
    ours.clear()
    ours.update(theirs)
    return []
