"""The state machine, for people who bring their own I/O. `examples/sync_driver.py` is a whole driver."""

from stepwell.kernel import actions, inputs, records
from stepwell.kernel.actions import Action
from stepwell.kernel.core.transitions import TRANSITIONS
from stepwell.kernel.errors import IllegalInput
from stepwell.kernel.format.codec import decode, encode
from stepwell.kernel.format.config import Config, ToolSpec
from stepwell.kernel.format.messages import Message, ToolCall
from stepwell.kernel.format.model import ModelFault, ModelReply, ToolSchema
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.results import ActionResult, Fault
from stepwell.kernel.format.states import LoopState
from stepwell.kernel.inputs import Input
from stepwell.kernel.machine import Kernel
from stepwell.kernel.records import Record

__all__ = [
    "TRANSITIONS",
    "Action",
    "ActionResult",
    "Config",
    "Fault",
    "IllegalInput",
    "Input",
    "Kernel",
    "LoopState",
    "Message",
    "ModelFault",
    "ModelReply",
    "Record",
    "RunRequest",
    "ToolCall",
    "ToolSchema",
    "ToolSpec",
    "actions",
    "decode",
    "encode",
    "inputs",
    "records",
]
