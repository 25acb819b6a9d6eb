"""When such a run gives way to a new message."""

from stepwell.kernel.core.feature import Feature, Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.slices import Slice
from stepwell.kernel.core.state import Run, State
from stepwell.kernel.features.abandonment.records import RunAbandoned
from stepwell.kernel.features.children import concurrency
from stepwell.kernel.features.children.state import Shortage
from stepwell.kernel.features.workflows import spawning
from stepwell.kernel.features.workflows.state import nodes_of
from stepwell.kernel.format.mail import Abandoned
from stepwell.kernel.format.records import RequestAccepted, RequestJoined, RunEnded
from stepwell.kernel.format.run_result import FINAL_TOOL, Reason
from stepwell.kernel.loop import ending


class AbandonedRuns(Slice):
    ids: set[str] = set()
    """The unfinished runs whose callers have stopped waiting for them."""


def run_abandoned(state: State, record: RunAbandoned) -> None:
    ids = AbandonedRuns.of(state).ids
    (ids.discard if record.is_over else ids.add)(record.run_id)


def run_is_gone(state: State, record: RequestJoined | RunEnded) -> None:
    if abandoned := AbandonedRuns.peek(state):
        abandoned.ids.discard(record.run_id)


def on_abandoned(scope: Scope, event: Abandoned) -> Moves:
    state = scope.state
    is_open = (state.run and state.run.id == event.run_id) or state.queued(event.run_id)
    if is_open and event.run_id not in AbandonedRuns.of(state).ids:
        yield RunAbandoned(event.run_id)


def overtakes(state: State, run: Run, accepted: RequestAccepted) -> bool:
    request = accepted.request
    is_a_users = request.run_mode != "internal_wake" and not request.start_time
    return (
        run.id in AbandonedRuns.of(state).ids
        and bool(request.turns or request.messages_already_persisted)
        and is_a_users
    )


def _new_message(state: State, run: Run) -> RequestAccepted | None:
    return next((x for x in state.queue if overtakes(state, run, x)), None)


def give_way(scope: Scope, run: Run) -> Moves:
    """Stop the run for a new message. It may finish what has no effects, and calls that are under way."""
    if (message := _new_message(scope.state, run)) and _would_act(scope, run):
        error = f"Its caller had left, and request {message.run_id} came before it was done."
        yield from ending.stop(scope, run, Reason.INTERRUPTED, error, patient=True)


def settle(scope: Scope, run: Run) -> Moves:
    """Its caller would have been given "waiting" here, so from now on it is like any run that waits."""
    if run.id in AbandonedRuns.of(scope.state).ids and concurrency.waits_for_people(scope, run):
        yield RunAbandoned(run.id, is_over=True)


def _has_a_ready_node(run: Run) -> bool:
    return any(map(spawning.is_ready, nodes_of(run).values()))


def _would_act(scope: Scope, run: Run) -> bool:
    if concurrency.waits_for_people(scope, run):  # A child that has just ended may leave the next one due.
        return _has_a_ready_node(run)
    harmless = (*(scope.state.profile.reads or ()), FINAL_TOOL)
    return scope.features.is_busy(run) or any(
        (x.status == "queued" and x.tool not in harmless)
        or (x.status == "faulted" and x.effect == "idempotent")  # It would be made again, unasked.
        for x in run.calls.values()
    )


class Abandonment(Feature[Scope]):
    folds = {RunAbandoned: run_abandoned, RequestJoined: run_is_gone, RunEnded: run_is_gone}
    rules = {Abandoned: on_abandoned}

    def is_used(self, state: State) -> bool:
        return bool((abandoned := AbandonedRuns.peek(state)) and abandoned.ids)

    def needs_own_run(self, state: State, run: Run, accepted: RequestAccepted) -> bool:
        """A message must not join such a run, since a call that the model has already asked for would come
        first."""
        return overtakes(state, run, accepted)

    def prepare(self, scope: Scope, run: Run) -> Moves:
        return () if run.is_over else give_way(scope, run)

    def holds_children(self, scope: Scope, run: Run) -> bool:
        """Nodes that become ready after `prepare` are held, and the run gives way in `after_step`."""
        return not scope.features.is_unstoppable(run) and _new_message(scope.state, run) is not None

    def after_step(self, scope: Scope, run: Run) -> Moves:
        return give_way(scope, run) if not run.is_over and _has_a_ready_node(run) else ()

    def settle(self, scope: Scope, run: Run) -> Moves:
        return () if run.is_over or Shortage.of(scope).wants else settle(scope, run)
