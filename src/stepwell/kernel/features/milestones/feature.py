"""Where phases meet the loop."""

from collections.abc import Iterable

from stepwell.kernel.core.feature import Feature, Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Run, State
from stepwell.kernel.features.milestones import judging
from stepwell.kernel.features.milestones.records import MilestoneJudged, PhaseBegun, VerdictUnclear
from stepwell.kernel.features.milestones.state import (
    Progress,
    current_phase,
    forget_progress,
    milestone_judged,
    phase_begun,
    take_up_progress,
    unpassed,
    verdict_unclear,
)
from stepwell.kernel.features.output import answers
from stepwell.kernel.format.pending import Pending
from stepwell.kernel.format.records import HandedOver, RunStarted


class Milestones(Feature[Scope]):
    folds = {
        PhaseBegun: phase_begun,
        VerdictUnclear: verdict_unclear,
        MilestoneJudged: milestone_judged,
        RunStarted: take_up_progress,
        HandedOver: forget_progress,
    }

    def is_used(self, state: State) -> bool:
        # A deploy may have removed the phase that a person is being asked about.
        return bool(state.profile.phases) or Progress.peek(state.run) is not None

    def before_turn(self, scope: Scope, run: Run) -> Moves:
        return judging.announce(scope.state, run) if scope.state.profile.phases else ()

    def may_reject_answer(self, state: State, run: Run) -> bool:
        return current_phase(state, run) is not None

    def check_answer(self, scope: Scope, run: Run) -> Moves | None:
        """Only the last phase's answer is the run's, so only that is first checked against its type."""
        phases = unpassed(scope.state, run)
        if not phases or (len(phases) == 1 and answers.needs_check(scope, run)):
            return None
        return judging.check_claim(scope, run, phases[0])

    def refuse_handoff(self, state: State, run: Run) -> str | None:
        phase = current_phase(state, run)
        return f"The phase {phase.id!r} has not passed, so you cannot transfer." if phase else None

    def locks(self, state: State, run: Run) -> Iterable[tuple[str, str]]:
        for phase in unpassed(state, run):
            yield from ((x, f"It is locked until the phase {phase.id!r} has passed.") for x in phase.unlocks)

    def decide_item(self, scope: Scope, run: Run, item: Pending, refusal: str | None) -> Moves | None:
        if item.phase is None:
            return None
        reason = "" if refusal is None else f"A person did not approve it.{refusal}"
        return judging.judged(scope, run, refusal is None, reason, "person")
