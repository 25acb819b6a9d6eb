"""The records that this feature writes."""

from stepwell.kernel.format.records import BaseRecord


class AsideHeard(BaseRecord, frozen=True, tag="aside_heard"):
    """The model reads this exchange when it is next asked. That alone never makes it take a turn."""

    run_id: str
    question: str
    answer: str
    senders: tuple[str, ...] = ()
    """They count among the requesters of the run that reads it, since their words may sway it."""


class AsidesRead(BaseRecord, frozen=True, tag="asides_read"):
    """The exchanges that were waiting have joined the conversation."""


AsideRecord = AsideHeard | AsidesRead
