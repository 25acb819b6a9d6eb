"""The records that this feature writes."""

from stepwell.kernel.format.records import BaseRecord
from stepwell.kernel.format.values import Json


class InputAccepted(BaseRecord, frozen=True, tag="input_accepted"):
    """The run's input fits the `input_type`."""

    value: Json = None
    """None if it is the request's own `input`, unchanged."""


TypedInputRecord = InputAccepted
