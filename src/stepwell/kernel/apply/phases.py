"""Milestones, and handing a thread over."""

from msgspec.structs import replace

from stepwell.kernel import notices
from stepwell.kernel import records as r
from stepwell.kernel.state import Note, State


def phase_begun(state: State, record: r.PhaseBegun) -> None:
    run = state.active_run
    run.phase, run.evidence, run.failed_verdicts = record.phase, set(), 0
    run.passed = [phase for phase in run.passed if phase != record.phase]
    state.inbox.append(Note(notices.message(record.text)))


def verdict_unclear(state: State, record: r.VerdictUnclear) -> None:
    run = state.active_run
    if record.node:
        at = run.nodes[record.node]
        at.items[at.node.times], at.again, at.unclear = None, [at.node.times], at.unclear + 1
        return
    run.usage += record.usage
    run.failures = run.stale_failures = run.crashes = 0
    run.unclear += 1
    state.verdicts += 1


def milestone_judged(state: State, record: r.MilestoneJudged) -> None:
    run = state.active_run
    run.usage += record.usage
    run.failures = run.stale_failures = run.crashes = 0
    run.unclear = 0
    state.verdicts += record.verifier == "model"
    if record.passed:
        run.passed.append(record.phase)
    else:
        run.failed_verdicts += 1


def handed_over(state: State, record: r.HandedOver) -> None:
    run = state.active_run
    run.terms, state.agent = replace(run.terms, agent_id=record.agent, limits=record.limits), record.agent
    run.instructed, run.model_index, run.guessed_window, run.rejections = False, 0, 0, 0
    run.phase, run.passed, run.input_checked = None, [], True
