"""How long a page of a search or a listing of threads takes in a large store.

Run it as `python -m benchmarks.thread_search`. No agent is run: the rows of the threads and of the index are
written in bulk, and so are the journals of just those threads that a page shows. Questions and answers take
turns, in made-up words that are drawn by Zipf's law. The CPU time is this process's, so it leaves out a
Postgres server's.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, cast

from benchmarks.memory_search import FUNCTION_WORDS, Language
from stepwell import Message, RunRequest, Runtime
from stepwell.kernel import records as r
from stepwell.kernel.format.model import Usage
from stepwell.kernel.format.run_result import Reason
from stepwell.runtime.drive import journal
from stepwell.stores import store_at
from stepwell.stores.sql.database import Connection
from stepwell.stores.terms import hashes_of, terms
from tests.support.postgres import Postgres, sql

PAGE_THREADS = 50
OWNERS = 1000
_DIFFERENT_MESSAGES = 50_021
"""Making up every message would take minutes. No block of the index has one of these twice."""
_THREADS_AT_ONCE = 1000
_COLUMNS = "key, id, nonce, owner, agent, status, created_at, updated_at, counted, stale_seq"


class Corpus:
    def __init__(self, total: int, messages: int) -> None:
        self.total, self.messages, self.language = total, messages, Language(1)
        count = min(_DIFFERENT_MESSAGES, total * messages)
        self._texts = [" ".join(self.language.say(30, 90)) for _ in range(count)]
        self._hashes = [hashes_of(terms(text)) for text in self._texts]

    def _said(self, key: int) -> Iterator[tuple[int, str, bytes]]:
        """Yield the seq, the text and the hashes of each message. An answer takes two records."""
        for number in range(self.messages):
            at = (key * self.messages + number) % len(self._texts)
            own = f" A-{key}" * (number == 0) + " legacy" * (key <= self.total * 7 // 8)
            seq = number // 2 * 3 + (3 if number % 2 else 1)
            yield seq, self._texts[at] + own, self._hashes[at] + hashes_of(terms(own))

    def add_threads(self, db: Connection, keys: range) -> None:
        rows = []
        for key in keys:
            status = {0: "failed", 1: "waiting"}.get(key % 100, "completed")
            times = float(key), float(key + self.language.dice.randrange(self.total // 10))
            rows.append((key, f"t{key}", f"n{key}", f"o{key % OWNERS}", "shop", status, *times, 0, None))
        db.executemany(f"INSERT INTO threads ({_COLUMNS}) VALUES (?{', ?' * 9})", rows)
        db.executemany(
            "INSERT INTO said_new (thread, seq, number, terms) VALUES (?, ?, 0, ?)",
            [(key, seq, hashes) for key in keys for seq, _, hashes in self._said(key)],
        )

    def add_journals(self, db: Connection, threads: Sequence[str]) -> None:
        for key in (int(thread[1:]) for thread in threads):
            records: list[r.Record] = []
            for seq, text, _ in self._said(key):
                if seq % 3:
                    records.append(r.RequestAccepted("run", RunRequest(None, text)))
                else:
                    records.append(r.ModelReplied(1, Message.assistant(text), Usage()))
                    records.append(r.RunEnded("run", Reason.ANSWER, text_seqs=(seq - 1,)))
            db.insert_new("journal", [(key, *entry) for entry in journal.to_entries(records, 0, 1)])


async def fill(location: str, corpus: Corpus) -> None:
    store: Any = store_at(location)
    await store.open()
    try:
        await store.prepare()
        times_ms, started = [], 0.0
        for start in range(1, corpus.total + 1, _THREADS_AT_ONCE):
            keys = range(start, min(start + _THREADS_AT_ONCE, corpus.total + 1))
            await store._database.write(partial(corpus.add_threads, keys=keys), sync=False, large=True)
            started = time.perf_counter()
            while await store.pack_said():
                times_ms.append((time.perf_counter() - started) * 1000)
                started = time.perf_counter()
        print(
            f"{len(times_ms)} blocks were made, in a median of {statistics.median(times_ms or [0]):.0f} ms."
        )
    finally:
        await store.close()


def cases(total: int) -> dict[str, dict[str, Any]]:
    return {
        "No search": {},
        "No search, running (none are)": {"status": "running"},
        "No search, failed, in a span of time": {"status": "failed", "since": total / 4, "until": total / 2},
        "An order's number": {"search": f"A-{total // 2}"},
        "A word that nobody said": {"search": "xylophone"},
        "A word in one message of five": {"search": "have"},
        "The commonest word": {"search": "the"},
        "The commonest word, of one owner": {"search": "the", "owner": "o7"},
        "The commonest word, failed": {"search": "the", "status": "failed"},
        "The commonest word, of an agent with none": {"search": "the", "agent": "other"},
        "Six common words": {"search": "the of and to in is"},
        "Six words that are common, but seldom together": {"search": "from or have an they which"},
        "The 40 commonest words": {"search": " ".join(FUNCTION_WORDS.split()[:40])},
        "A word that all but the newest have": {"search": "legacy"},
    }


async def measure(location: str, corpus: Corpus, samples: int) -> None:
    print(f"{'Ms, by activity and by creation':<47} median fastest     CPU  median fastest     CPU  found")
    async with Runtime(store=location) as runtime:
        database = cast(Any, runtime._store)._database
        for label, where in cases(corpus.total).items():
            line = f"{label:<47}"
            for order in ("activity", "created"):
                shown = [x.id for x in await runtime.threads(**where, order=order, limit=PAGE_THREADS)]
                await database.write(partial(corpus.add_journals, threads=shown), sync=False)
                times_ms, cpu_started = [], time.process_time()
                for _ in range(samples):
                    started = time.perf_counter()
                    found = await runtime.threads(**where, order=order, limit=PAGE_THREADS)
                    times_ms.append((time.perf_counter() - started) * 1000)
                cpu_ms = (time.process_time() - cpu_started) * 1000 / samples
                line += f"{statistics.median(times_ms):>7.0f}{min(times_ms):>8.0f}{cpu_ms:>8.0f} "
                if "search" in where and not all(x.excerpt for x in found):
                    raise SystemExit(f"{label}: a thread has no excerpt.")
            print(f"{line}{len(found):>6}", flush=True)
        started = time.perf_counter()
        for key in range(1, samples + 1):
            await runtime._store.delete(f"t{key * corpus.total // (samples + 1)}")
        print(f"Deleting a thread took {(time.perf_counter() - started) * 1000 / samples:.0f} ms.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=100_000)
    parser.add_argument("--messages", type=int, default=10, help="in each thread, of 60 words on average")
    parser.add_argument("--samples", type=int, default=5)
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    corpus = Corpus(options.threads, options.messages)
    with ExitStack() as cleanup:
        if options.postgres:
            location = cleanup.enter_context(Postgres(fsync="off")).new_store()
        else:
            location = str(Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "store.db"))
        asyncio.run(fill(location, corpus))
        if options.postgres:
            sql(location, "ANALYZE")
        asyncio.run(measure(location, corpus, options.samples))


if __name__ == "__main__":
    main()
