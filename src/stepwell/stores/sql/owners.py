"""Implements `Owners` in SQL."""

from collections.abc import Awaitable, Callable, Sequence

from stepwell.kernel.features.spending.budgets import Amount, Budget
from stepwell.kernel.features.spending.tally import Spent
from stepwell.kernel.format.model import Usage
from stepwell.stores.protocol import Account, Call, Caps, Clock, Grouping, Reservation, Uncounted, UsageFilter
from stepwell.stores.sql import budgets, fairness, usage, writes
from stepwell.stores.sql.database import Connection, Database, Dispatch, Work
from stepwell.stores.sql.format import is_upgraded


class SqlOwners:
    def __init__(
        self, database: Database, dispatch: Dispatch, clock: Clock, prepare: Callable[[], Awaitable[None]]
    ) -> None:
        self._database, self._dispatch, self._clock, self._prepare = database, dispatch, clock, prepare

    async def usage(
        self, where: UsageFilter, by: Sequence[Grouping]
    ) -> list[tuple[tuple[object, ...], Usage]]:
        def read(db: Connection) -> list[tuple[tuple[object, ...], Usage]]:
            db.plan_for_values()
            return usage.sums(db, where, by)

        return await self._database.read(read)

    async def uncounted(self, after: str, limit: int) -> list[Uncounted]:
        return await self._database.read(lambda db: usage.uncounted(db, after, limit))

    async def uncounted_in(self, root: str) -> list[Uncounted]:
        return await self._database.read(lambda db: usage.uncounted_in(db, root))

    async def count(self, counts: Sequence[tuple[Uncounted, list[Spent]]]) -> None:
        await self._database.write(lambda db: usage.catch_up(db, counts), sync=False, large=True)

    async def can_count(self) -> bool:
        return await self._database.read(is_upgraded)

    async def budgets(self) -> list[Budget]:
        return await self._database.read(budgets.listed)

    async def budget(self, owner: str, *, with_spend: bool) -> Budget | None:
        if with_spend:
            return await self._database.read(lambda db: budgets.with_spend(db, owner, self._clock.now()))
        return await self._database.read(lambda db: budgets.find(db, owner))

    async def set_budget(self, budget: Budget) -> None:
        await self._set(lambda db: budgets.put(db, budget))

    async def reserve(self, reservation: Reservation) -> Budget | bool:
        return await self._database.write(
            lambda db: budgets.reserve(db, reservation, self._clock.now(), self._dispatch.liveness(db)),
            sync=False,
        )

    async def settle(self, reservation: Reservation, used: Amount) -> None:
        await self._database.write(lambda db: budgets.settle(db, reservation, used), sync=False)

    async def caps(self) -> list[Caps]:
        return await self._database.read(fairness.listed)

    async def set_caps(self, caps: Caps) -> None:
        await self._set(lambda db: fairness.put(db, caps))

    async def restore(self, accounts: Sequence[Account]) -> None:
        def restore(db: Connection) -> None:
            for account in accounts:
                db.lock_owner(owner := account.owner or "")
                if account.budget:
                    budgets.restore(db, account.budget)
                if account.caps:
                    fairness.restore(db, account.caps)
                if account.spend:
                    budgets.restore_spend(db, owner, account.spend, self._clock.now())

        await self._set(restore, large=True)

    async def restore_calls(self, calls: Sequence[Call]) -> None:
        await self._set(lambda db: db.insert_new("usage", calls), large=True)

    async def _set(self, work: Work[None], *, large: bool = False) -> None:
        def write(db: Connection) -> None:
            writes.require_not_retired(db)
            work(db)

        await self._prepare()
        await self._database.write(write, sync=True, large=large)

    async def withdraw(self, owner: str) -> tuple[int, int]:
        return await self._database.write(
            lambda db: (_delete(db, "schedules", owner), _delete(db, "grants", owner)), sync=True, large=True
        )

    async def erase(self, owner: str) -> tuple[int, int, int]:
        def erase(db: Connection) -> tuple[int, int, int]:
            db.lock_owner(owner)
            _delete(db, "spends", owner)
            _delete(db, "reservations", owner)
            calls = db.execute("UPDATE usage SET owner = NULL WHERE owner = ?", (owner,)).rowcount
            return _delete(db, "budgets", owner), _delete(db, "caps", owner), calls

        return await self._database.write(erase, sync=True, large=True)


def accounts(db: Connection) -> list[Account]:
    budget_of = {budget.owner or "": budget for budget in budgets.listed(db)}
    caps_of = {caps.owner or "": caps for caps in fairness.listed(db)}
    spend_of = budgets.spends(db)
    return [
        Account(owner=x or None, budget=budget_of.get(x), caps=caps_of.get(x), spend=spend_of.get(x))
        for x in sorted({*budget_of, *caps_of, *spend_of})
    ]


def _delete(db: Connection, table: str, owner: str) -> int:
    return db.execute(f"DELETE FROM {table} WHERE owner = ?", (owner,)).rowcount
