"""One SQLite database in memory, and each process's unreliable way to it."""

import asyncio
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from stepwell.errors import StoreError
from stepwell.stores.protocol import Clock, Fenced
from stepwell.stores.sqlite.database import MemoryDatabase
from stepwell.stores.sqlite.store import SqliteStore
from tests.simulator import backlog
from tests.simulator.evidence import MIDNIGHT, SECRET, Journal

START_SECONDS = 1_800_000_000


class InjectedStoreError(StoreError):
    pass


class Outage(NamedTuple):
    until: float
    hangs: bool
    """Its statements wait for the end. Else they fail."""


class SeededClock(Clock):
    def __init__(self, world):
        self._scheduler, self._dice, owners = world.scheduler, world.dice, world.evidence.setup.owners
        lead = owners and owners.seconds_to_midnight
        self._start = MIDNIGHT - lead if lead else START_SECONDS

    def now(self):
        return round(self._start + self._scheduler.now, 3)

    def token(self):
        return f"{self._dice.getrandbits(40):010x}"


@cache
def _blank():
    """Making the tables anew would be a tenth of a seed's time."""
    database = MemoryDatabase()
    return database, database.connection.serialize()


class Disk:
    def __init__(self, world):
        self._world, (self.database, image) = world, _blank()
        self._connection = self.database.connection
        self._restore(image)
        self.full_until = 0.0
        self.snapshots = []
        """The thread and body of each one that was stored."""
        self._undo = []  # How things stood before each commit since the last synced one.
        self._journals = {}

    def _restore(self, image):
        self._connection.deserialize(image)
        # FTS5 would go on using what it has cached of the old image. A rollback makes it forget.
        self._connection.executescript("BEGIN; INSERT INTO search (rowid, terms) VALUES (-1, 'x'); ROLLBACK")

    @contextmanager
    def undone_afterwards(self):
        image = self._connection.serialize()
        yield
        self._restore(image)

    def rows(self, query, *values):
        return self._connection.execute(query, values).fetchall()

    def threads(self):
        return [thread for (thread,) in self.rows("SELECT id FROM threads ORDER BY key")]

    def thread_of(self, run_id):
        query = "SELECT threads.id FROM runs JOIN threads ON threads.key = thread WHERE runs.id = ?"
        return self.rows(query, run_id)[0][0]

    def owner_of(self, thread):
        """That of the thread at the top of its tree."""
        [(owner, parent)] = self.rows("SELECT owner, parent FROM threads WHERE id = ?", thread)
        return self.owner_of(parent) if parent else owner

    def asides(self):
        return dict(self.rows("SELECT id, parent FROM threads WHERE id LIKE '%-aside-%'"))

    def journal(self, thread):
        journal = self._journals.get(thread) or self._journals.setdefault(thread, Journal())
        for row in self.rows(
            "SELECT seq, epoch, body FROM journal "
            "WHERE thread = (SELECT key FROM threads WHERE id = ?) AND seq > ? ORDER BY seq",
            thread,
            len(journal.records),
        ):
            journal.add(*row)
        return journal

    async def write(self, work, sync):
        changes, may_be_lost = self._connection.total_changes, self._world.dice.is_on("crash is a power cut")
        before = (
            (self._connection.serialize(), len(self.snapshots), self._tick())
            if may_be_lost and not sync
            else None
        )
        with backlog.watched(self._world):
            result = await self.database.write(work, sync=sync)
        if self._connection.total_changes != changes:  # An empty transaction syncs nothing.
            if self._world.evidence.setup.redacts and SECRET.encode() in self._connection.serialize():
                self._world.evidence.secrets_seen.append("the store's file")
            self._world.scheduler.stir()
            if sync:
                self._undo.clear()
            elif before:
                self._undo.append(before)
        return result

    def _tick(self):
        """Only seeds with owners need it, and in the others it would renumber every mark."""
        evidence = self._world.evidence
        return evidence.tick() if evidence.setup.owners else 0

    def lose_power(self):
        """Any suffix of the unsynced commits is lost."""
        undo, self._undo = self._undo, []
        if not undo or self._world.dice.random() < 0.1:
            return
        self._world.dice.count("power cut loses commits")
        before = {thread: self.journal(thread) for thread in self.threads()}
        image, snapshots, since = self._world.dice.choice([undo[0], *undo])
        self._restore(image)
        del self.snapshots[snapshots:]
        self._world.evidence.blackouts.append((since, self._tick()))
        self._journals = {}
        self._world.evidence.lost_threads |= before.keys() - self.threads()
        for thread, journal in before.items():
            for record in journal.records[len(self.journal(thread).records) :]:
                self._world.evidence.lost.add((thread, record["cursor"]))
                self._world.say(f"lost {thread} {record['cursor']} {record['kind']}")


