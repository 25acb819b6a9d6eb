"""What will become of a request, for an edge that must know before it sends one."""

from typing import Any

from stepwell.api.agent import AgentSpec
from stepwell.errors import WorkflowBusy
from stepwell.kernel.features.spooling.previews import is_large
from stepwell.kernel.features.typed_input.reading import is_structured
from stepwell.kernel.features.workflows.requests import WORKFLOW_IS_BUSY

__all__ = ["busy_workflow", "is_stored_as_sent", "is_structured"]


def busy_workflow() -> WorkflowBusy:
    """The refusal of a message to a workflow that has not finished."""
    return WorkflowBusy(WORKFLOW_IS_BUSY)


def is_stored_as_sent(agent: AgentSpec[Any], text: str) -> bool:
    """If not, the journal may hold a typed input or a preview in place of this text."""
    return not (agent.graph or agent.input_type or is_large(text))
