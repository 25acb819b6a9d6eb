"""Stepwell: a durable runtime for LLM agents that do real things."""

from stepwell.agent.context import Context
from stepwell.agent.memory import LongTermMemory
from stepwell.agent.milestones import Milestone, Verifier
from stepwell.agent.refs import Ref
from stepwell.agent.rules import Rule
from stepwell.agent.stream_rules import StreamRule
from stepwell.agent.tool import tool
from stepwell.errors import StepwellError, ToolError
from stepwell.kernel.config import Limits, Overrides
from stepwell.kernel.memory import Memory
from stepwell.kernel.messages import Image, Message
from stepwell.kernel.model import ModelSettings, ToolSchema
from stepwell.kernel.pending import Answer, Approve, Deny, Pending, Retry
from stepwell.kernel.request import RunRequest
from stepwell.kernel.results import (
    ActionResult,
    ApprovalRequest,
    Error,
    NeedApproval,
    NeedClarification,
    RetryableError,
    Success,
)
from stepwell.kernel.run_result import RunResult
from stepwell.kernel.states import LoopState
from stepwell.memory.knowledge import Knowledge
from stepwell.memory.skills import Skills
from stepwell.runtime.agent import Agent, Workflow
from stepwell.runtime.inbox import open_inbox
from stepwell.runtime.runtime import Runtime
from stepwell.runtime.snapshots import ThreadContextSnapshot
from stepwell.stores.protocol import RunInfo, ThreadInfo
from stepwell.version import __version__

__all__ = [
    "ActionResult",
    "Agent",
    "Answer",
    "ApprovalRequest",
    "Approve",
    "Context",
    "Deny",
    "Error",
    "Image",
    "Knowledge",
    "Limits",
    "LongTermMemory",
    "LoopState",
    "Memory",
    "Message",
    "Milestone",
    "ModelSettings",
    "NeedApproval",
    "NeedClarification",
    "Overrides",
    "Pending",
    "Ref",
    "Retry",
    "RetryableError",
    "Rule",
    "RunInfo",
    "RunRequest",
    "RunResult",
    "Runtime",
    "Skills",
    "StepwellError",
    "StreamRule",
    "Success",
    "ThreadContextSnapshot",
    "ThreadInfo",
    "ToolError",
    "ToolSchema",
    "Verifier",
    "Workflow",
    "__version__",
    "open_inbox",
    "tool",
]
