"""The least that a journaled step can cost: three records, two commits, one sync, and no kernel.

It commits on the event loop. The variant `thread` has a writer thread, which groups commits.
"""

import asyncio
import queue
import sqlite3
import threading

import msgspec

from benchmarks.subjects.script import ANSWER, Setup, lookup, script

Row = tuple[str, int, bytes]


class Record(msgspec.Struct, tag=True):
    step: int
    body: str


class Subject:
    async def open(self, setup: Setup) -> None:
        self.db = sqlite3.connect(f"{setup.store}/store.db", isolation_level=None, check_same_thread=False)
        self.db.execute("PRAGMA journal_mode = WAL")
        self.db.execute("CREATE TABLE journal (thread, seq, body, PRIMARY KEY (thread, seq)) WITHOUT ROWID")
        self.loop, self.has_writer = asyncio.get_running_loop(), setup.variant == "thread"
        self.waiting: queue.SimpleQueue[tuple[list[Row], bool, asyncio.Future[None]]] = queue.SimpleQueue()
        if self.has_writer:
            threading.Thread(target=self._write_in_groups, daemon=True).start()

    def _commit(self, rows: list[Row], sync: bool) -> None:
        self.db.execute("PRAGMA synchronous = " + ("FULL" if sync else "NORMAL"))
        self.db.execute("BEGIN IMMEDIATE")
        self.db.executemany("INSERT INTO journal VALUES (?, ?, ?)", rows)
        self.db.execute("COMMIT")

    def _write_in_groups(self) -> None:
        while True:
            group = [self.waiting.get()]
            while not self.waiting.empty():
                group.append(self.waiting.get())
            self._commit([row for rows, _, _ in group for row in rows], any(sync for _, sync, _ in group))
            self.loop.call_soon_threadsafe(lambda group=group: [done.set_result(None) for *_, done in group])

    async def _append(self, rows: list[Row], sync: bool) -> None:
        if self.has_writer:
            self.waiting.put((rows, sync, done := self.loop.create_future()))
            await done
        else:
            self._commit(rows, sync)

    async def run(self, thread: str, prompt: str) -> str:
        encode = msgspec.json.encode
        for step in range(len(script.turns)):
            if script.latency_seconds:
                await asyncio.sleep(script.latency_seconds)
            turn, intent = encode(Record(step, "x" * 80)), encode(Record(step, ""))
            await self._append([(thread, 3 * step, turn), (thread, 3 * step + 1, intent)], sync=True)
            result = encode(Record(step, await asyncio.create_task(lookup(f"k{step}"))))
            await self._append([(thread, 3 * step + 2, result)], sync=False)
        return ANSWER
