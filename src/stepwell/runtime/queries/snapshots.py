"""A copy of a thread, for a caller to read."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType

from stepwell.files import loading
from stepwell.kernel.features.capabilities.state import CapabilityState
from stepwell.kernel.features.workflows.state import NodeState, nodes_of
from stepwell.kernel.format.graph import NodeKind, NodeOutcome
from stepwell.kernel.format.messages import Message
from stepwell.kernel.format.values import Json
from stepwell.runtime.drive import journal
from stepwell.runtime.queries import lookup
from stepwell.stores.protocol import (
    RunFilter,
    RunInfo,
    Store,
    require_undeleted,
)


@dataclass(frozen=True)
class NodeInfo:
    """How one node of a workflow stands, in a snapshot's `nodes`."""

    kind: NodeKind
    status: str
    """`waiting` or `running`, and then `completed`, `failed`, `skipped` or `cancelled`."""
    needs: tuple[str, ...]
    output: Json
    error: str | None
    items: tuple[NodeOutcome | None, ...]
    """How each of its children ended, such as the items of a map. None for one that is at work."""


@dataclass(frozen=True)
class ThreadContextSnapshot:
    """A copy of a thread, from `runtime.snapshot`. Changing it does not change the thread."""

    thread: str
    messages: tuple[Message, ...]
    """The whole conversation, including turns that were compacted. Queued messages are not in it."""
    latest_run: RunInfo | None
    run_cache: Mapping[str, RunInfo]
    """All its runs, by id."""
    working_set: Mapping[str, Json]
    nodes: Mapping[str, NodeInfo]
    """The nodes of the current run's workflow, else of the last run's."""
    capability_state: Mapping[str, Mapping[str, Json]]
    """What each capability keeps in the thread, by the capability's name."""

    def to_openai(self) -> list[dict[str, Json]]:
        """`messages` in OpenAI's chat form, without a last turn whose calls are still open."""
        from stepwell.runtime import formats

        return formats.to_openai(self._answered())

    def to_anthropic(self) -> list[dict[str, Json]]:
        """`messages` in Anthropic's form, without a last turn whose calls are still open."""
        from stepwell.runtime import formats

        return formats.to_anthropic(self._answered())

    def _answered(self) -> tuple[Message, ...]:
        """A last turn whose calls are still open is left out, since no provider would take it."""
        return self.messages[:-1] if self.messages and self.messages[-1].calls else self.messages


async def snapshot(store: Store, thread: str) -> ThreadContextSnapshot:
    view = await lookup.thread(store, thread)
    state = await journal.state_at(store, view)
    runs = await store.runs(RunFilter(thread=thread), None, sys.maxsize)
    latest = state.run or state.last
    messages = await loading.for_caller(store, thread, await journal.conversation(store, thread, state))
    await require_undeleted(store, thread, view.nonce)  # The runs and the files were read by its id alone.
    return ThreadContextSnapshot(
        thread,
        tuple(messages),
        view.run or next(iter(runs), None),
        MappingProxyType({run.id: run for run in runs}),
        MappingProxyType(state.working_set),
        MappingProxyType({name: _node_info(at) for name, at in (nodes_of(latest) if latest else {}).items()}),
        MappingProxyType(CapabilityState.of(state).values),
    )


def _node_info(at: NodeState) -> NodeInfo:
    output, error = (at.outcome.output, at.outcome.error) if at.outcome else (None, None)
    return NodeInfo(at.node.kind, at.status, at.needs, output, error, tuple(at.items))
