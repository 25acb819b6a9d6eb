"""How long a page of a search or a listing of threads takes in a large store.

Run it as `python -m benchmarks.thread_search`. No agent is run: the rows of the threads and of the index are
written in bulk, and a search reads no others. Each thread has a question and an answer, in made-up words that
are drawn by Zipf's law. The CPU time is this process's, so it leaves out a Postgres server's.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.memory_search import Language
from stepwell import Runtime
from stepwell.stores import store_at
from stepwell.stores.protocol import Said
from stepwell.stores.sql import said
from stepwell.stores.sql.database import Connection
from stepwell.stores.terms import terms
from tests.support.postgres import Postgres, sql

PAGE_THREADS = 50
OWNERS = 1000
_THREADS_AT_ONCE = 1000
_COLUMNS = "key, id, nonce, owner, agent, status, created_at, updated_at, counted, stale_seq"


def add_threads(db: Connection, keys: range, total: int, language: Language) -> None:
    rows = []
    for key in keys:
        status = {0: "failed", 1: "waiting"}.get(key % 100, "completed")
        updated_at = float(key + language.dice.randrange(total // 10))
        rows.append(
            (key, f"t{key}", f"n{key}", f"o{key % OWNERS}", "shop", status, float(key), updated_at, 0, None)
        )
        question = [*language.say(5, 15), f"A-{key}", *["legacy"] * (key <= total // 8)]
        texts = (" ".join(question), " ".join(language.say(10, 30)))
        said.add(db, key, [Said(seq, terms(text)) for seq, text in enumerate(texts, 1)])
    db.executemany(f"INSERT INTO threads ({_COLUMNS}) VALUES (?{', ?' * 9})", rows)


async def fill(location: str, total: int) -> None:
    store: Any = store_at(location)
    language = Language(1)
    await store.open()
    try:
        await store.prepare()
        for start in range(1, total + 1, _THREADS_AT_ONCE):
            keys = range(start, min(start + _THREADS_AT_ONCE, total + 1))
            work = partial(add_threads, keys=keys, total=total, language=language)
            await store._database.write(work, sync=False, large=True)
    finally:
        await store.close()


def cases(total: int) -> dict[str, dict[str, Any]]:
    return {
        "No search": {},
        "No search, running (none are)": {"status": "running"},
        "No search, failed, in a span of time": {"status": "failed", "since": total / 4, "until": total / 2},
        "An order's number": {"search": f"A-{total // 2}"},
        "A word that nobody said": {"search": "xylophone"},
        "A word in one message of twenty": {"search": "have"},
        "The commonest word": {"search": "the"},
        "The commonest word, of one owner": {"search": "the", "owner": "o7"},
        "The commonest word, failed": {"search": "the", "status": "failed"},
        "The commonest word, of an agent with none": {"search": "the", "agent": "other"},
        "Six common words": {"search": "the of and to in is"},
        "A common word that only the oldest have": {"search": "legacy"},
    }


async def measure(location: str, total: int, samples: int) -> None:
    print(f"{'Ms, by activity and by creation':<45} median fastest     CPU  median fastest     CPU  found")
    async with Runtime(store=location) as runtime:
        for label, where in cases(total).items():
            line = f"{label:<45}"
            for order in ("activity", "created"):
                times_ms, cpu_started = [], time.process_time()
                for _ in range(samples):
                    started = time.perf_counter()
                    found = await runtime.threads(**where, order=order, limit=PAGE_THREADS)
                    times_ms.append((time.perf_counter() - started) * 1000)
                cpu_ms = (time.process_time() - cpu_started) * 1000 / samples
                line += f"{statistics.median(times_ms):>7.0f}{min(times_ms):>8.0f}{cpu_ms:>8.0f} "
            print(f"{line}{len(found):>6}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=100_000)
    parser.add_argument("--samples", type=int, default=5)
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    with ExitStack() as cleanup:
        if options.postgres:
            location = cleanup.enter_context(Postgres(fsync="off")).new_store()
        else:
            location = str(Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "store.db"))
        asyncio.run(fill(location, options.threads))
        if options.postgres:
            sql(location, "ANALYZE")
        asyncio.run(measure(location, options.threads, options.samples))


if __name__ == "__main__":
    main()
