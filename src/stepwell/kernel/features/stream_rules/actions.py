"""The actions that this feature asks of a driver, and the inputs that it takes."""

from stepwell.kernel.features.stream_rules.records import StreamMatch
from stepwell.kernel.format.mail import BaseInput
from stepwell.kernel.format.model import Usage


class StreamMatched(BaseInput, frozen=True, tag="stream_matched"):
    """A stream rule has matched what the model is writing."""

    action_id: str
    match: StreamMatch
    usage: Usage = Usage()
    """The usage of the model call so far, which counts if the match cuts it off."""
