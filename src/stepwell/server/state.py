"""What all requests to one server share."""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from stepwell.api.agent import AgentSpec
from stepwell.api.team import heirs, roster, with_checked_answers
from stepwell.runtime.edge import EdgeRuntime
from stepwell.runtime.queries import Caps
from stepwell.server import held_results
from stepwell.server.access import Access
from stepwell.server.limits import DEFAULT_CAPS
from stepwell.server.problems import Problem
from stepwell.server.redaction import Redaction


@dataclass
class ServerState:
    runtime: EdgeRuntime
    agents: Mapping[str, AgentSpec[Any]]
    """Those that a client may name. No sub-agent is among them, since it would escape its parent's rules."""
    access: Access
    client_may_set: Collection[str]
    caps: Caps = DEFAULT_CAPS
    is_open: bool = False
    open_streams: int = 0
    """Requests that wait for a result count too."""
    scheduling: asyncio.Lock = field(default_factory=asyncio.Lock)
    """It is held while an owner's schedules are counted and one is added."""

    @cached_property
    def roster(self) -> Mapping[str, AgentSpec[Any]]:
        """`agents`, with all the agents that they can start or hand over to."""
        return roster(self.agents.values())

    @cached_property
    def checked_agents(self) -> set[str]:
        return with_checked_answers(self.roster.values())

    @cached_property
    def screened_agents(self) -> set[str]:
        """Those whose calls may have a result that a guard holds back."""
        return held_results.agents_with_them(self.roster.values())

    @cached_property
    def redaction(self) -> Redaction:
        """That of all agents. It is for ids, which are looked up before their agent is known."""
        return Redaction(self.roster.values())

    def redaction_of(self, agent: str | None) -> Redaction:
        """It includes those that the agent can hand over to, so a handoff changes no fingerprint."""
        names = heirs([self.roster[agent]]) if agent is not None and agent in self.roster else ()
        return Redaction(self.roster[name] for name in sorted(names))

    def require_open(self) -> None:
        if not self.is_open:
            raise Problem(
                503, "The server is not running. If it is mounted, give its `lifespan` to your app."
            )
