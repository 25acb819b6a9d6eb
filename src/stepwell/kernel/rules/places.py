"""Which children are at work. One that waits for a person or an event rests, and holds up no other.

It gives back its place among the `concurrency` and its unused budget, and asks for both before it goes on.
"""

from stepwell.kernel import records as r
from stepwell.kernel.actions import SendMail
from stepwell.kernel.budget import Budget, Plea
from stepwell.kernel.graph import ASK_TOOL
from stepwell.kernel.inputs import Granted
from stepwell.kernel.rules import doubts, sharing, timing
from stepwell.kernel.scope import Moves, Scope
from stepwell.kernel.state import Run


def waits_for_people(run: Run) -> bool:
    """Or for outside events, with nothing at work anywhere below it."""
    if not run.parked or run.slots_lent or run.pleas:
        return False
    events = (at for at in run.nodes.values() if (at.node.kind, at.status) == ("event", "running"))
    return bool(run.pending or run.children or any(events))


def rest(scope: Scope, run: Run) -> Moves:
    # A question has no place to give back. And a grant that is on its way would cross this in the mail.
    if (
        run.slots
        and run.terms.errand != ASK_TOOL
        and not (run.plea or scope.lookup_id)
        and waits_for_people(run)
    ):
        yield from sharing.send(scope, run, Plea((), sharing.unused(run), grants_seen=run.grants))


def answer_pleas(scope: Scope, run: Run) -> Moves:
    state = scope.state
    most, members = sharing.slots(state, run), state.profile.team.members if state.profile.team else {}
    for thread, plea in list(run.pleas.items()):
        held = run.children[thread]
        if not held.slots and run.slots_lent >= most:
            continue
        left = sharing.free(state, run)
        if run.is_resting or not left.covers_any(plea.wants):
            scope.wants.update(plea.wants)
            continue
        slots = 0 if held.slots else min(held.child.slots, most - run.slots_lent)
        budget = left.share(min(len(run.children), most) + 1) if held.child.target in members else Budget()
        yield from doubts.catch_up(state, held.child) if slots else ()
        yield r.BudgetGranted(thread, budget, slots)
        yield SendMail(thread, Granted(held.child.run_id, budget, slots, timing.allowance(scope, run)))
