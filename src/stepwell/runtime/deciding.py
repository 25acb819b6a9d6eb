"""Puts a request's decisions into its batch: the items that they close, their votes and their grants."""

import sys

from msgspec.structs import replace

from stepwell.errors import UsageError
from stepwell.kernel.calls.approvals import is_first
from stepwell.kernel.format.grants import grant_from
from stepwell.kernel.format.pending import Approve, Decision, is_only_a_vote
from stepwell.kernel.format.values import storable
from stepwell.kernel.inputs import Decided
from stepwell.kernel.records import PendingClosed
from stepwell.runtime.drive import mailbox
from stepwell.stores.protocol import Batch, PendingRow, Store


async def add_to(
    batch: Batch, store: Store, thread: str | None, decided: list[tuple[Decision, PendingRow]], now: float
) -> None:
    for decision, row in decided:
        _decide(batch, thread, decision, row, now)
    for grant in batch.granted:  # It also answers what the tree is being asked just now.
        root = next(row.item.root for _, row in decided if row.item.id == grant.id)
        for item in await store.pending(root, None, None, sys.maxsize):
            if grant._covers_item(item) and all(closed.item_id != item.id for closed in batch.closed):
                _decide(batch, root, Approve(item.id, by=grant.by), PendingRow(item), now)


def _decide(batch: Batch, thread: str | None, decision: Decision, row: PendingRow, now: float) -> None:
    item = next((voted for voted in reversed(batch.voted) if voted.id == row.item.id), row.item)
    if thread not in (item.root, item.thread):
        raise UsageError(f"{item.id} is not an item of thread {thread!r}. Decide it on its own thread.")
    closed = row.closed or next((closed for closed in batch.closed if closed.item_id == item.id), None)
    grants = [grant_from(decision, item, now)] if isinstance(decision, Approve) and decision.always else []
    if not is_first(decision, item, closed, now):
        return
    if is_only_a_vote(item, decision):
        batch.voted.append(storable(replace(item, votes=(*item.votes, decision.by))))
    else:
        batch.closed.append(PendingClosed(item.id, "decided", storable(decision), at=now))
        batch.granted += storable(grants)
    batch.sent.append(mailbox.letter(item.thread, Decided(decision)))
