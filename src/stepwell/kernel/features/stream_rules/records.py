"""The records that this feature writes."""

from typing import Literal

from stepwell.kernel.format.messages import Message
from stepwell.kernel.format.model import Channel, Finish, Usage
from stepwell.kernel.format.records import BaseRecord
from stepwell.kernel.format.values import Value

StreamAction = Literal["stop", "retry", "pause", "mask", "report"]


class StreamMatch(Value, frozen=True):
    rule: str
    action: StreamAction
    channel: Channel = "text"
    excerpt: str = ""
    """What matched, with any masked text replaced."""
    guidance: str = ""


class StreamRuleFired(BaseRecord, frozen=True, tag="stream_rule_fired"):
    """A stream rule matched. After `stop` or `retry`, discard what the attempt streamed."""

    attempt: int
    match: StreamMatch
    usage: Usage = Usage()


class ReplyHeld(BaseRecord, frozen=True, tag="reply_held"):
    """A reply that waits for a person. It is not part of the conversation unless they approve."""

    message: Message
    usage: Usage
    finish: Finish = "complete"


class ReplyDiscarded(BaseRecord, frozen=True, tag="reply_discarded"):
    """The held reply was denied, or expired."""


StreamRuleRecord = StreamRuleFired | ReplyHeld | ReplyDiscarded
