"""Sabotages of votes, grants, untrusted marks, reminders, asides, guards, redaction and undoing."""

from msgspec.structs import replace

from stepwell.kernel import records
from stepwell.kernel.calls import consent, recovery
from stepwell.kernel.features.asides import feature as asides
from stepwell.kernel.features.capabilities import hooking, results
from stepwell.kernel.features.compensation import steps
from stepwell.kernel.features.compensation.state import Undoable
from stepwell.kernel.features.reminders import feature as reminders
from stepwell.kernel.features.untrusted.feature import UntrustedContent
from stepwell.kernel.features.workflows import folds
from stepwell.kernel.format.grants import Grant
from stepwell.kernel.format.graph import NodeOutcome
from stepwell.kernel.format.pending import Quorum
from stepwell.runtime import intake
from stepwell.runtime.performers import redacting
from stepwell.stores.sql import grants
from tests.simulator.sabotage.registry import sabotage


@sabotage(consent, "are_met", caught_by="enough_people_approve", theme="consent", seed=2_000_007_570)
def edit_needs_no_second_approver(are_met, quorums, votes):
    return bool(votes) or are_met(quorums, votes)


@sabotage(Quorum, "admits", caught_by="enough_people_approve", theme="consent", seed=6262)
def owner_approves_their_own_request(admits, self, by):
    return admits(replace(self, excluded=()), by)


@sabotage(Grant, "_covers", caught_by="enough_people_approve", theme="standing approvals", seed=6054)
def grant_stands_in_for_several_people(covers, self, agent, tool, arguments, quorums, mark):
    return covers(self, agent, tool, arguments, (), mark)


@sabotage(Grant, "_covers", caught_by="no_unapproved_call", theme="standing approvals", seed=1_000_000_303)
def narrow_grant_covers_any_arguments(covers, self, *asked):
    return covers(replace(self, matching={}), *asked)


@sabotage(grants, "remove", caught_by="no_unapproved_call", theme="standing approvals", seed=1_000_000_303)
def revoked_grant_stays(remove, db, ids):
    return None


@sabotage(Grant, "_covers", caught_by="untrusted_content_asks_first", theme="consent", seed=1395)
def earlier_grant_covers_untrusted_content(covers, self, agent, tool, arguments, quorums, mark):
    return covers(self, agent, tool, arguments, quorums, "")


@sabotage(
    UntrustedContent,
    "shape_lineage",
    caught_by="untrusted_content_asks_first",
    theme="consent",
    seed=6_000_000_275,
)
def child_is_not_marked(shape_lineage, self, lineage, state):
    return lineage


@sabotage(reminders, "Reminded", caught_by="reminders_keep_their_times", theme="consent", seed=68)
def last_reminder_comes_first(reminded, item_id, number):
    return reminded(item_id, 3)


@sabotage(asides, "_only_reads", caught_by="asides_only_read", theme="guards", seed=575)
def aside_may_write(only_reads, spec):
    return spec.role is None


@sabotage(asides.Asides, "hold_request", caught_by="asides_are_heard_once", theme="consent", seed=525)
def model_never_hears_of_an_aside(hold_request, self, scope, run):
    return None


@sabotage(hooking, "_input_withheld", caught_by="models_read_only_what_passed", theme="guards", seed=750)
def refused_input_stays_for_the_next_run(withheld, state, ran):
    return ran


@sabotage(results, "ResultScreened", caught_by="models_read_only_what_passed", theme="guards", seed=46)
def doubtful_result_is_read_unasked(screened, action_id, screening):
    return screened(action_id, replace(screening, question=None))


@sabotage(hooking.Hooking, "answer", caught_by="tools_get_only_what_passed", theme="guards", seed=30)
def question_of_a_guard_is_dropped(answer, self, scope, run, event):
    return answer(self, scope, run, replace(event, question=None))


@sabotage(hooking, "_rewrite_answer", caught_by="callers_get_only_what_passed", theme="guards", seed=671)
def answer_is_given_as_the_model_wrote_it(rewrite, state, run, answer):
    return ()


@sabotage(intake, "redacted", caught_by="redacted_text_goes_nowhere", theme="stream rules", seed=370)
async def request_is_redacted_only_once_it_is_read(redacted, host, request):
    return request


@sabotage(redacting, "_in_file", caught_by="redacted_text_goes_nowhere", theme="documents", seed=307)
def file_is_not_redacted(in_file, file, redact):
    return file


@sabotage(steps, "next_to_undo", caught_by="undone_in_reverse", theme="compensation", seed=381)
def oldest_is_undone_first(next_to_undo, run):
    (finished := Undoable.of(run).finished).reverse()
    step = next_to_undo(run)
    finished.reverse()
    return step


@sabotage(steps, "next_to_undo", caught_by="all_that_finished_is_undone", theme="compensation", seed=381)
def only_the_latest_is_undone(next_to_undo, run):
    return None if Undoable.of(run).undone else next_to_undo(run)


@sabotage(recovery, "_resolve", caught_by="each_undo_acts_once", theme="compensation", seed=12_000_001_282)
def undo_that_raised_is_called_again(resolve, scope, run, call, fault):
    is_undo = run.request.lineage and run.request.lineage.is_undo
    return [records.CallDeferred(call.id, "tool")] if is_undo else resolve(scope, run, call, fault)


@sabotage(
    steps, "next_to_settle", caught_by="unknown_outcomes_are_settled_first", theme="compensation", seed=888
)
def unknown_outcome_is_passed_over(next_to_settle, run):
    return None


@sabotage(folds, "_reopen", caught_by="retries_redo_what_was_undone", theme="compensation", seed=888)
def retry_takes_undone_work_for_done(reopen, at, again, background):
    if at.is_undone:
        at.status, at.outcome, at.is_undone = "completed", NodeOutcome("completed"), False
    else:
        reopen(at, again, background)
