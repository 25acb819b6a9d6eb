"""An agent that passes its message to a remote agent, and answers with the result."""

import sys

from stepwell import Agent
from stepwell.a2a import RemoteAgent
from stepwell.models import ToolResult
from stepwell.testing import FunctionModel, call


def relay(request):
    last = request.messages[-1]
    results = [part.text for part in last.parts if isinstance(part, ToolResult)]
    return results[0] if results else call("far", task=last.text)


def desk(url, agent_options=None, **options):
    remote = RemoteAgent(url, name="far", description="Works far away.", **options)
    return Agent(FunctionModel(relay), name="desk", subagents=[remote], **(agent_options or {}))


if __name__ == "__main__":
    desk(sys.argv[1]).run_sync("slow", thread="t", store="desk.db")
