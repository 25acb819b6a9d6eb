"""The live objects behind one run's `Config`, and the contexts that its user's code is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from stepwell.api.agent import AgentSpec
from stepwell.api.attaching import InEffect, workspace_in
from stepwell.api.capability_state import NO_STATES, States
from stepwell.api.context import Context
from stepwell.api.deps import DepsFactory
from stepwell.api.functions.signature import Bound
from stepwell.api.redaction import redactor_of
from stepwell.api.rules import Rule
from stepwell.api.tool import Tool
from stepwell.kernel.actions import LoadAgent
from stepwell.kernel.core.state import State
from stepwell.kernel.features.capabilities.state import CapabilityState
from stepwell.kernel.format.config import Config
from stepwell.kernel.format.messages import Message
from stepwell.kernel.format.run_result import FINAL_TOOL, INPUT_CHECK
from stepwell.models import Model, resolve
from stepwell.runtime.performers.metering import Meter

MakeContext = Callable[..., Context[Any]]


@dataclass
class Binding:
    chain: list[AgentSpec]
    """The agent, then those above it in its tree, from the top."""
    capabilities: list[InEffect]
    action: LoadAgent
    config: Config
    tools: dict[str, Tool[..., Any]]
    tool_levels: dict[str, int]
    """For each tool that a capability brought, the place in the chain of that capability's agent."""
    models: dict[str, Model]
    checked: dict[str, Bound] = field(default_factory=dict)
    """The arguments that the latest check made, by call, for the one attempt that follows it."""
    meter: Meter | None = None
    """It is set while a session holds a thread that has an owner."""
    _rules: dict[str, list[tuple[Rule, int]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.agent = self.chain[0]
        self.wrappers = [wrapper for each in self.capabilities if (wrapper := each.hook("around_tool"))]
        self.screens_results = any(each.hook("on_result") for each in self.capabilities)
        self.redact = redactor_of(self.chain) if self.capabilities else None
        self.redacted_turns: dict[int, tuple[Message, Message]] = {}
        """Each turn of the latest request by its `id`, as it is and as the model was sent it."""
        whole = [each.attached.capability for each in self.capabilities if each.is_whole]
        self.workspace = workspace_in(each.attached for each in self.capabilities if each.is_whole)
        self.stream_rules = (*self.agent.stream_rules, *(rule for x in whole for rule in x.stream_rules))

    def model(self, name: str) -> Model:
        return self.models.get(name) or resolve(name)

    def deps_of(self, tool: str) -> DepsFactory | None:
        return self.chain[self.tool_levels.get(tool, 0)].deps

    def rules(self, name: str) -> list[tuple[Rule, int]]:
        """The rules that cover a tool, each with the place of its agent in the chain."""
        if name == INPUT_CHECK or (name == FINAL_TOOL and self.agent.output):
            return []
        if self.agent.is_remote:  # Rules judge starting it. Its steps only carry what it and the model said.
            return [(Rule.allow(despite_untrusted=True), 0)]
        if name not in self._rules:
            own = self.tools[name].rules if name in self.tools else ()
            # A tool that goes by an alias must not slip past a rule that guards its real name.
            others = self.tools[name].other_names if name in self.tools else ()
            self._rules[name] = [(rule, self.tool_levels.get(name, 0)) for rule in own] + [
                (rule, level)
                for level, agent in enumerate(self.chain)
                for rule in agent.rules
                if rule.covers(name) or (rule.verdict != "allow" and any(map(rule.covers, others)))
            ]
        return self._rules[name]

    def serves(self, action: LoadAgent) -> bool:
        # Another holder may have given the run its instructions meanwhile.
        agrees = action.instructions in (None, self.config.instructions)
        return agrees and (self.action.run_id, self.action.terms) == (action.run_id, action.terms)

    def contexts(self, state: State, *, may_write: bool = False) -> MakeContext:
        return contexts(self.action, self.capabilities, state, may_write=may_write)


def contexts(
    action: LoadAgent, capabilities: Sequence[InEffect], state: State, *, may_write: bool = False
) -> MakeContext:
    """The contexts that it makes share one view of the capabilities' state, as that is now."""
    states = NO_STATES
    if capabilities:
        keys = {id(each.attached.capability): each.state_key for each in capabilities}
        states = States((CapabilityState.peek(state) or CapabilityState()).values, keys, not may_write)
    return partial(
        Context,
        thread=action.terms._aside_of or state.thread,
        run_id=action.run_id,
        _request=action.terms,
        _exports=state.working_set,
        _states=states,
    )
