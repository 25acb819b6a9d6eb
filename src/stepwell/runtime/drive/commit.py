"""What a session has not committed yet, and the one batch that commits it."""

import logging
from dataclasses import dataclass, field

from stepwell.kernel import actions as a
from stepwell.kernel import inputs as i
from stepwell.kernel import records as r
from stepwell.kernel.core.state import State
from stepwell.runtime.drive import indexing, journal
from stepwell.runtime.drive.projection import enclose, project
from stepwell.stores.protocol import Append, Batch, Store

log = logging.getLogger("stepwell")
_OF_ANY_STEP = frozenset({a.RequestModel, a.ExecuteTools})
"""A commit performs no part of these."""


@dataclass(slots=True)
class Uncommitted:
    records: list[r.Record] = field(default_factory=list)
    actions: list[a.Action] = field(default_factory=list)
    """They are performed only after the commit."""
    mail_ids: list[int] = field(default_factory=list)
    """This mail has been fed to the kernel. It stays in the mailbox until the commit."""
    results: list[i.Input] = field(default_factory=list)
    """They have been fed to the kernel, and are fed again if the commit fails."""

    async def as_batch(
        self, store: Store, append: Append, state: State, now: float, *, is_first_of_epoch: bool
    ) -> tuple[Batch, list[str]]:
        """The batch, and the other threads of the tree that it sends mail to."""
        after = state.seq - len(self.records)
        append.taken, append.entries = self.mail_ids, journal.to_entries(self.records, after, append.epoch)
        # An epoch's first records are synced, so that no epoch, and so no cursor, is ever used twice.
        batch = Batch(sync=bool(self.mail_ids) or (is_first_of_epoch and bool(self.records)), append=append)
        project(self.records, after, append, batch)
        indexing.add_to(append, self.records, state)
        if _OF_ANY_STEP.issuperset(map(type, self.actions)):
            return batch, []
        actions = [x for x in self.actions if type(x) is not a.SendMail or await _can_reach(store, x, batch)]
        return batch, enclose(actions, append.thread, now, batch)

    def mark_committed(self, state: State) -> None:
        """A result that is still being spooled has no record yet, so it is kept."""
        self.records, self.mail_ids = [], []
        if state.run and state.run.calls and i.ToolReturned in map(type, self.results):
            still_open = state.run.open_actions()
            self.results = [
                x for x in self.results if type(x) is i.ToolReturned and x.action_id in still_open
            ]
        else:
            self.results = []


async def _can_reach(store: Store, mail: a.SendMail, batch: Batch) -> bool:
    """Its thread may have been deleted, and another may have that id by now."""
    if (meant := mail.addressee) is None:
        return True
    view = await store.view(mail.thread)
    if view is None or view.info.owner != meant.owner or meant.nonce not in ("", view.nonce):
        return False
    batch.nonces[mail.thread] = view.nonce
    return True


def log_records(thread: str, records: list[r.Record]) -> None:
    for record in records:
        match record:
            case r.RunStarted():
                log.info("Thread %r: run %s started", thread, record.run_id)
            case r.Recovered():
                log.info("Thread %r: recovering work that another process left", thread)
            case r.PendingOpened(item=item):
                log.info("Thread %r: waiting on %s (%s of %s)", thread, item.id, item.kind, item.subject)
            case r.RunEnded(reason=reason):
                log.info("Thread %r: run %s %s (%s)", thread, record.run_id, reason.status, reason)
