"""What will become of a request, for an edge that must know before it sends one."""

from typing import Any

from stepwell.api.agent import AgentSpec
from stepwell.errors import ThreadBusy
from stepwell.kernel.features.spooling.previews import is_large
from stepwell.kernel.features.typed_input.reading import is_structured
from stepwell.kernel.features.workflows.requests import WORKFLOW_IS_BUSY, is_chat

__all__ = ["busy_workflow", "is_busy_workflow", "is_chat", "is_stored_as_sent", "is_structured"]


def busy_workflow() -> ThreadBusy:
    """The refusal of a message to a workflow that has not finished."""
    return ThreadBusy(WORKFLOW_IS_BUSY)


def is_busy_workflow(error: BaseException) -> bool:
    return isinstance(error, ThreadBusy) and error.args == (WORKFLOW_IS_BUSY,)


def is_stored_as_sent(agent: AgentSpec[Any], text: str) -> bool:
    """Else the journal may hold a typed input, or a preview, instead of this text."""
    return not (agent.graph or agent.input_type or is_large(text))
