"""What owners have used, their budgets and caps, and erasing them.

The defaults for all owners have paths of their own, so that an empty or odd name can never stand for them.
"""

from typing import Annotated, Any, get_args

from fastapi import APIRouter, Depends, Query
from msgspec.structs import asdict

from stepwell.kernel.format.codec import plain
from stepwell.kernel.format.config import Limits
from stepwell.kernel.format.model import Usage
from stepwell.kernel.format.validation import check_id
from stepwell.kernel.format.values import Json
from stepwell.runtime.queries import Grouping, ThreadInfo
from stepwell.runtime.queries.owners import budget_fields, caps_in_force, counts_since
from stepwell.server.access import OPERATOR, Right
from stepwell.server.api import common
from stepwell.server.api.common import After, Limit
from stepwell.server.api.owner_schemas import Budget, Caps, Erasure, NewBudget, NewCaps, UsageReport
from stepwell.server.api.schemas import Id, Page
from stepwell.server.caller import SLASH, Caller, CurrentCaller
from stepwell.server.problems import Problem

router = APIRouter(tags=["owners"])
_FIELD = f"({'|'.join(get_args(Grouping))})"
Fields = Annotated[str, Query(pattern=f"^{_FIELD}(,{_FIELD})*$")] | None
Time = Annotated[float, Query(ge=0, le=1e11)] | None


async def _owner_in_path(owner: str) -> str:
    check_id("`owner`", owner := owner.replace(SLASH, "/"))
    return owner


Owner = Annotated[str, Depends(_owner_in_path)]


@router.get("/usage", response_model=UsageReport)
async def get_usage(
    caller: CurrentCaller,
    by: Fields = None,
    owner: Id | None = None,
    agent: Id | None = None,
    model: Id | None = None,
    since: Time = None,
    until: Time = None,
    after: After = None,
    limit: Limit = 50,
) -> Json:
    """A row for each value of the fields in `by`. Times are seconds since 1970, and dates are of UTC.

    By default an owner gets only their own, and needs the right `inspect` to group or filter by `model`.
    """
    fields: list[Any] = by.split(",") if by else []
    if owner is not None or not await caller.may("usage", None):
        await _require_reading(caller, owner := owner or caller.principal.id)
        if (model or "model" in fields) and not await _may_know_models(caller, owner):
            raise _lacks(caller, "inspect", "to see the names of models")
    rows = await caller.runtime.usage_by(
        *fields, owner=owner, agent=agent, model=model, since=since, until=until
    )
    shown, following = common.cut(rows, lambda row: [getattr(row, name) for name in fields], after, limit)
    total = sum((row.usage for row in rows), Usage())
    return {"items": plain(shown), "next": following, "total": plain(total)}


@router.get("/budgets", response_model=Page[Budget])
async def list_budgets(caller: CurrentCaller, after: After = None, limit: Limit = 50) -> Json:
    """The default, then each owner with their own or with spend against it. An owner gets only theirs."""
    owners = await _with_budgets(caller) if await caller.may("usage", None) else await _only_itself(caller)
    shown, following = common.cut(owners, lambda owner: [owner], after, limit)
    return {"items": [found for x in shown if (found := await _budget(caller, x))], "next": following}


@router.get("/budgets/{owner}", response_model=Budget)
async def get_budget(caller: CurrentCaller, owner: Owner) -> Json:
    """Their own, or else the default, with what they have spent of it."""
    await _require_reading(caller, owner)
    if (found := await _budget(caller, owner)) is None:
        raise Problem(404, f"{owner!r} has no budget, so nothing limits what they spend.")
    return found


@router.put("/budgets/{owner}", status_code=204)
async def set_budget(caller: CurrentCaller, owner: Owner, body: NewBudget) -> None:
    """It replaces the one that they had. What they have spent still counts."""
    await _set_budget(caller, owner, body)


@router.delete("/budgets/{owner}", status_code=204)
async def remove_budget(caller: CurrentCaller, owner: Owner) -> None:
    """The default then holds for them."""
    await _set_budget(caller, owner, None)


@router.put("/defaults/budget", status_code=204)
async def set_default_budget(caller: CurrentCaller, body: NewBudget) -> None:
    """It holds for each owner who has no budget of their own."""
    await _set_budget(caller, None, body)


@router.delete("/defaults/budget", status_code=204)
async def remove_default_budget(caller: CurrentCaller) -> None:
    await _set_budget(caller, None, None)


