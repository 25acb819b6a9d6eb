"""`Queries`: everything that the command and the server read, so that neither holds a store or a state."""

from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from stepwell.errors import NotFound, UnreadableRecord
from stepwell.files import loading
from stepwell.kernel import records as r
from stepwell.kernel.assembly import features_for
from stepwell.kernel.core.state import State
from stepwell.kernel.features.files.feature import ThreadFiles
from stepwell.kernel.features.workspace.state import versions_of
from stepwell.kernel.format.files import File
from stepwell.kernel.format.grants import Grant
from stepwell.kernel.format.mail import MailItem
from stepwell.kernel.format.messages import Message
from stepwell.kernel.format.model import ModelRequest
from stepwell.kernel.format.pending import Pending
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.run_result import Output, RunResult
from stepwell.kernel.format.validation import check_id
from stepwell.kernel.loop import turns
from stepwell.runtime.drive import journal, mailbox
from stepwell.runtime.queries import (
    exchanges,
    file_steps,
    limits,
    lookup,
    nodes,
    results,
    rewind_points,
    status,
    tree,
)
from stepwell.stores.protocol import (
    Backlog,
    GrantFilter,
    Holder,
    ItemPlace,
    PendingRow,
    RootedItem,
    RunInfo,
    Schedule,
    Store,
    ThreadView,
)

_ITEMS_AT_ONCE = 250
_AFTER_ALL_UPLOADS = 500
"""The first request is among this many records, even if the most uploads that may wait came before it."""


class RecordPage(NamedTuple):
    records: list[r.Record]
    has_earlier: bool
    has_later: bool


