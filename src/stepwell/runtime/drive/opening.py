"""Taking a thread up: restoring its state, and finding which results this process already has for it."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from stepwell.kernel import inputs as i
from stepwell.kernel.core.state import State
from stepwell.runtime.drive import journal, late_results
from stepwell.runtime.performers.binding import Binding
from stepwell.runtime.performers.tools.execution import left_running
from stepwell.stores.protocol import Claim, Store

RESULTS = (i.ModelReturned, i.ModelRaised, i.CallRefused, i.ToolReturned, i.Reconciled, i.HandlerReturned)
"""The inputs that end an action."""
KEPT_UNTIL_COMMITTED = (*RESULTS, i.StreamMatched, i.ToolSpoke)
_ANSWERS = (*KEPT_UNTIL_COMMITTED, i.ModelStreamed)


class Warm(NamedTuple):
    """A thread as this runtime last left it, which spares reading its journal again."""

    state: State
    incarnation: int
    epoch: int
    snapshot_seq: int
    binding: Binding | None


async def restore(
    store: Store, thread: str, claim: Claim, warm: Warm | None
) -> tuple[State, int, Binding | None]:
    """The state, the seq of its latest snapshot, and its binding if nobody else has had the thread since."""
    unchanged = (claim.incarnation, claim.epoch - 1, claim.head)
    if warm and (warm.incarnation, warm.epoch, warm.state.seq) == unchanged:
        return warm.state, warm.snapshot_seq, warm.binding
    # Workers take turns at the parent of a large map, which would otherwise be restored whole each time.
    if (
        warm
        and warm.incarnation == claim.incarnation
        and claim.head - warm.state.seq < journal.SNAPSHOT_RECORDS
    ):
        seq = warm.state.seq
        if await store.seek(thread, warm.epoch, seq) == seq:
            await journal.catch_up(store, thread, warm.state, claim.head, claim.nonce)
            return warm.state, warm.snapshot_seq, None
    return *await journal.restore(store, thread, claim.head), None


def awaited_actions(state: State) -> set[str]:
    return {*(state.run.open_actions() if state.run else ()), *(due.action.id for due in state.outbox)}


def sort_inputs(
    inputs: Collection[i.Input], awaited: set[str], in_flight: Iterable[str], store: Store, nonce: str
) -> tuple[list[i.Input], list[i.Input]]:
    """The answers that the journal still waits for, and the results of calls that it has given up."""
    late: list[i.Input] = [x for x in inputs if type(x) is i.ToolReturned and x.action_id not in awaited]
    in_hand: list[i.Input] = [x for x in inputs if isinstance(x, _ANSWERS) and x.action_id in awaited]
    in_hand += left_running(awaited.difference(in_flight))
    in_hand += [x for x in late_results.carried(store, nonce) if x.action_id in awaited]
    return in_hand, late
