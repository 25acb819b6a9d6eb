"""The conversation and the tools that every subject shares. It needs only the standard library."""

import sqlite3
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import Any, NamedTuple

INSTRUCTIONS = "You help customers with their orders. Look an order up before you speak of it."
EARLIER_TURNS = 20
EARLIER_QUESTION, EARLIER_ANSWER = (
    "Where is the parcel that I ordered? " * 4,
    "It is on its way to you. " * 54,
)
QUESTION = "Tell me about order B-52."
TOOL, ARGUMENTS = "ledger_7", {"order": "B-52", "limit": 3}
WORDS = [f"w{number:03} " for number in range(400)]
Deliver = Callable[[str], object]


class Chat(NamedTuple):
    turn: Callable[[str, str, str, Deliver], Awaitable[None]]
    """Takes a thread, an id for the run, a message, and a function to call with each piece of the answer."""
    thread_column: str | None = None
    """The column by which a thread's rows can be copied. With none, each runs its own earlier turns."""
    cpu_seconds: Callable[[], float] = time.process_time


def result_of(tool: str, order: str, limit: int) -> str:
    return f"{tool} has {limit} entries for {order}".ljust(200, ".")


def _ledger(name: str) -> Callable[..., Awaitable[str]]:
    async def tool(order: str, limit: int = 10, archived: bool = False) -> str:
        return result_of(name, order, limit)

    tool.__name__ = tool.__qualname__ = name
    tool.__doc__ = f"List the latest entries that {name} has for an order, with their dates and amounts."
    return tool


TOOLS = [_ledger(f"ledger_{number}") for number in range(20)]


def sdk_client(url: str) -> Any:
    """On aiohttp, which is the SDK's quicker transport."""
    from openai import AsyncOpenAI, DefaultAioHttpClient

    return AsyncOpenAI(base_url=url, api_key="none", http_client=DefaultAioHttpClient())


class History:
    """For a subject that stores nothing itself. Each row is added in a synced commit."""

    def __init__(self, path: str) -> None:
        self._db = sqlite3.connect(path, isolation_level=None)
        self._db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "CREATE TABLE IF NOT EXISTS history (thread, body);"
            "CREATE INDEX IF NOT EXISTS history_thread ON history (thread)"
        )

    def load(self, thread: str) -> list[Any]:
        return [body for (body,) in self._db.execute("SELECT body FROM history WHERE thread = ?", (thread,))]

    def add(self, thread: str, body: str | bytes) -> None:
        self._db.execute("INSERT INTO history VALUES (?, ?)", (thread, body))


def copy_thread(path: str, column: str, source: str, threads: list[str]) -> None:
    """In every table that has the column. Where a text names the source, its copy names the new thread."""
    with closing(sqlite3.connect(path)) as db, db:
        for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            columns = db.execute("SELECT name, type, pk FROM pragma_table_info(?)", (table,)).fetchall()
            has_row_id = [kind for _, kind, is_key in columns if is_key] == ["INTEGER"]
            names = [f'"{name}"' for name, _, is_key in columns if not (is_key and has_row_id)]
            if f'"{column}"' in names:
                values = [f"iif(typeof({x}) = 'text', replace({x}, :source, :thread), {x})" for x in names]
                db.executemany(
                    f"INSERT INTO {table} ({', '.join(names)}) SELECT {', '.join(values)} FROM {table} "
                    f"WHERE {column} = :source ORDER BY rowid",
                    ({"source": source, "thread": thread} for thread in threads),
                )
