"""The records that this feature writes."""

from stepwell.kernel.format.records import BaseRecord


class AsideHeard(BaseRecord, frozen=True, tag="aside_heard"):
    """The model reads this exchange when it is next asked. That alone never makes it take a turn."""

    run_id: str
    question: str
    answer: str


class AsidesRead(BaseRecord, frozen=True, tag="asides_read"):
    """The exchanges that were waiting have joined the conversation."""


AsideRecord = AsideHeard | AsidesRead
