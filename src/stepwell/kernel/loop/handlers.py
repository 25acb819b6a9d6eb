"""Delivering `on_pending` and `on_finished`: at least once, one at a time, and never at the run's cost."""

from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.inputs import HandlerReturned
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Delivery
from stepwell.kernel.format.records import HandlerRan

MAX_DELIVERY_ATTEMPTS = 40
FIRST_DELIVERY_BACKOFF_SECONDS = 0.2
LONGEST_DELIVERY_BACKOFF_SECONDS = 3600


def _due(scope: Scope) -> list[Delivery]:
    """The next delivery of each agent, so that an agent which no worker has any more holds up no other."""
    outbox = scope.state.outbox
    busy = {delivery.action.terms.agent_id for delivery in outbox if delivery.action.id in scope.delivering}
    due = {d.action.terms.agent_id: d for d in reversed(outbox) if d.retry_at <= scope.now}
    return [delivery for agent, delivery in due.items() if agent not in busy]


def deliver(scope: Scope) -> Moves:
    for delivery in _due(scope):
        scope.delivering.add(delivery.action.id)
        yield delivery.action


def on_returned(scope: Scope, event: HandlerReturned) -> Moves:
    if event.action_id in scope.delivering:
        scope.delivering.remove(event.action_id)
        delivery = next(delivery for delivery in scope.state.outbox if delivery.action.id == event.action_id)
        yield _ran(scope, delivery, event.error)


def after_crash(scope: Scope) -> Moves:
    """The handler may be what killed the process, so a crash counts as one of its attempts."""
    for delivery in _due(scope):
        yield _ran(scope, delivery, "The process stopped.", at_once=delivery.attempts == 0)


def _ran(scope: Scope, delivery: Delivery, error: str | None, *, at_once: bool = False) -> HandlerRan:
    if error is None or delivery.attempts + 1 >= MAX_DELIVERY_ATTEMPTS:
        return HandlerRan(delivery.action.id, error)
    wait = min(
        scope.backoff(FIRST_DELIVERY_BACKOFF_SECONDS, delivery.attempts), LONGEST_DELIVERY_BACKOFF_SECONDS
    )
    return HandlerRan(delivery.action.id, error, scope.after(0 if at_once else wait))
