"""Standing approvals: listing them, and revoking one. A decision with `always` gives one."""

from typing import Annotated

from fastapi import APIRouter, Query

from stepwell.kernel.format.grants import Grant
from stepwell.kernel.format.values import Json
from stepwell.runtime.queries import ThreadInfo
from stepwell.server.api import common, schemas
from stepwell.server.api.common import Limit
from stepwell.server.caller import Caller, CurrentCaller
from stepwell.server.problems import Problem

router = APIRouter(prefix="/grants", tags=["grants"])


@router.get("", response_model=schemas.Page[schemas.Grant])
async def list_grants(
    caller: CurrentCaller,
    thread: str | None = None,
    owner: str | None = None,
    after: Annotated[str, Query(pattern=r"^[0-9]{16}\.[^.]+$")] | None = None,
    limit: Limit = 50,
) -> Json:
    """Those that have not expired, oldest first. With a `thread`, those that hold there."""
    name = None if thread is None else (await caller.thread(thread)).info.id
    listed = owner if name else await common.owner_filter(caller, owner)
    if owner not in (None, listed):
        return common.no_rows()
    grants = sorted(await caller.runtime.grants(name, owner=listed), key=_cursor)
    rest = [grant for grant in grants if _cursor(grant) > (after or "")]
    items = [
        grant.to_dict() | {"may_revoke": await _may_revoke(caller, grant, where)}
        for grant in rest[:limit]
        if (where := await _where(caller, grant))
    ]
    return {"items": items, "next": _cursor(rest[limit - 1]) if len(rest) > limit else None}


@router.delete("/{grant}", status_code=204)
async def revoke_grant(caller: CurrentCaller, grant: str) -> None:
    """Calls that have not started are asked about again."""
    found = await caller.queries.find_grant(grant)
    if found is None or (where := await _where(caller, found)) is None:
        raise Problem(404, f"There is no grant {grant!r} that you may read.")
    if not await _may_revoke(caller, found, where):
        raise Problem(403, f"{caller.principal.id!r} lacks the right 'revoke' on this grant.")
    await caller.runtime.revoke(found.id)


def _cursor(grant: Grant) -> str:
    """It still marks a place once its grant has been revoked."""
    return f"{round(grant.at * 1000):016}.{grant.id}"


async def _where(caller: Caller, grant: Grant) -> ThreadInfo | None:
    """The thread by which rights on the grant are judged, if this principal may read it.

    A grant for an owner belongs to no thread, so it is judged as a new thread of that owner would be.
    """
    if grant.root is not None:
        view = await caller.readable(grant.root)
        return view.info if view else None
    info = ThreadInfo(id="", owner=grant.owner, agent=grant.agent)
    return info if await caller.may("read", info) else None


async def _may_revoke(caller: Caller, grant: Grant, where: ThreadInfo) -> bool:
    return grant.by == caller.principal.id or await caller.may("revoke", where)
