"""The records that this feature writes."""

from stepwell.kernel.format.records import BaseRecord


class Reminded(BaseRecord, frozen=True, tag="reminded"):
    """`on_pending` is owed this item again. `number` counts the agent's reminders from 1."""

    item_id: str
    number: int


ReminderRecord = Reminded
