"""Threads that wait for an approval: real ones, and copies of a real one to fill a store.

A copy has every row of the original, under ids of its own. Its records still name the original, so
copies are only ever listed. Those that are decided are real.
"""

from collections.abc import Callable, Sequence
from typing import Any

from benchmarks.subjects.script import lookup
from stepwell import Agent, Limits, Pending, Runtime, tool
from stepwell.testing import ScriptedModel, call

Execute = Callable[[str], Any]
_EXPIRY_SECONDS = 7 * 24 * 3600
_UNIQUE = {"threads": ("id", "nonce"), "runs": ("id",), "pending": ("id", "root")}


@tool(requires_approval=True)
async def refund(order: str) -> str:
    """Refund an order."""
    return await lookup(order)


clerk = Agent(
    ScriptedModel([call("refund", order="A77"), "Done."]),
    name="clerk",
    tools=[refund],
    limits=Limits(pending_seconds=_EXPIRY_SECONDS),
)


async def park(runtime: Runtime, count: int) -> list[Pending]:
    return [(await runtime.run("Refund order A77.")).pending[0] for _ in range(count)]


def copy(execute: Execute, thread: str, count: int) -> None:
    """Adds `count` copies of the newest thread, in SQL that SQLite and Postgres share."""
    ((key,),) = execute(f"SELECT key FROM threads WHERE id = '{thread}'").fetchall()
    numbers = (
        f"WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})"
    )
    for table in ("threads", "journal", "snapshots", "runs", "pending"):
        names: Sequence[str] = [x[0] for x in execute(f"SELECT * FROM {table} LIMIT 0").description]
        link = "key" if table == "threads" else "thread"
        # Multiplying scatters the ids over their indexes, as random ones are.
        changed = {
            name: f"((n * 2654435761) % 4294967296) || '-' || {name}" for name in _UNIQUE.get(table, ())
        }
        changed |= {name: f"{name} + n" for name in ("key", "thread", "wake_at", "expires_at")}
        values = ", ".join(changed.get(name, name) for name in names)
        source = f"numbers CROSS JOIN {table} WHERE {link} = {key}"
        execute(f"{numbers} INSERT INTO {table} SELECT {values} FROM {source}")
