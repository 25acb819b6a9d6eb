"""The methods of `Runtime` that are about owners."""

import math
from datetime import datetime
from typing import get_args

from msgspec.structs import asdict

from stepwell.errors import UsageError
from stepwell.kernel.features.spending.budgets import Budget, Period
from stepwell.kernel.format.config import Limits
from stepwell.kernel.format.model import Usage
from stepwell.kernel.format.validation import check_id, check_value
from stepwell.runtime.drive.host import Host
from stepwell.runtime.owners import usage
from stepwell.runtime.owners.usage import UsageRow
from stepwell.stores.protocol import Caps, Grouping, UsageFilter

MAX_CAP = 1_000_000_000
Time = datetime | float | None


class OwnerVerbs:
    @property
    def _host(self) -> Host:
        raise NotImplementedError

    async def _require_store(self) -> None:
        raise NotImplementedError

    async def usage(
        self,
        *,
        owner: str | None = None,
        agent: str | None = None,
        model: str | None = None,
        since: Time = None,
        until: Time = None,
    ) -> Usage:
        """What model calls have used, from `since` up to but not including `until`. Deleted threads count."""
        rows = await self.usage_by(owner=owner, agent=agent, model=model, since=since, until=until)
        return rows[0].usage if rows else Usage()

    async def usage_by(
        self,
        *by: Grouping,
        owner: str | None = None,
        agent: str | None = None,
        model: str | None = None,
        since: Time = None,
        until: Time = None,
    ) -> list[UsageRow]:
        """Like `usage`, but with a row for each owner, agent, model, day or month. Dates are in UTC."""
        if unknown := [name for name in by if name not in get_args(Grouping)]:
            raise UsageError(
                f"Usage cannot be grouped by {unknown[0]!r:.80}. Use: {', '.join(get_args(Grouping))}."
            )
        _check_owner(owner)
        check_value("agent and model", [agent, model], list[str | None])
        where = UsageFilter(
            owner=owner,
            agent=agent,
            model=model,
            since=as_seconds("since", since),
            until=as_seconds("until", until),
        )
        await self._require_store()
        return await usage.report(self._host.store, where, list(dict.fromkeys(by)))

    async def set_budget(
        self, owner: str | None, limits: Limits | None, *, per: Period | None = None
    ) -> None:
        """Limit what an owner spends on models, in each day or month of UTC, or for all time.

        It replaces the budget that they had. With None for `owner`, it holds for each owner who has no budget
        of their own. With None for `limits`, the budget is removed.

        What they have already spent in the period counts. A change holds from the next model call.
        """
        _check_owner(owner)
        given = {name for name, x in asdict(limits).items() if x} if isinstance(limits, Limits) else set()
        if limits is not None and not (given and given <= {"cost", "tokens"}):
            raise UsageError(
                "A budget is `Limits(cost=...)`, `Limits(tokens=...)` or both. To limit how much an "
                "owner runs "
                "at once, use `set_caps`."
            )
        if per not in (None, *get_args(Period)):
            raise UsageError(f"per={per!r:.80} is not a period. Give 'day', 'month', or None for all time.")
        store, limits = self._host.store, limits or Limits()
        await store.prepare()
        await usage.backfill(store)
        await store.owners.set_budget(
            Budget(owner=owner, cost=limits.cost, tokens=limits.tokens, per=per, set_at=store.clock.now())
        )

    async def budget(self, owner: str) -> Budget | None:
        """The budget that holds for this owner, with what they have spent of it."""
        check_id("`owner`", owner)
        await self._require_store()
        return await self._host.store.owners.budget(owner, with_spend=True)

    async def budgets(self) -> list[Budget]:
        """The budgets that have been set, with the default first."""
        await self._require_store()
        return await self._host.store.owners.budgets()

    async def set_caps(
        self,
        owner: str | None,
        *,
        concurrency: int | None = None,
        backlog: int | None = None,
        threads_per_minute: int | None = None,
    ) -> None:
        """Limit how much work an owner has at once. It replaces the caps that they had.

        With None for `owner`, these are the defaults for every owner. A cap left as None is the default.

        `backlog` counts a tree as one request, and includes those with a later `start_at`, such as
        follow-ups. `threads_per_minute` does not count children. Decisions and cancels are never refused.
        """
        _check_owner(owner)
        caps = Caps(
            owner=owner, concurrency=concurrency, backlog=backlog, threads_per_minute=threads_per_minute
        )
        for name, value in asdict(caps).items():
            if name != "owner" and value is not None and not (type(value) is int and 0 < value <= MAX_CAP):
                raise UsageError(
                    f"{name}={value!r:.80} is not a whole number from 1 to {MAX_CAP:,}. Give one, or omit it."
                )
        await self._host.store.owners.set_caps(caps)

    async def caps(self) -> list[Caps]:
        """The caps that have been set, with the default first."""
        await self._require_store()
        return await self._host.store.owners.caps()


def _check_owner(owner: str | None) -> None:
    if owner is not None:
        check_id("`owner`", owner)


def as_seconds(name: str, given: Time) -> float | None:
    if isinstance(given, datetime):
        return given.timestamp()
    if given is not None and not (type(given) in (int, float) and 0 <= given < math.inf):
        raise UsageError(f"{name}={given!r:.80} is not a time. Give a datetime, or seconds since 1970.")
    return given and float(given)
