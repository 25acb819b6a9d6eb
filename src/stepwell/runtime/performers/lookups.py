"""The performer of each lookup: an action that no record marks, and that is safe to ask for again.

Each entry takes what it needs of the state at once, and returns the work to be done in a task.
"""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from stepwell.kernel import actions as a
from stepwell.kernel.core.state import State
from stepwell.kernel.inputs import Input
from stepwell.runtime.performers import hooks, memory, milestones, model, workspace
from stepwell.runtime.performers.binding import Binding
from stepwell.runtime.performers.tools import checking
from stepwell.stores.protocol import Store

Work = Callable[[], Coroutine[Any, Any, Input]]


def _check_calls(binding: Binding, action: a.CheckCalls, state: State, store: Store) -> Work:
    read_grants = partial(checking.grants_for, store, binding.action.terms, state.thread)
    return partial(checking.check, binding, action, binding.contexts(state), read_grants)


def _call_hooks(binding: Binding, action: a.CallHooks, state: State, store: Store) -> Work:
    return partial(hooks.call, binding, action, binding.contexts(state, may_write=True), store, state.thread)


def _summarise(binding: Binding, action: a.CompactMemory, state: State, store: Store) -> Work:
    return partial(model.ask_aside, binding, action, store.clock.now())


def _query_memory(binding: Binding, action: a.QueryMemory, state: State, store: Store) -> Work:
    return partial(memory.query, store, action, binding.agent, binding.redact)


LOOKUPS: dict[type, Callable[[Binding, Any, State, Store], Work]] = {
    a.CheckCalls: _check_calls,
    a.CallHooks: _call_hooks,
    a.CompactMemory: _summarise,
    a.QueryMemory: _query_memory,
    a.EvaluateMilestone: milestones.prepare,
    a.SettleFiles: workspace.settle,
}
