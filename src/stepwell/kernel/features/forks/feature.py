"""What a fork takes from each feature."""

from collections.abc import Sequence

from msgspec.structs import replace

from stepwell.kernel.core import history
from stepwell.kernel.core.feature import Feature, Moves
from stepwell.kernel.core.history import keep_unknown
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.slices import Slice
from stepwell.kernel.core.state import State
from stepwell.kernel.errors import IllegalInput
from stepwell.kernel.features.backups.feature import BEFORE_THE_FORK, RestoredRuns
from stepwell.kernel.features.capabilities.records import HooksForked
from stepwell.kernel.features.capabilities.results import unscreened_ids, without_unscreened
from stepwell.kernel.features.capabilities.state import CapabilityState, Unseen, unchecked_parts
from stepwell.kernel.features.children import unknown_outcomes
from stepwell.kernel.features.children.state import ChildExports, Export
from stepwell.kernel.features.compaction.records import Compacted
from stepwell.kernel.features.compaction.state import Compaction
from stepwell.kernel.features.forks.actions import Fork
from stepwell.kernel.features.forks.records import ThreadForked
from stepwell.kernel.features.memory.state import ThreadMemory
from stepwell.kernel.features.rewinds.feature import DroppedEffects, tell_of_effects
from stepwell.kernel.features.spooling.feature import Spools
from stepwell.kernel.features.spooling.records import TextSpooled
from stepwell.kernel.features.workspace.records import FilesSet
from stepwell.kernel.features.workspace.state import WorkspaceState, versions_of
from stepwell.kernel.format import notices
from stepwell.kernel.format.messages import Message
from stepwell.kernel.format.records import (
    MarkedUntrusted,
    MessagesAdded,
    RequestAccepted,
    RunStarted,
    StateChanged,
)
from stepwell.kernel.format.results import StateChange
from stepwell.kernel.format.status import StatusDetails
from stepwell.kernel.format.trees import Lineage


class Forked(Slice):
    above: Lineage | None = None


def fork_of(state: State, whole: Sequence[Message], latest: State | None = None) -> Fork:
    """What a fork takes. Calls of unknown outcome come without their keys, so a repeat waits for a person.

    `latest` is the source as it is now. Going back in time undoes nothing that may have been done since.
    """
    latest = latest or state
    unknown_calls = (state.unknown_by_call | unknown_outcomes.so_far(latest)).values()
    return Fork(
        state.thread,
        state.agent,
        tuple(without_unscreened(state, whole)),
        # With messages still queued, some of these ids would name messages that the fork lacks.
        () if state.added or state.queue else tuple(sorted(state.message_ids)),
        dict(state.working_set),
        tuple(
            replace(unknown, effect="write", idempotency_key="", action_id="") for unknown in unknown_calls
        ),
        {ref: size for ref, size in Spools.of(state).sizes.items() if ref not in unscreened_ids(state)},
        Compaction.of(state).summary,
        state.turns[0].parts if Compaction.of(state).summary else (),
        state.first_turn,
        Compaction.of(state).head_parts,
        {key: export.value for key, export in ChildExports.of(state).shadowed.items()},
        _seen_by_hooks(state, whole),
        {name: dict(values) for name, values in CapabilityState.of(state).values.items()},
        tuple(DroppedEffects.of(state).tools),
        versions_of(state),
        state.untrusted_sources,
        _above(state) or _above(latest),
        bool(RestoredRuns.of(latest).ids),
    )


def _above(state: State) -> Lineage | None:
    if not ((run := state.run or state.last) and (lineage := run.request.lineage)):
        return Forked.of(state).above
    return Lineage(
        root="",
        agents=lineage.agents,
        locked=lineage.locked,
        working_set=lineage.working_set,
        withheld=lineage.withheld,
        views=lineage.views,
    )


def _seen_by_hooks(state: State, whole: Sequence[Message]) -> HooksForked | None:
    if not state.profile.hooks:
        return None
    end = (len(whole) - 1, len(notices.disclaimed(whole[-1]).parts)) if whole else (0, 0)
    return HooksForked(min(unchecked_parts(state), default=end), tuple(Unseen.of(state).calls))


def on_fork(scope: Scope, event: Fork) -> Moves:
    if scope.state.seq != 1:
        raise IllegalInput("only a new thread can be a fork")
    yield ThreadForked(
        event.source,
        event.agent,
        event.working_set,
        event.doubts,
        event.shadowed,
        event.dropped_effects,
        event.above,
        event.is_restored,
    )
    if event.untrusted:  # Before the messages, since this thread may be forked at those.
        yield MarkedUntrusted(event.untrusted)
    if event.capability_state:
        yield StateChanged({name: StateChange(values) for name, values in event.capability_state.items()})
    for ref, size in event.spools.items():  # First, since this thread may be forked at its messages.
        yield TextSpooled(ref, size)
    yield MessagesAdded(history.mend(scope.state, event.messages), event.message_ids)
    if event.summary:
        opening = Message("user", event.head[:1]).text.removesuffix(event.summary)
        task, rest = event.head[1 : event.head_parts], event.head[event.head_parts :]
        yield Compacted("summarise", event.first_turn + 1, opening, event.summary, task, rest=rest)
    if event.hooks:
        yield event.hooks
    yield from tell_of_effects(scope.state)
    if event.files.names:
        placed = len(WorkspaceState.of(scope.state).attachments) if event.files.current else 0
        yield FilesSet(replace(event.files, tree=scope.state.nonce), placed)


def thread_forked(state: State, record: ThreadForked) -> None:
    state.agent, ThreadMemory.of(state).scoped_from = record.agent, 0
    state.working_set.update(record.working_set)
    if record.shadowed:
        ChildExports.of(state).shadowed = {key: Export("", value) for key, value in record.shadowed.items()}
    keep_unknown(state, record.doubts)
    if record.dropped_effects:
        DroppedEffects.of(state).tools = list(record.dropped_effects)
    if record.above:
        Forked.of(state).above = record.above
    if record.is_restored:
        RestoredRuns.of(state).ids.add(BEFORE_THE_FORK)


def request_accepted(state: State, record: RequestAccepted) -> None:
    if record.request._above:
        Forked.of(state).above = record.request._above


def run_started(state: State, record: RunStarted) -> None:
    if forked := Forked.peek(state):
        state.active_run.request = replace(state.active_run.request, _above=forked.above)


class Forks(Feature[Scope]):
    folds = {ThreadForked: thread_forked, RequestAccepted: request_accepted, RunStarted: run_started}
    rules = {Fork: on_fork}

    def is_used(self, state: State) -> bool:
        return Forked.peek(state) is not None

    def describe(self, status: StatusDetails, state: State) -> StatusDetails:
        above = state.run.request._above if state.run else Forked.of(state).above
        return replace(status, top_agent=above.agents[0]) if above and above.agents else status
