"""When each reminder is due. An item keeps the times that its agent had when it opened."""

from collections.abc import Iterable

from msgspec.structs import replace

from stepwell.kernel.core.actions import CallHandler
from stepwell.kernel.core.feature import Feature, Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.slices import Slice
from stepwell.kernel.core.state import Delivery, Run, State
from stepwell.kernel.features.reminders.records import Reminded
from stepwell.kernel.format.records import PendingClosed, PendingOpened


class DueReminders(Slice):
    by_item: dict[str, list[tuple[int, float]]] = {}
    """The number and the time of each reminder that an open item has yet to get."""


def pending_opened(state: State, record: PendingOpened) -> None:
    if record.notify and state.profile.reminders:
        times = [round(record.item.opened_at + seconds, 3) for seconds in state.profile.reminders]
        DueReminders.of(state.active_run).by_item[record.item.id] = list(enumerate(times, 1))


def pending_closed(state: State, record: PendingClosed) -> None:
    if due := DueReminders.peek(state.run):
        due.by_item.pop(record.item_id, None)


def reminded(state: State, record: Reminded) -> None:
    run = state.active_run
    due, item = DueReminders.of(run).by_item, next(x for x in run.pending if x.id == record.item_id)
    due[item.id] = [each for each in due[item.id] if each[0] > record.number]
    delivery_id, item = f"reminder {record.number} {item.id}", replace(item, reminder=record.number)
    state.outbox.append(Delivery(CallHandler(delivery_id, run.id, run.request, item=item)))


class Reminders(Feature[Scope]):
    folds = {PendingOpened: pending_opened, PendingClosed: pending_closed, Reminded: reminded}

    def is_used(self, state: State) -> bool:
        return bool((due := DueReminders.peek(state.run)) and due.by_item)

    def prepare(self, scope: Scope, run: Run) -> Moves:
        """Of several that came due while no process ran, only the latest is sent."""
        for item in run.pending:
            numbers = [
                number for number, at in DueReminders.of(run).by_item.get(item.id, ()) if at <= scope.now
            ]
            if numbers and (item.expires_at is None or item.expires_at > scope.now):
                yield Reminded(item.id, numbers[-1])

    def alarms(self, run: Run) -> Iterable[float]:
        return [due[0][1] for due in DueReminders.of(run).by_item.values() if due]
