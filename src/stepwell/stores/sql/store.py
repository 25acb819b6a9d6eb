"""Implements the store protocol in SQL: it chooses the statements, and whether a write is synced."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext, suppress
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeVar

from stepwell.errors import StoreError
from stepwell.kernel.format.grants import Grant
from stepwell.kernel.format.memory import Memory, Page
from stepwell.kernel.format.pending import Pending
from stepwell.stores.protocol import (
    Account,
    Backlog,
    Batch,
    Call,
    Caps,
    Claim,
    Clock,
    Condition,
    Dump,
    Entry,
    GrantFilter,
    Held,
    Hints,
    Holder,
    Idle,
    ItemPlace,
    Mail,
    Moment,
    Owners,
    PendingRow,
    Reindexed,
    RootedItem,
    Rows,
    RunFilter,
    RunInfo,
    Said,
    Schedule,
    Schedules,
    Snapshot,
    Space,
    Table,
    ThreadFilter,
    ThreadInfo,
    ThreadView,
    Unindexed,
    Vectors,
)
from stepwell.stores.sql import (
    backlog,
    chunks,
    contents,
    deleting,
    grants,
    memory_owners,
    reads,
    redacting_agents,
    said,
    schedules,
    texts,
    thread_lists,
    usage,
    vectors,
    writes,
)
from stepwell.stores.sql.database import Connection, Database, Dispatch, Work
from stepwell.stores.sql.moment import Read
from stepwell.stores.sql.owners import SqlOwners, accounts
from stepwell.stores.sql.schedules import SqlSchedules

T = TypeVar("T")
_LARGE_BATCH_BYTES = 256_000
_ROW_BYTES = 2000
"""A row takes about as long to write as this many bytes."""
_SAID_BETWEEN_PACKS = 256
"""A process looks whether a block of the index is due each time that it has added this many messages."""
_BODY = itemgetter(-1)


class SqlStore:
    hints: Hints | None = None
    path: Path | None = None
    url: str | None = None

    def __init__(self, database: Database, dispatch: Dispatch, clock: Clock) -> None:
        self._database, self._dispatch, self.clock = database, dispatch, clock
        self.owners: Owners = SqlOwners(database, dispatch, clock, self.prepare)
        self.schedules: Schedules = SqlSchedules(database, clock)
        self._said_since_pack = 0

    async def open(self) -> None:
        await self._database.open()

    async def close(self) -> None:
        await self._database.close()

    # These defaults suit a store in memory, which always exists, and has no lock to wait for and no file to
    # check.

    def closing(self, grace_seconds: float) -> AbstractContextManager[None]:
        return nullcontext()

    async def require(self) -> None: ...
    async def prepare(self) -> None: ...
    async def replicate(self) -> None: ...

    async def check(self) -> list[str]:
        return []

    async def join(self) -> str:
        return await self._dispatch.join()

    async def leave(self, holder: str) -> None:
        await self._dispatch.leave(holder)

    async def claim(self, thread: str, holder: str) -> Claim | None:
        return await self._claim(thread, holder)

    async def _claim(self, thread: str, holder: str) -> Claim | None:
        now = self.clock.now()
        claim, needs_sweep = await self._database.write(
            lambda db: writes.claim(db, thread, holder, now, self._dispatch), sync=False
        )
        if needs_sweep:
            # The sweep is a separate write, because the claim may run on the event loop, and must hold even
            # if the sweep fails.
            with suppress(StoreError):
                await self._database.write(lambda db: writes.sweep(db, now), sync=False, large=True)
        return claim

    async def commit(self, batch: Batch) -> bool:
        released = await self._commit(batch)
        if batch.forgotten or batch.revoked or (batch.rescheduled and not batch.rescheduled.after):
            await self._database.scrub()
        if batch.append and batch.append.said:
            await self._count_said(len(batch.append.said))
        return released

    def _commit(self, batch: Batch) -> Awaitable[bool]:
        size = sum(map(len, map(_BODY, batch.sent))) if batch.sent else 0
        if append := batch.append:
            size += sum(map(len, map(_BODY, append.entries)))
            size += len(append.snapshot.body) if append.snapshot else 0
        if batch.deposit:
            size += sum(
                [len(each.body) + _ROW_BYTES * (1 + len(each.links)) for each in batch.deposit.contents]
            )
        return self._database.write(
            partial(self._write_batch, batch),
            sync=batch.sync,
            large=size > _LARGE_BATCH_BYTES or writes.has_texts(batch) or bool(batch.released),
        )

    def _write_batch(self, batch: Batch, db: Connection) -> bool:
        return writes.commit(db, batch, self.clock.now(), self._dispatch)

    async def _count_said(self, messages: int) -> None:
        self._said_since_pack += messages
        if self._said_since_pack >= _SAID_BETWEEN_PACKS:
            self._said_since_pack = 0
            with suppress(StoreError):  # The commit stands, and the next look makes the block.
                await self.pack_said()

    async def read(self, thread: str, after: int, limit: int, nonce: str = "") -> list[Entry]:
        return await self._database.read(lambda db: reads.entries(db, thread, after, limit, nonce))

    async def seek(self, thread: str, epoch: int, seq: int) -> int:
        return await self._database.read(lambda db: reads.seek(db, thread, epoch, seq))

    async def snapshot(self, thread: str) -> Snapshot | None:
        return await self._database.read(lambda db: reads.snapshot(db, thread))

    async def mail(self, thread: str) -> list[Mail]:
        return await self._database.read(lambda db: reads.mail(db, thread))

    async def held(self, holder: str, only: str | None = None) -> dict[str, Held]:
        return await self._database.read(lambda db: reads.held(db, holder, only))

    async def due(self, holder: str, agents: Collection[str], limit: int, skip: Collection[str]) -> list[str]:
        return await self._dispatch.due(holder, agents, limit, skip)

    async def view(self, thread: str, run_id: str | None = None) -> ThreadView | None:
        now, liveness = self.clock.now(), self._dispatch.liveness
        return await self._glance(lambda db: reads.view(db, thread, run_id, now, liveness(db)))

    def _glance(self, work: Work[T]) -> Awaitable[T]:
        """Run a read that nearly always takes only a few rows."""
        return self._database.read(work)

    async def threads(self, where: ThreadFilter, after: int | None, limit: int) -> Rows[ThreadInfo]:
        return await self._database.read(lambda db: thread_lists.read(db, where, after, limit))

    async def runs(self, where: RunFilter, after: int | None, limit: int) -> Rows[RunInfo]:
        return await self._database.read(lambda db: reads.runs(db, where, after, limit))

    async def pending(
        self, root: str | None, owner: str | None, after: int | None, limit: int
    ) -> Rows[Pending]:
        now = self.clock.now()
        return await self._database.read(lambda db: reads.pending(db, root, owner, after, limit, now))

    async def unindexed(self, owner: str | None, after: int, limit: int) -> list[Unindexed] | None:
        return await self._database.read(lambda db: said.unindexed(db, owner, after, limit))

    async def reindex(self, threads: Sequence[Reindexed]) -> None:
        await self._database.write(lambda db: said.reindex(db, threads), sync=False, large=True)

    async def pack_said(self) -> bool:
        if rows := await self._database.read(said.due):
            made = await asyncio.to_thread(said.block_of, rows)
            await self._database.write(lambda db: said.pack(db, rows, made), sync=False, large=True)
        return bool(rows)

    async def first_matches(self, threads: Sequence[str], terms: Sequence[str]) -> dict[str, Said] | None:
        return await self._database.read(lambda db: said.first_matches(db, threads, terms))

    async def entries_at(self, places: Sequence[tuple[int, int]]) -> dict[tuple[int, int], Entry]:
        return await self._database.read(lambda db: thread_lists.entries_at(db, places))

    async def idle(self, before: float, after: Idle | None, limit: int) -> list[Idle]:
        return await self._database.read(lambda db: deleting.idle(db, before, after, limit))

    async def backlog(self) -> Backlog:
        return await self._database.read(lambda db: backlog.read(db, self.clock.now(), self._dispatch))

    async def holders(self) -> list[Holder]:
        return await self._database.read(lambda db: backlog.holders(db, self._dispatch))

    async def key(self, table: Table, row_id: str) -> int | None:
        return await self._database.read(lambda db: reads.key_of(db, table, row_id))

    async def rooted_items(
        self, owner: str | None, is_closed: bool, after: ItemPlace | None, limit: int
    ) -> list[tuple[ItemPlace, RootedItem | None]]:
        now = self.clock.now()
        return await self._database.read(
            lambda db: reads.rooted_items(db, owner, is_closed, after, limit, now)
        )

    async def pending_row(self, item_id: str) -> PendingRow | None:
        rows = await self._database.read(lambda db: reads.pending_rows(db, "id = ?", item_id))
        return rows[0] if rows else None

    async def grants(self, where: GrantFilter) -> list[Grant]:
        now = self.clock.now()
        return await self._database.read(lambda db: grants.read(db, where, now))

    async def chunk(self, thread: str, ref: str, number: int) -> str | None:
        return await self._database.read(lambda db: chunks.read(db, thread, ref, number))

    async def contents(self, names: Collection[bytes]) -> dict[bytes, bytes]:
        return await self._database.read(lambda db: contents.read(db, names))

    async def pages(self, thread: str, turn: int, skip: int, limit: int) -> list[Page]:
        return await self._database.read(lambda db: texts.pages(db, thread, turn, skip, limit))

    async def search_pages(self, thread: str, query: str, limit: int) -> list[Page]:
        space, now = Space("thread", thread), self.clock.now()
        return await self._database.read(lambda db: texts.search(db, space, query, limit, Page, now))

    async def memory(self, scope: str, name: str) -> Memory | None:
        now = self.clock.now()
        return await self._database.read(lambda db: texts.memory(db, scope, name, now))

    async def memories(self, scope: str, pinned: bool | None, after: str | None, limit: int) -> list[Memory]:
        now = self.clock.now()
        return await self._database.read(lambda db: texts.memories(db, scope, pinned, after, limit, now))

    async def scopes(self, after: str | None, limit: int) -> list[str]:
        return await self._database.read(lambda db: texts.scopes(db, after, limit))

    async def search_memories(self, scope: str, query: str, limit: int) -> list[Memory]:
        space, now = Space("scope", scope), self.clock.now()
        return await self._database.read(lambda db: texts.search(db, space, query, limit, Memory, now))

    async def unembedded(self, space: Space, model: str, after: int, limit: int) -> list[tuple[int, str]]:
        now = self.clock.now()
        return await self._database.read(lambda db: vectors.unembedded(db, space, model, after, limit, now))

    async def vectors(self, space: Space, model: str, after: int, limit: int) -> Vectors:
        return await self._database.read(lambda db: vectors.read(db, space, model, after, limit))

    async def pages_by_key(self, thread: str, keys: Collection[int]) -> dict[int, Page]:
        space, now = Space("thread", thread), self.clock.now()
        return await self._database.read(lambda db: texts.by_key(db, space, keys, Page, now))

    async def memories_by_key(self, scope: str, keys: Collection[int]) -> dict[int, Memory]:
        space, now = Space("scope", scope), self.clock.now()
        return await self._database.read(lambda db: texts.by_key(db, space, keys, Memory, now))

    async def dump(self, thread: str) -> Dump | None:
        now = self.clock.now()
        return await self._database.read(lambda db: reads.dump(db, thread, now))

    @asynccontextmanager
    async def moment(self) -> AsyncIterator[Moment]:
        async with self._database.moment() as read:
            yield _SqlMoment(read, self.clock.now())

    async def load(self, *dumps: Dump, capped: Caps | None = None, source: ThreadView | None = None) -> None:
        await self._database.write(
            lambda db: writes.load(db, dumps, capped, source, self._dispatch), sync=True, large=True
        )

    async def redacting_agents(self) -> set[str]:
        return await self._database.read(redacting_agents.read)

    async def set_redacting(self, redacts_by_agent: Mapping[str, bool]) -> None:
        await self._database.write(lambda db: redacting_agents.write(db, redacts_by_agent), sync=True)

    async def retire(self) -> None:
        await self._database.write(lambda db: writes.retire(db, self._dispatch), sync=True, large=True)

    async def delete(self, thread: str, only_if: Condition | None = None, *, scrub: bool = True) -> list[str]:
        now, only_if = self.clock.now(), only_if or Condition()
        deleted = await self._database.write(
            lambda db: deleting.delete(db, thread, only_if, now, self._dispatch), sync=True, large=True
        )
        if scrub:
            await self._database.scrub()
        return deleted

    async def fill_in_memory_owners(self) -> None:
        # It goes in pieces that are small enough not to block other work.
        after = 0
        while origins := await self._database.read(partial(memory_owners.missing, after=after)):
            if any(origin.thread for origin in origins):
                work = partial(memory_owners.fill_in, origins=origins)
                await self._database.write(work, sync=True, large=True)
            after = origins[-1].key

    async def erase_memories(self, owner: str) -> int:
        return await self._database.write(lambda db: memory_owners.erase(db, owner), sync=True, large=True)

    async def purge(self) -> bool:
        """Only a store that is a file has files that we can reach."""
        return False


class _SqlMoment:
    def __init__(self, read: Read[Any], now: float) -> None:
        self._read, self._now = read, now

    async def threads(self, where: ThreadFilter, after: int | None, limit: int) -> Rows[ThreadInfo]:
        return await self._run(lambda db: thread_lists.read(db, where, after, limit))

    async def dump(self, thread: str) -> Dump | None:
        return await self._run(lambda db: reads.dump(db, thread, self._now))

    async def grants(self, where: GrantFilter) -> list[Grant]:
        return await self._run(lambda db: grants.read(db, where, self._now))

    async def scopes(self, after: str | None, limit: int) -> list[str]:
        return await self._run(lambda db: texts.scopes(db, after, limit))

    async def memories(self, scope: str, pinned: bool | None, after: str | None, limit: int) -> list[Memory]:
        return await self._run(lambda db: texts.memories(db, scope, pinned, after, limit, self._now))

    async def memory_owners(self, scope: str) -> dict[str, str]:
        return await self._run(lambda db: memory_owners.by_name(db, scope))

    async def schedules(self) -> list[Schedule]:
        return await self._run(schedules.all_whole)

    async def accounts(self) -> list[Account]:
        return await self._run(accounts)

    async def calls(self, after: Call | None, limit: int) -> list[Call]:
        return await self._run(lambda db: usage.listed(db, after, limit))

    async def _run(self, work: Work[T]) -> T:
        result: T = await self._read(work)
        return result
