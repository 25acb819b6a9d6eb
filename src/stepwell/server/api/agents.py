"""The agents that a client may name."""

from typing import Any

from fastapi import APIRouter

from stepwell.api.agent import AgentSpec
from stepwell.server.api.schemas import Agent, Page
from stepwell.server.caller import CurrentCaller

router = APIRouter(prefix="/agents", tags=["agents"])


@router.get("")
async def list_agents(caller: CurrentCaller) -> Page[Agent]:
    return Page(items=[_shown(agent) for agent in caller.server.agents.values()], next=None)


@router.get("/{agent}")
async def get_agent(caller: CurrentCaller, agent: str) -> Agent:
    return _shown(caller.agent(agent))


def _shown(agent: AgentSpec[Any]) -> Agent:
    return Agent(
        name=agent.name,
        description=agent.description,
        is_workflow=agent.graph is not None,
        input_schema=agent.input_type.schema if agent.input_type else None,
        output_schema=agent.output.schema if agent.output else None,
    )