class FaultyDatabase:
    def __init__(self, process):
        self._process, self._world = process, process.world

    async def open(self): ...
    async def close(self): ...
    async def scrub(self): ...

    def moment(self):
        return self._world.disk.database.moment()

    async def read(self, work):
        await self._world.spend_step()
        await self._lag("read is slow", 0.05)
        if not await self._is_reachable():
            raise InjectedStoreError("The store cannot be reached.")
        if self._world.dice.roll("read fails"):
            raise InjectedStoreError("The read failed.")
        result = await self._world.disk.database.read(work)
        await self._lag("read is slow", 0.3)
        return result

    async def write(self, work, *, sync, large=False):
        world = self._world
        await world.spend_step()
        await self._lag("commit is slow", 0.5)
        if not await self._is_reachable():
            self._fail_write("The store cannot be reached.")
        if world.scheduler.now < world.disk.full_until or world.dice.roll("commit fails"):
            self._fail_write("The commit failed.")
        result = await world.disk.write(work, sync)
        world.show_new_records()
        await self._lag("commit is slow", 0.5)
        if world.dice.roll("commit is doubtful"):
            self._fail_write("The commit was written, but this caller is not told so.")
        return result

    async def _is_reachable(self):
        while (outage := self._process.outage) and outage.hangs:
            await asyncio.sleep(outage.until - self._world.scheduler.now + 0.001)
        return not outage

    def _fail_write(self, message):
        self._process.write_failed_in_stop |= self._process.stopping.done()
        raise InjectedStoreError(message)

    async def _lag(self, fault, longest_seconds):
        if self._world.dice.roll(fault):
            await asyncio.sleep(self._world.dice.seconds(longest_seconds))


class ProcessStore(SqliteStore):
    """The real statements, with a chance to die on either side of each write."""

    def __init__(self, process):
        world = process.world
        super().__init__(FaultyDatabase(process), world.presence, SeededClock(world))
        self._process, self.holder = process, None
        self.confirmed = {}
        """For each thread, the last record that this process knows it has stored."""

    async def join(self):
        self.holder = await super().join()
        return self.holder

    async def redacting_agents(self):
        """Only seeds with redaction need the read, and in the others it would change every later roll."""
        return await super().redacting_agents() if self._process.world.evidence.setup.redacts else set()

    async def claim(self, thread, holder):
        await self._process.boundary("crash before a claim")
        claim = await super().claim(thread, holder)
        await self._process.boundary("crash after a claim")
        return claim

    async def commit(self, batch):
        await self._process.boundary("crash before a commit")
        try:
            released = await super().commit(batch)
        except Fenced:
            self._process.world.dice.count("displaced owner is fenced")
            raise
        self._process.world.letters += batch.sent
        if batch.append and batch.append.entries:
            self.confirmed[batch.append.thread] = batch.append.entries[-1].seq
        if batch.append and batch.append.snapshot:
            self._process.world.disk.snapshots.append((batch.append.thread, batch.append.snapshot))
        await self._process.boundary("crash after a commit")
        return released
