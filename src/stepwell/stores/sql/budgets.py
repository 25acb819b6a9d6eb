"""Budgets, what has been spent against them, and what is reserved for calls that are under way.

The spend is kept apart from the table of usage, since it must also hold the calls that no record tells of:
those that were cancelled, or whose process died.
"""

from typing import NamedTuple

from msgspec.structs import replace

from stepwell.kernel.features.spending import budgets as policy
from stepwell.kernel.features.spending.budgets import Amount, Budget
from stepwell.kernel.format.codec import decode, encode
from stepwell.kernel.format.model import Usage
from stepwell.stores.protocol import Reservation, UsageFilter
from stepwell.stores.sql import usage
from stepwell.stores.sql.database import Connection, IsAlive
from stepwell.stores.sql.format import is_upgraded

_LONGEST_CALL_SECONDS = 900
"""Calls that began before a budget was set reserved nothing. For this long, their usage is looked for."""


class _Spend(NamedTuple):
    since: float
    compared_at: float
    total: Amount
    largest: Amount

    def with_call(self, used: Amount) -> "_Spend":
        return self._replace(total=self.total.plus(used), largest=self.largest.at_least(used))


def listed(db: Connection) -> list[Budget]:
    rows = db.execute("SELECT body FROM budgets ORDER BY owner").fetchall() if is_upgraded(db) else []
    return [decode(body, Budget) for (body,) in rows]


def find(db: Connection, owner: str) -> Budget | None:
    query = "SELECT body FROM budgets WHERE owner IN (?, '') ORDER BY owner = '' LIMIT 1"
    return decode(row[0], Budget) if (row := db.execute(query, (owner,)).fetchone()) else None


def with_spend(db: Connection, owner: str, now: float) -> Budget | None:
    budget = find(db, owner) if is_upgraded(db) else None
    return budget and _filled_in(budget, _current(db, owner, budget, now), now)


def put(db: Connection, budget: Budget) -> None:
    if budget.cost or budget.tokens:
        query = "INSERT INTO budgets VALUES (?, ?) ON CONFLICT (owner) DO UPDATE SET body = excluded.body"
        db.execute(query, (budget.owner or "", encode(budget)))
    else:
        db.execute("DELETE FROM budgets WHERE owner = ?", (budget.owner or "",))


def reserve(db: Connection, wanted: Reservation, now: float, is_alive: IsAlive) -> Budget | bool:
    owner = wanted.owner
    db.lock_owner(owner)
    if (budget := find(db, owner)) is None:
        return True
    spend, reserved = _current(db, owner, budget, now), Amount()
    for key, thread, holder, session, present_holder, *amounts in db.execute(
        "SELECT r.id, r.thread, r.holder, r.session, t.holder, tokens, cost, lost_tokens, lost_cost "
        "FROM reservations r LEFT JOIN threads t ON t.id = r.thread WHERE r.owner = ?",
        (owner,),
    ).fetchall():
        is_left_behind = thread == wanted.thread and session != wanted.session
        is_lost = holder != present_holder or is_left_behind or not is_alive(holder)
        if is_lost or key == wanted.id:
            db.execute("DELETE FROM reservations WHERE id = ?", (key,))
            spend = spend._replace(total=spend.total.plus(Amount(*amounts[2:]))) if is_lost else spend
        else:
            reserved = reserved.plus(Amount(*amounts[:2]))
    _save(db, owner, spend)
    if policy.is_met(budget, spend.total):
        return _filled_in(budget, spend, now)
    if policy.is_met(budget, spend.total.plus(reserved)):
        return False
    most, lost = policy.to_reserve(wanted.quote, spend.largest), policy.if_lost(wanted.quote, spend.largest)
    db.execute(
        "INSERT INTO reservations VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (*wanted[:-1], *map(float, most + lost)),
    )
    return True


def settle(db: Connection, reservation: Reservation, used: Amount) -> None:
    db.lock_owner(owner := reservation.owner)
    was_open = db.execute("DELETE FROM reservations WHERE id = ?", (reservation.id,)).rowcount
    if was_open and (spend := _stored(db, owner)):
        _save(db, owner, spend.with_call(used))


def _stored(db: Connection, owner: str) -> _Spend | None:
    query = "SELECT since, compared_at, tokens, cost, most_tokens, most_cost FROM spends WHERE owner = ?"
    row = db.execute(query, (owner,)).fetchone()
    return _Spend(row[0], row[1], Amount(*row[2:4]), Amount(*row[4:])) if row else None


def _current(db: Connection, owner: str, budget: Budget, now: float) -> _Spend:
    since, _ = policy.period(budget.per, now)
    spend = _stored(db, owner)
    # Around midnight, a machine whose clock is behind must not take the spend back to the day before.
    is_ahead = spend and now < spend.since < now + 3600 and spend.compared_at >= budget.set_at
    if spend is None or (spend.since != since and not is_ahead):
        spend = _Spend(since, 0.0, Amount(), Amount())
    if spend.compared_at < budget.set_at + _LONGEST_CALL_SECONDS:
        found = usage.sums(db, UsageFilter(owner=owner, since=spend.since), ())
        used = found[0][1] if found else Usage()
        total = spend.total.at_least(Amount(used.total_tokens, used.cost or 0.0))
        spend = spend._replace(compared_at=now, total=total)
    return spend


def _save(db: Connection, owner: str, spend: _Spend) -> None:
    names = ("since", "compared_at", "tokens", "cost", "most_tokens", "most_cost")
    db.execute(
        "INSERT INTO spends VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (owner) DO UPDATE SET "
        + ", ".join([f"{name} = excluded.{name}" for name in names]),
        (owner, *map(float, (spend.since, spend.compared_at, *spend.total, *spend.largest))),
    )


def _filled_in(budget: Budget, spend: _Spend, now: float) -> Budget:
    _, end = policy.period(budget.per, now)
    return replace(budget, spent_cost=spend.total.cost, spent_tokens=int(spend.total.tokens), resets_at=end)
