"""The table of usage. It has one row for each model call, which outlives the call's thread."""

from collections.abc import Sequence

from stepwell.kernel.features.spending.tally import Spent
from stepwell.kernel.format.model import Usage
from stepwell.stores.protocol import Call, Grouping, Uncounted, UsageFilter
from stepwell.stores.sql.database import Connection
from stepwell.stores.sql.format import is_upgraded
from stepwell.stores.sql.fragments import HEAD, WITH_TREE, all_of

_MOST_TOKENS = 10**12
"""A model may report any number, and a sum must fit in 64 bits."""
_SUMS = ", ".join(
    "sum(cost)" if name == "cost" else f"CAST(sum({name}) AS BIGINT)" for name in Usage.__struct_fields__
)


def add(db: Connection, nonce: str, owner: str | None, calls: Sequence[Spent]) -> None:
    """A row's key comes from its record, so a thread that is deleted and imported again is not counted
    twice."""
    rows = [(at, nonce, seq, model, owner, agent, *columns(usage)) for seq, at, agent, model, usage in calls]
    db.insert_new("usage", rows)


def columns(usage: Usage) -> tuple[float | None, ...]:
    x = usage
    counts = (x.input_tokens, x.output_tokens, x.cached_tokens, x.cache_write_tokens, x.reasoning_tokens)
    if not 0 <= min(counts) <= max(counts) <= _MOST_TOKENS:
        return (*(min(max(count, 0), _MOST_TOKENS) for count in counts), x.cost)
    return (*counts, x.cost)


def sums(
    db: Connection, where: UsageFilter, by: Sequence[Grouping]
) -> list[tuple[tuple[object, ...], Usage]]:
    conditions = {
        "owner = ?": where.owner,
        "agent = ?": where.agent,
        "model = ?": where.model,
        "at >= ?": where.since,
        "at < ?": where.until,
    }
    clause, values = all_of(conditions)
    keys = [db.day_of_usage if name in ("day", "month") else name for name in by]
    rows = db.execute(
        f"SELECT {', '.join([*keys, _SUMS])} FROM usage WHERE {clause} "
        f"{'GROUP BY ' + ', '.join(keys) if keys else ''}",
        values,
    )
    # Adding rounds the cost, as everywhere else.
    return [
        (tuple(row[: len(by)]), Usage() + Usage(*row[len(by) :]))
        for row in rows.fetchall()
        if row[len(by)] is not None
    ]


def listed(db: Connection, after: Call | None, limit: int) -> list[Call]:
    if not is_upgraded(db):
        return []
    key = "at, nonce, seq, model"
    clause, values = (f"({key}) > (?, ?, ?, ?)", after[:4]) if after else ("TRUE", ())
    query = f"SELECT {', '.join(Call._fields)} FROM usage WHERE {clause} ORDER BY {key} LIMIT ?"
    return list(map(Call._make, db.execute(query, (*values, limit)).fetchall()))


def uncounted(db: Connection, after: str, limit: int) -> list[Uncounted]:
    condition = "counted IS NULL" if is_upgraded(db) else "TRUE"
    query = (
        f"SELECT id, nonce, owner, 0, {HEAD} FROM threads t WHERE {condition} AND id > ? ORDER BY id LIMIT ?"
    )
    return list(map(Uncounted._make, db.execute(query, (after, limit)).fetchall()))


def uncounted_in(db: Connection, root: str) -> list[Uncounted]:
    counted = "coalesce(counted, 0)" if is_upgraded(db) else "0"
    rows = db.execute(
        f"{WITH_TREE} SELECT id, nonce, owner, {counted}, {HEAD} FROM tree JOIN threads t USING (id)",
        (root,),
    )
    return [each for each in map(Uncounted._make, rows.fetchall()) if each.counted < each.head]


def catch_up(db: Connection, counts: Sequence[tuple[Uncounted, list[Spent]]]) -> None:
    db.lock(each.thread for each, _ in counts)
    for each, calls in counts:
        add(db, each.nonce, each.owner, calls)
        # A holder of the older format does not count what it goes on to write, so its thread stays listed.
        db.execute(
            "UPDATE threads AS t SET counted = :head WHERE nonce = :nonce AND holder IS NULL AND "
            f"{HEAD} = :head",
            {"head": each.head, "nonce": each.nonce},
        )
