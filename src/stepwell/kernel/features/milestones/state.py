"""How far a run has come through its phases."""

from stepwell.kernel.core.slices import Slice
from stepwell.kernel.core.state import Note, Run, State
from stepwell.kernel.features.milestones.records import MilestoneJudged, PhaseBegun, VerdictUnclear
from stepwell.kernel.format import notices
from stepwell.kernel.format.config import Phase
from stepwell.kernel.format.model import Usage
from stepwell.kernel.format.records import HandedOver, RunStarted


class Progress(Slice):
    phase: str | None = None
    begun_at_seq: int = 0
    """Only what is exported after this record is evidence."""
    passed: list[str] = []
    failed_verdicts: int = 0
    unclear: int = 0
    """How many times in a row the judge has given no verdict."""


class JudgeCalls(Slice):
    count: int = 0
    """How many replies a judge has given in the thread."""


def current_phase(state: State, run: Run) -> Phase | None:
    return next(iter(unpassed(state, run)), None)


def unpassed(state: State, run: Run) -> list[Phase]:
    return [phase for phase in state.profile.phases or () if phase.id not in Progress.of(run).passed]


def phase_begun(state: State, record: PhaseBegun) -> None:
    progress = Progress.of(state.active_run)
    progress.phase, progress.begun_at_seq, progress.failed_verdicts = record.phase, state.seq, 0
    progress.passed = [phase for phase in progress.passed if phase != record.phase]
    state.inbox.append(Note(notices.message(record.text)))


def _count_reply(run: Run, usage: Usage) -> None:
    run.usage += usage
    run.failures = run.stale_failures = run.crashes = 0


def verdict_unclear(state: State, record: VerdictUnclear) -> None:
    _count_reply(state.active_run, record.usage)
    Progress.of(state.active_run).unclear += 1
    JudgeCalls.of(state).count += 1


def milestone_judged(state: State, record: MilestoneJudged) -> None:
    progress = Progress.of(state.active_run)
    _count_reply(state.active_run, record.usage)
    progress.unclear = 0
    JudgeCalls.of(state).count += record.verifier == "model"
    if record.passed:
        progress.passed.append(record.phase)
    else:
        progress.failed_verdicts += 1


def take_up_progress(state: State, record: RunStarted) -> None:
    if state.active_run.continues_last and (before := Progress.peek(state.last)):
        progress = Progress.of(state.active_run)
        progress.phase, progress.begun_at_seq = before.phase, before.begun_at_seq
        progress.passed = list(before.passed)


def forget_progress(state: State, record: HandedOver) -> None:
    if progress := Progress.peek(state.run):
        progress.phase, progress.passed = None, []
