"""How fast and how well sentence-length queries find a known record among many in one scope.

The records are synthetic: made-up words drawn by Zipf's law, with English function words at the top
ranks. A query takes a few words of its target and buries them in others drawn by the same law, which
mislead. The baseline is FTS5 by itself: an OR of all the query's words, ranked by BM25.
"""

import argparse
import asyncio
import random
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from itertools import accumulate, product
from pathlib import Path

from stepwell.kernel.format.memory import Memory
from stepwell.stores import store_at
from stepwell.stores.protocol import Batch

VOCABULARY_SIZE = 60_000
FUNCTION_WORDS = (
    "the of and to a in is that it was for on with as I be at by this had from or have an they which you "
    "were her we there been has when who will if so what about can them my did do our how where"
)
SMALL_SCOPE_RECORDS = 100
Search = Callable[[str], Awaitable[list[int]]]


class Language:
    def __init__(self, seed: int) -> None:
        self.dice = random.Random(seed)
        syllables = list(map("".join, product("bdfgklmnprtvz", "aiou")))
        made_up = self.dice.sample(list(map("".join, product(syllables, repeat=3))), VOCABULARY_SIZE)
        self._function_words = FUNCTION_WORDS.split()
        self._words = self._function_words + made_up
        self._odds = list(accumulate(1 / rank for rank in range(1, len(self._words) + 1)))

    def say(self, least: int, most: int) -> list[str]:
        return self.dice.choices(self._words, cum_weights=self._odds, k=self.dice.randint(least, most))

    def ask_about(self, record: str) -> str:
        """Three to five of its words that are not function words, among five to twelve others."""
        content = [word for word in dict.fromkeys(record.split()) if word not in self._function_words]
        words = self.dice.sample(content, min(len(content), self.dice.randint(3, 5))) + self.say(5, 12)
        self.dice.shuffle(words)
        return " ".join(words)


async def measure(label: str, search: Search, cases: list[tuple[str, int]]) -> None:
    wall_ms, cpu_ms, first, found = [], [], 0, 0
    for query, target in cases:
        started, cpu_started = time.perf_counter(), time.process_time()
        results = await search(query)
        wall_ms.append((time.perf_counter() - started) * 1000)
        cpu_ms.append((time.process_time() - cpu_started) * 1000)
        first += results[:1] == [target]
        found += target in results
    times = [statistics.quantiles(ms, n=100)[cut - 1] for ms in (wall_ms, cpu_ms) for cut in (50, 95)]
    shares = f"{first / len(cases):>10.3f}{found / len(cases):>11.3f}"
    print(f"{label:<28}{''.join(f'{ms:>9.1f}' for ms in times)}{shares}")


async def run(folder: Path, count: int, queries: int, seed: int) -> None:
    language = Language(seed)
    records = [" ".join(language.say(10, 50)) for _ in range(count)]
    scopes = {"large": records, "small": records[:SMALL_SCOPE_RECORDS]}
    cases = {
        scope: [
            (language.ask_about(texts[n]), n) for n in language.dice.choices(range(len(texts)), k=queries)
        ]
        for scope, texts in scopes.items()
    }
    store = store_at(folder / "store.db")
    await store.open()

    def search_in(scope: str) -> Search:
        async def search(query: str) -> list[int]:
            return [int(memory.name) for memory in await store.search_memories(scope, query, 10)]

        return search

    try:
        cpu_started = time.process_time()
        for scope, texts in scopes.items():
            memories = [Memory(scope, str(n), text) for n, text in enumerate(texts)]
            for start in range(0, len(memories), 500):
                await store.commit(Batch(sync=False, remembered=memories[start : start + 500]))
        print(
            f"{count:,} records, {sum(map(len, records)) / 1e6:.0f} MB of text, stored in "
            f"{(folder / 'store.db').stat().st_size / 1e6:.0f} MB and "
            f"{time.process_time() - cpu_started:.0f} s of CPU. {queries} queries, SQLite "
            f"{sqlite3.sqlite_version}.\n"
        )
        print(f"{'Milliseconds':<28}      p50      p95  CPU p50  CPU p95  recall@1  recall@10")
        await measure("Stepwell", search_in("large"), cases["large"])
        await measure(f"A scope of {SMALL_SCOPE_RECORDS} beside it", search_in("small"), cases["small"])
    finally:
        await store.close()

    with closing(sqlite3.connect(folder / "plain.db")) as db:
        db.execute("CREATE VIRTUAL TABLE plain USING fts5(text)")
        db.executemany("INSERT INTO plain (rowid, text) VALUES (?, ?)", enumerate(records))
        db.commit()

        async def plain_or(query: str) -> list[int]:
            match = " OR ".join(f'"{word}"' for word in dict.fromkeys(query.split()))
            rows = db.execute("SELECT rowid FROM plain WHERE plain MATCH ? ORDER BY rank LIMIT 10", (match,))
            return [row[0] for row in rows]

        await measure("Plain OR", plain_or, cases["large"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument("--queries", type=int, default=250)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(run(Path(folder), options.records, options.queries, options.seed))


if __name__ == "__main__":
    main()
