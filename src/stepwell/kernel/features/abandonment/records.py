"""What it stores."""

from stepwell.kernel.format.records import BaseRecord


class RunAbandoned(BaseRecord, frozen=True, tag="run_abandoned"):
    """Its caller has stopped waiting for it. That `is_over` once the run waits for a person."""

    run_id: str
    is_over: bool = False


AbandonmentRecord = RunAbandoned
