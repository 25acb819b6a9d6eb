"""Which children are at work.

Each takes a slot of its tree's `concurrency`. One that waits for a person or an event rests: it gives back
its slot and its unused budget, and asks for both before it goes on.
"""

from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Run
from stepwell.kernel.features.children import budgets, unknown_outcomes
from stepwell.kernel.features.children.actions import SendMail
from stepwell.kernel.features.children.records import BudgetGranted
from stepwell.kernel.features.children.state import Family, Shortage
from stepwell.kernel.format.graph import ASK_TOOL
from stepwell.kernel.format.mail import Granted
from stepwell.kernel.format.trees import Budget, BudgetRequest
from stepwell.kernel.loop import timing


def waits_for_people(scope: Scope, run: Run) -> bool:
    """Whether the run waits only for people or outside events, with nothing at work anywhere below it."""
    family = Family.of(run)
    if not run.parked or family.slots_lent or family.requests:
        return False
    return bool(run.pending or family.children or scope.features.awaits_event(run))


def rest(scope: Scope, run: Run) -> Moves:
    family = Family.of(run)
    # A question or an undo has no slot to give back, and a grant that is on its way would cross this in the
    # mail.
    if (
        family.slots
        and run.request.tool_to_run != ASK_TOOL
        and not (run.request.lineage and run.request.lineage.is_undo)
        and not (family.asked or scope.lookup)
        and waits_for_people(scope, run)
    ):
        yield from budgets.send(scope, run, BudgetRequest((), budgets.unused(run), grants_seen=family.grants))


def answer_requests(scope: Scope, run: Run) -> Moves:
    family = Family.of(run)
    state = scope.state
    most = budgets.slots(state, run)
    for thread, budget_request in list(family.requests.items()):
        held = family.children[thread]
        if not held.slots and family.slots_lent >= most:
            continue
        left = budgets.free(state, run)
        if family.is_resting or not left.covers_any(budget_request.wants):
            Shortage.of(scope).wants.update(budget_request.wants)
            continue
        slots = 0 if held.slots else min(held.child.slots, most - family.slots_lent)
        budget = left.share(min(len(family.children), most) + 1) if held.is_agent else Budget()
        yield from unknown_outcomes.catch_up(state, held) if slots else ()
        yield BudgetGranted(thread, budget, slots)
        yield SendMail(thread, Granted(held.child.run_id, budget, slots, timing.allowance(scope, run)))
