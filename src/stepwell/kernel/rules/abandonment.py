"""A run whose caller has timed out, or left its stream.

It goes on. But that caller's next message may take back what was asked, so the model reads it before
anything more is done.
"""

from stepwell.kernel import records as r
from stepwell.kernel.inputs import Abandoned
from stepwell.kernel.rules import ending, places
from stepwell.kernel.run_result import FINAL_TOOL, Reason
from stepwell.kernel.scope import Moves, Scope
from stepwell.kernel.state import Run, State


def on_abandoned(scope: Scope, event: Abandoned) -> Moves:
    state = scope.state
    is_open = (state.run and state.run.id == event.run_id) or state.queued(event.run_id)
    if is_open and event.run_id not in state.abandoned:
        yield r.RunAbandoned(event.run_id)


def overtakes(scope: Scope, run: Run, accepted: r.RequestAccepted) -> bool:
    request = accepted.request
    is_a_users = request.run_mode != "internal_wake" and not request.start_time
    return (
        run.id in scope.state.abandoned
        and bool(request.turns or request.messages_already_persisted)
        and is_a_users
    )


def give_way(scope: Scope, run: Run) -> Moves:
    """It may finish what has no effects. Calls with effects that are under way run to their end."""
    if run.id not in scope.state.abandoned or places.waits_for_people(run):
        return
    message = next((x for x in scope.state.queue if overtakes(scope, run, x)), None)
    if message and _would_act(scope.state, run):
        error = f"Its caller had left, and request {message.run_id} came before it was done."
        yield from ending.stop(scope, run, Reason.INTERRUPTED, error, patient=True)


def settle(scope: Scope, run: Run) -> Moves:
    """Its caller would have been given "waiting" here, so from now on it is like any run that waits."""
    if run.id in scope.state.abandoned and places.waits_for_people(run):
        yield r.RunAbandoned(run.id, is_over=True)


def _would_act(state: State, run: Run) -> bool:
    harmless = (*(state.profile.reads or ()), FINAL_TOOL)
    return run.has_open_nodes or any(
        x.status == "queued" and x.tool not in harmless for x in run.calls.values()
    )
