"""What waits for a person, and deciding it."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, Body

from stepwell.kernel.format.codec import plain
from stepwell.kernel.format.pending import Decision, Pending, PendingKind
from stepwell.kernel.format.values import Json, storable
from stepwell.runtime.queries import PendingRow, ThreadView
from stepwell.runtime.queries.listing import Listing
from stepwell.server.api import common
from stepwell.server.api.common import Age, Limit
from stepwell.server.api.schemas import Answer, Approve, Deny, Item, Page, Retry
from stepwell.server.caller import Caller, CurrentCaller

router = APIRouter(prefix="/pending", tags=["pending"])


@router.get("", response_model=Page[Item])
async def list_pending(
    caller: CurrentCaller,
    thread: str | None = None,
    owner: str | None = None,
    agent: str | None = None,
    tool: str | None = None,
    kind: PendingKind | None = None,
    older_than: Age = None,
    after: str | None = None,
    limit: Limit = 50,
) -> Json:
    """Oldest first. With a `thread`, those of its whole tree. `agent` is the one that asks."""
    name = None if thread is None else (await caller.thread(thread)).info.id
    listed = owner if name else await common.owner_filter(caller, owner)
    if owner not in (None, listed):
        return common.no_rows()
    if last := await common.id_to_check(caller, "pending", after):
        await caller.item(last)

    async def fetch(after: str | None) -> Listing[Pending]:
        return await caller.runtime.pending(
            name,
            owner=listed,
            agent=agent,
            tool=tool,
            kind=kind,
            older_than=older_than,
            after=after,
            limit=limit,
        )

    async def show(item: Pending) -> Json:
        view = await caller.readable(item.root)
        return view and await shown(caller, PendingRow(item), view)

    return await common.page(fetch, show, after, limit)


@router.get("/{item}", response_model=Item)
async def get_pending(caller: CurrentCaller, item: str) -> Json:
    """Also once it is closed, with how and by whom."""
    return await shown(caller, *await caller.item(item))


@router.post("/{item}/decision", response_model=Item)
async def decide(
    caller: CurrentCaller,
    item: str,
    body: Annotated[Approve | Deny | Answer | Retry, Body(discriminator="type")],
) -> Json:
    """The decision is durable when this answers. The same one again changes nothing.

    If the item needs more approvals, it stays open: `closed` is null, and `votes` has this one.

    It needs the right `approve`, or `answer` for a question or a frontend tool. An edit needs `edit` too, and
    a grant needs `grant`. An edit is validated afterwards. If the host's policy judged the edit and
    validation changes it, even by adding a default, nothing runs and the item is asked again.
    """
    await caller.decide([msgspec.convert(storable({**dict(body), "id": item}), Decision)])
    return await get_pending(caller, item)


async def shown(caller: Caller, row: PendingRow, root: ThreadView) -> Json:
    item, visibility = row.item, await caller.visibility(root.info)
    decisions = [] if row.closed else await caller.decision_types(item, root.info)
    return visibility.item(item).to_dict() | {
        "title": await common.title(caller, root),
        "decisions": decisions,
        "may_edit": bool(decisions) and await caller.may_edit(item, root.info),
        "may_grant": bool(decisions) and await caller.may_grant(item, root.info),
        "closed": plain(row.closed),
    }
