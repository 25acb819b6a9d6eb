"""`CallHandler`: pass a pending item or a result to the user's handler."""

import logging
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from stepwell.api.agent import AgentSpec
from stepwell.api.capability_state import NO_STATES, States
from stepwell.api.context import Context
from stepwell.api.functions.introspection import is_async_callable, takes
from stepwell.kernel.actions import CallHandler
from stepwell.kernel.core.state import State
from stepwell.kernel.features.capabilities.state import CapabilityState
from stepwell.kernel.format.config import Handler
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.run_result import RunResult
from stepwell.kernel.inputs import HandlerReturned
from stepwell.runtime.performers import user_code

log = logging.getLogger("stepwell")


def hosts(agents: Mapping[str, AgentSpec], request: RunRequest, kind: Handler) -> list[AgentSpec]:
    """The agents whose handlers hear of this run. All above it hear of an item. None hears a tool run end."""
    if request._aside_of:  # One that ends before its agent is loaded has not yet dropped its handlers.
        return []
    above = request._agents_above if kind == "on_pending" else ()
    names = (
        [] if request.tool_to_run and kind == "on_finished" else [request.agent_id or "", *reversed(above)]
    )
    found = [agents[name] for name in names if name in agents and kind in agents[name].handlers]
    return [x for n, x in enumerate(found) if all(x.handlers[kind] != y.handlers[kind] for y in found[:n])]


async def call(agents: Mapping[str, AgentSpec], action: CallHandler, state: State) -> HandlerReturned:
    kind: Handler = "on_pending" if action.item else "on_finished"
    errors = [await _call(agent, kind, action, state) for agent in hosts(agents, action.terms, kind)]
    return HandlerReturned(action.id, next(filter(None, errors), None))


def _states(agent: AgentSpec, state: State) -> States:
    """`on_finished` may read the state of its agent's capabilities."""
    keys = {id(each.capability): each.name for each in agent.capabilities}
    return States((CapabilityState.peek(state) or CapabilityState()).values, keys, is_read_only=True)


async def _call(agent: AgentSpec, kind: Handler, action: CallHandler, state: State) -> str | None:
    handler = agent.handlers[kind]
    subject = deepcopy(action.item or action.result)
    if agent.output and isinstance(subject, RunResult):
        subject = agent.output.attach(subject)
    key = action.item.id if action.item else action.run_id
    key += f"-r{action.item.reminder}" if action.item and action.item.reminder else ""
    states = NO_STATES if action.item else _states(agent, state)
    ctx: Context[Any] = Context(
        thread=state.thread, run_id=action.run_id, idempotency_key=key, _request=action.terms, _states=states
    )
    arguments = (subject,) if takes(handler, 1) else (ctx, subject)
    deps = agent.deps if len(arguments) == 2 else None
    try:
        await user_code.call_hook(lambda: handler(*arguments), is_async_callable(handler), deps, ctx)
    except Exception as error:
        log.exception("`%s` of agent %r failed for %s", kind, agent.name, key)
        return user_code.describe(error)
    return None