@router.get("/caps", response_model=Page[Caps])
async def list_caps(caller: CurrentCaller, after: After = None, limit: Limit = 50) -> Json:
    """Those in force by default, and then for each owner who has their own. An owner gets only theirs."""
    stored = {caps.owner: caps for caps in await caller.runtime.caps()}
    owners = [None, *stored] if await caller.may("usage", None) else await _only_itself(caller)
    shown, following = common.cut(owners, lambda owner: [owner], after, limit)
    return {"items": [asdict(caps_in_force(stored, x, caller.server.caps)) for x in shown], "next": following}


@router.get("/caps/{owner}", response_model=Caps)
async def get_caps(caller: CurrentCaller, owner: Owner) -> Json:
    """Those in force: their own, over the default, over this server's."""
    await _require_reading(caller, owner)
    stored = {caps.owner: caps for caps in await caller.runtime.caps()}
    return asdict(caps_in_force(stored, owner, caller.server.caps))


@router.put("/caps/{owner}", status_code=204)
async def set_caps(caller: CurrentCaller, owner: Owner, body: NewCaps) -> None:
    """They replace all that the owner had."""
    await _set_caps(caller, owner, body)


@router.delete("/caps/{owner}", status_code=204)
async def remove_caps(caller: CurrentCaller, owner: Owner) -> None:
    """The default then holds for them."""
    await _set_caps(caller, owner, NewCaps())


@router.put("/defaults/caps", status_code=204)
async def set_default_caps(caller: CurrentCaller, body: NewCaps) -> None:
    """They hold for each owner, wherever that owner has no cap of their own."""
    await _set_caps(caller, None, body)


@router.delete("/defaults/caps", status_code=204)
async def remove_default_caps(caller: CurrentCaller) -> None:
    await _set_caps(caller, None, NewCaps())


@router.delete("/owners/{owner}", response_model=Erasure)
async def erase_owner(caller: CurrentCaller, owner: Owner) -> Json:
    """Stops and deletes all that is theirs. It lifts their budget too, so only the server's token may ask."""
    if caller.principal is not OPERATOR:
        raise Problem(403, "Only the server's token may erase an owner.")
    erased = await caller.runtime.erase(owner=owner)
    return {"threads": list(erased), "counts": erased.counts, "is_purged": erased.is_purged}


async def _with_budgets(caller: Caller) -> list[str | None]:
    stored = {budget.owner: budget for budget in await caller.runtime.budgets()}
    if None not in stored:
        return list(stored)
    spenders = await caller.runtime.usage_by("owner", since=counts_since(stored[None], caller.queries.now()))
    return list({*stored, *(row.owner for row in spenders)})


async def _budget(caller: Caller, owner: str | None) -> Json:
    if owner is None:
        return next((budget_fields(x, None) for x in await caller.runtime.budgets() if x.owner is None), None)
    found = await caller.runtime.budget(owner)
    return budget_fields(found, owner) if found else None


async def _set_budget(caller: Caller, owner: str | None, body: NewBudget | None) -> None:
    await _require_setting(caller, "set_budget")
    if body is None:
        await caller.runtime.set_budget(owner, None)
    elif body.cost or body.tokens:
        await caller.runtime.set_budget(owner, Limits(cost=body.cost, tokens=body.tokens), per=body.per)
    else:
        raise Problem(422, "A budget needs `cost`, `tokens` or both. To remove one, use DELETE.")


async def _set_caps(caller: Caller, owner: str | None, body: NewCaps) -> None:
    await _require_setting(caller, "set_caps")
    await caller.runtime.set_caps(owner, **body.model_dump())


async def _require_setting(caller: Caller, right: Right) -> None:
    """The policy is shown no thread. One that lets owners do anything to their own must not allow this."""
    if not await caller.may(right, None):
        raise _lacks(caller, right, "to change this")


async def _require_reading(caller: Caller, owner: str) -> None:
    """The refusal is the same whether or not there is such an owner."""
    if not await caller.may("usage", _as_thread(owner)):
        raise _lacks(caller, "usage", "for that owner")


async def _only_itself(caller: Caller) -> list[str | None]:
    await _require_reading(caller, caller.principal.id)
    return [caller.principal.id]


async def _may_know_models(caller: Caller, owner: str) -> bool:
    """A thread's records keep the names of the host's models from its owner too."""
    return await caller.may("usage", None) or await caller.may("inspect", _as_thread(owner))


def _as_thread(owner: str) -> ThreadInfo:
    return ThreadInfo(id="", owner=owner)


def _lacks(caller: Caller, right: Right, purpose: str) -> Problem:
    return Problem(403, f"{caller.principal.id!r} lacks the right {right!r} {purpose}.")