class Queries:
    """A method named `find_...` gives None for what is not there. The others raise `NotFound`."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def now(self) -> float:
        return self._store.clock.now()

    async def find_schedule(self, name: str, owner: str | None) -> Schedule | None:
        return await self._store.schedules.find(owner, name)

    async def backlog(self) -> Backlog:
        return await self._store.backlog()

    async def holders(self) -> list[Holder]:
        return await self._store.holders()

    # Threads.

    async def find_thread(self, thread: str) -> ThreadView | None:
        return await self._store.view(thread)

    async def thread(self, thread: str) -> ThreadView:
        return await lookup.thread(self._store, thread)

    async def again(self, view: ThreadView) -> ThreadView:
        return await lookup.again(self._store, view)

    async def thread_of(self, run: RunInfo) -> ThreadView:
        return await lookup.thread_of(self._store, run)

    async def mail(self, thread: str) -> list[MailItem]:
        return mailbox.read(thread, await self._store.mail(thread))

    async def opening(self, view: ThreadView) -> RunRequest | None:
        """The first request, or the first messages that were added. A damaged or deleted one has none."""
        try:
            records = [record async for record in self.records(view, 2, 4)]
            if records and isinstance(records[0], r.FilesChanged):
                records = [record async for record in self.records(view, 2, _AFTER_ALL_UPLOADS)]
        except (NotFound, UnreadableRecord):
            return None
        for record in records:
            if isinstance(record, r.RequestAccepted):
                return record.request
            if isinstance(record, r.MessagesAdded):
                return RunRequest(view.info.id, record.messages) if record.messages else None
        return None

    async def is_fork(self, thread: str) -> bool:
        records = self.records(await self.thread(thread), 2, 2)
        return any([isinstance(record, r.ThreadForked) async for record in records])

    async def conversation(self, view: ThreadView) -> list[Message]:
        return await journal.conversation(self._store, view.info.id, await self._state(view))

    async def message_ids(self, view: ThreadView) -> set[str]:
        return (await self._state(view)).message_ids

    async def exchanges(self, thread: str) -> list[exchanges.Exchange]:
        # The mail is read before the journal's length, so that none is missed on its way there.
        view, mail = await self.thread(thread), await self.mail(thread)
        return await exchanges.read(self.records(view, 1, (await self.again(view)).head), mail)

    async def has_files(self, view: ThreadView) -> bool:
        return bool(versions_of(await self._state(view)).names)

    async def steps_on_files(
        self, view: ThreadView, last: int | None, limit: int
    ) -> tuple[list[file_steps.FileStep], int | None]:
        read = partial(self.records, view)
        return await file_steps.latest_first(read, view.head if last is None else min(last, view.head), limit)

    async def rewind_points(self, thread: str, count: int) -> list[rewind_points.RewindPoint]:
        """The points before the last `count` messages, latest first."""
        await self.thread(thread)
        found = []
        async with aclosing(rewind_points.latest_first(self._store, thread)) as points:
            async for point in points:
                found.append(point)
                if len(found) == count:
                    break
        return found

    async def dropped(self, view: ThreadView, runs: Iterable[RunInfo]) -> set[str]:
        """The ids of those among these runs of the thread that a rewind took out of the conversation."""
        ends = {run.id: run.ended_seq for run in runs if 0 < run.ended_seq < view.head}
        records = self.records(view, min(ends.values(), default=0), view.head)
        cuts = [record.cut async for record in records if isinstance(record, r.Rewound)]
        return {run_id for cut in cuts for run_id in cut.run_ids if run_id in ends}

    async def file(self, view: ThreadView, ref: str) -> File:
        """One of this thread's own files, with its `data`, or with its `url` if it was given as one."""
        if (file := ThreadFiles.of(await self._state(view)).by_ref.get(ref)) is None:
            raise NotFound(f"Thread {view.info.id!r} has no file {ref!r:.80}.")
        return await loading.load(self._store, view.info.id, replace(file, _text_size=0))

    async def model_request(self, view: ThreadView, cursor: str) -> tuple[str, ModelRequest] | None:
        """The model that was being asked at this cursor, and what it was sent."""
        state = await journal.state_at(self._store, view, cursor)
        if state.run is None or state.run.model_call_id is None:
            return None
        return state.profile.model(state.run.model_index), turns.render(state, state.run, features_for(state))

    async def nodes(self, view: ThreadView, paged: str | None, start: int) -> list[nodes.NodeStatus]:
        state = await self._state(view)
        return await nodes.read(self._store, run, paged, start) if (run := state.run or state.last) else []

    async def tree(self, view: ThreadView, *, full: bool, format_time: Callable[[float], str]) -> tree.Tree:
        return await tree.TreeReader(self._store, full, format_time).read(view)

    async def _state(self, view: ThreadView) -> State:
        return await journal.state_at(self._store, view)

    # Runs.

    async def find_run(self, run_id: str) -> RunInfo | None:
        return await lookup.find_run(self._store, run_id)

    async def run(self, run_id: str) -> RunInfo:
        """For a request that steered a run, this is the run that it joined."""
        return await lookup.run(self._store, run_id)

    async def latest_run(self, view: ThreadView) -> RunInfo | None:
        return await lookup.latest_run(self._store, view)

    async def latest_request(self, view: ThreadView, *, has_ended: bool = False) -> RunRequest | None:
        """The request of the current run, else of the last. With `has_ended`, always of the last."""
        state = await self._state(view)
        run = state.last if has_ended else state.run or state.last
        return run.request if run else None

    async def request_of(self, run: RunInfo, view: ThreadView) -> RunRequest | None:
        """The request that the current run began with. Only a successor's takes the thread's state."""
        async for record in self.records(view, run.accepted_seq, run.accepted_seq):
            if isinstance(record, r.RequestAccepted) and not record.request.continue_run_id:
                return record.request
        return await self.latest_request(view)

    async def result(self, run: RunInfo, view: ThreadView) -> RunResult | None:
        """The run's result if it has ended or waits. Nothing is run or waited for."""
        if run.ended_seq:
            return replace(
                await results.ended(self._store, run, view.nonce), thread=status.thread_shown(view, run)
            )
        return results.waiting(view, run) if status.of_tree(view) == "waiting" and not run.joined else None

    async def changed_at(self, run: RunInfo, view: ThreadView) -> float:
        seq = 0 if run.status == "queued" else run.ended_seq or view.head
        return max([run.created_at, *[record.at async for record in self.records(view, seq, seq)]])

    async def reached_limit(self, result: RunResult) -> limits.ReachedLimit | None:
        return limits.reached(await self._state(await self.thread(result.thread)), result.reason)

    # Pending items.

    async def find_item(self, item_id: str) -> PendingRow | None:
        check_id("A pending item's id", item_id)
        return await self._store.pending_row(item_id)

    async def items(
        self, owner: str | None, *, are_closed: bool, after: ItemPlace | None = None
    ) -> AsyncGenerator[tuple[ItemPlace, RootedItem], None]:
        """The open items or the closed ones, the latest to become so first. A place serves as `after`."""
        while True:
            rows = await self._store.rooted_items(owner, are_closed, after, _ITEMS_AT_ONCE)
            for after, item in rows:
                if item:
                    yield after, item
            if len(rows) < _ITEMS_AT_ONCE:
                return

    async def root_run(self, item: Pending) -> RunInfo:
        """The run at the top of the tree in which this item was opened."""
        return await lookup.run_above(self._store, item.run_id, item.root)

    async def parameter_names(self, item: Pending) -> list[str]:
        """The parameters of the item's tool, as its model was told them. A call may leave some out."""
        profile = (await self._state(await self.thread(item.thread))).profile
        schemas = [x for x in (*(profile.tools or ()), *(profile.searchable or ())) if x.name == item.tool]
        return [name for schema in schemas for name in schema.parameters.get("properties", ())]

    def is_open(self, row: PendingRow) -> bool:
        return not row.closed and (row.item.expires_at or float("inf")) > self.now()

    async def find_grant(self, grant_id: str) -> Grant | None:
        check_id("A grant's id", grant_id)
        return next(iter(await self._store.grants(GrantFilter(id=grant_id))), None)

    # The journal.

    async def last_cursor(self, view: ThreadView) -> str | None:
        entries = await self._store.read(view.info.id, view.head - 1, 1, view.nonce) if view.head else []
        return journal.cursor(entries[0]) if entries else None

    async def check_cursor(self, thread: str, cursor: str | None) -> None:
        await journal.seek(self._store, thread, cursor)

    async def records(self, view: ThreadView, first: int, last: int) -> AsyncGenerator[r.Record, None]:
        """The records with these seqs. There are none if `first` is 0, as for a run that is still mail."""
        thread = view.info.id
        if first:
            async for page in journal.pages(self._store, thread, view.nonce, first - 1, last):
                for entry in page:
                    yield replace(journal.to_record(thread, entry, first), cursor=journal.cursor(entry))
                    first += 1

    async def records_since_request(
        self, run: RunInfo, view: ThreadView, *, past_end: int = 0
    ) -> AsyncGenerator[r.Record, None]:
        """The thread's records from this run's request to its end. Other runs may have some among them."""
        last = min(run.ended_seq + past_end, max(view.head, run.ended_seq)) if run.ended_seq else view.head
        async for record in self.records(view, run.accepted_seq, max(run.accepted_seq, last)):
            yield record

    async def page(self, view: ThreadView, after: str | None, before: str | None, limit: int) -> RecordPage:
        """The records after a cursor, or before one, or else the last ones."""
        store, thread = self._store, view.info.id
        end = view.head if before is None else max(await journal.seek(store, thread, before) - 1, 0)
        start = max(end - limit, 0) if after is None else await journal.seek(store, thread, after)
        last = max(min(start + limit, end), start)
        records = [record async for record in self.records(view, start + 1, last)]
        return RecordPage(records, bool(records and start), start + len(records) < view.head)

    async def accepted_text(self, view: ThreadView, verdict: r.AnswerVerdict) -> str:
        replies = await results.passed_replies(self._store, view.info.id, view.nonce, verdict)
        return "".join(x.message.text for x in replies)

    async def accepted_output(self, view: ThreadView, end: r.RunEnded) -> Output | None:
        return await results.accepted_output(self._store, view.info.id, view.nonce, end)
