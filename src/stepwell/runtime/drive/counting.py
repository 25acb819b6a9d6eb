"""Carries the usage in a thread's records to the store's table of usage."""

import logging

from stepwell.errors import NotFound, UnreadableRecord
from stepwell.kernel.core.state import State
from stepwell.kernel.features.spending.tally import SPENDING, Spent, Tally
from stepwell.kernel.records import Record
from stepwell.runtime.drive import journal
from stepwell.stores.protocol import Append, Claim, Store

log = logging.getLogger("stepwell")


async def spent_between(store: Store, thread: str, after: int, head: int) -> list[Spent]:
    """What cannot be read is not counted. It must not keep a thread from running, or from being deleted."""
    calls: list[Spent] = []
    try:
        state, _ = await journal.restore(store, thread, after)
        tally = Tally(state)
        async for page in journal.pages(store, thread, state.nonce, after, head):
            calls += tally.count(journal.to_record(thread, entry, tally.seq + 1) for entry in page)
    except UnreadableRecord as error:
        log.warning("Some usage is not counted: %s", error)
    except NotFound:  # Whoever deleted it has counted it.
        return []
    return calls


class Counter:
    """An owner's call is counted in the commit that records it.

    With no owner, calls are counted together when the thread's status changes, which keeps that work out of
    each step. The store notes how far it has counted, so whoever takes over after a crash counts the rest.
    """

    def __init__(self, claim: Claim, state: State, behind: list[Spent]) -> None:
        self._is_eager, self._counted = claim.owner is not None, claim.counted
        self._tally, self._behind = Tally(state), behind
        self._records: list[Record] = []

    def add_to(self, append: Append, records: list[Record]) -> None:
        """Call it once for each commit.

        After one that fails, the thread is claimed again, with a new counter.
        """
        self._records += records
        is_due = append.details or append.snapshot or append.release != "no"
        if is_due or (self._is_eager and (self._behind or not SPENDING.isdisjoint(map(type, records)))):
            append.spent = [*self._behind, *self._tally.count(self._records)]
            self._behind, self._records = [], []
            if append.spent or (append.release != "no" and self._tally.seq > self._counted):
                append.counted = self._counted = self._tally.seq
