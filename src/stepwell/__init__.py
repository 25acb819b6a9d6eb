"""Stepwell: a durable runtime for LLM agents that do real things."""

from typing import TYPE_CHECKING

from stepwell.api.capability import Capability, Stop, Toolset
from stepwell.api.context import Context
from stepwell.api.memory import LongTermMemory
from stepwell.api.milestones import Milestone, Verifier
from stepwell.api.refs import Ref
from stepwell.api.rules import Rule
from stepwell.api.stream_rules import StreamRule
from stepwell.api.tool import tool
from stepwell.errors import StepwellError, ToolError
from stepwell.kernel.features.spending.budgets import Budget
from stepwell.kernel.format.config import Limits, Overrides
from stepwell.kernel.format.grants import Grant
from stepwell.kernel.format.memory import Memory
from stepwell.kernel.format.messages import File, Image, Message
from stepwell.kernel.format.model import ModelSettings, ProviderTool, ToolSchema
from stepwell.kernel.format.pending import Answer, Approve, Deny, Pending, Retry
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.results import (
    ActionResult,
    ApprovalRequest,
    Error,
    NeedApproval,
    NeedClarification,
    RetryableError,
    Success,
)
from stepwell.kernel.format.run_result import RunResult
from stepwell.kernel.format.states import LoopState
from stepwell.lazy import on_first_use
from stepwell.memory.reranking import CrossEncoder
from stepwell.runtime.agent import Agent, Workflow
from stepwell.runtime.inbox import open_inbox
from stepwell.runtime.maintenance.erasing import Erased
from stepwell.runtime.owners.usage import UsageRow
from stepwell.runtime.queries.snapshots import ThreadContextSnapshot
from stepwell.runtime.runtime import Runtime
from stepwell.stores.protocol import Caps, RunInfo, Schedule, ThreadInfo
from stepwell.version import __version__

if TYPE_CHECKING:
    from stepwell.files.reading import extract_text
    from stepwell.runtime.schedules.follow_ups import schedule_follow_up
    from stepwell.toolsets.knowledge.toolset import Knowledge
    from stepwell.toolsets.skills.toolset import Skills
else:
    __getattr__ = on_first_use(
        __name__,
        {
            "Knowledge": "stepwell.toolsets.knowledge.toolset",
            "Skills": "stepwell.toolsets.skills.toolset",
            "extract_text": "stepwell.files.reading",
            "schedule_follow_up": "stepwell.runtime.schedules.follow_ups",
        },
    )

__all__ = [
    "ActionResult",
    "Agent",
    "Answer",
    "ApprovalRequest",
    "Approve",
    "Budget",
    "Capability",
    "Caps",
    "Context",
    "CrossEncoder",
    "Deny",
    "Erased",
    "Error",
    "File",
    "Grant",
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
    "ProviderTool",
    "Ref",
    "Retry",
    "RetryableError",
    "Rule",
    "RunInfo",
    "RunRequest",
    "RunResult",
    "Runtime",
    "Schedule",
    "Skills",
    "StepwellError",
    "Stop",
    "StreamRule",
    "Success",
    "ThreadContextSnapshot",
    "ThreadInfo",
    "ToolError",
    "ToolSchema",
    "Toolset",
    "UsageRow",
    "Verifier",
    "Workflow",
    "__version__",
    "extract_text",
    "open_inbox",
    "schedule_follow_up",
    "tool",
]
