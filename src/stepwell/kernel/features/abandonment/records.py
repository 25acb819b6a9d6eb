"""The records that this feature writes."""

from stepwell.kernel.format.records import BaseRecord


class RunAbandoned(BaseRecord, frozen=True, tag="run_abandoned"):
    """The run's caller has stopped waiting for it.

    With `is_over`, the run waits for a person and is no longer abandoned.
    """

    run_id: str
    is_over: bool = False


AbandonmentRecord = RunAbandoned
