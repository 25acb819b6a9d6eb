"""What an inbox needs beside the open items: their totals and context, past decisions, and who is asking."""

from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Query

from stepwell.kernel import records as r
from stepwell.kernel.format.messages import Message, Text
from stepwell.kernel.format.pending import PendingKind
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.values import Json, as_text
from stepwell.runtime.queries import ItemPlace, PendingRow, ThreadInfo, circumstances
from stepwell.runtime.queries.listing import ItemFilter
from stepwell.server.api import common, pending
from stepwell.server.api.common import Age, Limit
from stepwell.server.api.inbox_schemas import Context, Me, Totals
from stepwell.server.api.schemas import Item, Page
from stepwell.server.caller import Caller, CurrentCaller
from stepwell.server.limits import MAX_ITEMS_SCANNED
from stepwell.server.visibility import Visibility

router = APIRouter(tags=["pending"])
_FACETS = ("kind", "agent", "tool", "owner")
_MOST_VALUES = 100
_MOST_ASIDES = 5
_MOST_CHARACTERS = 2000


@router.get("/me")
async def get_me(caller: CurrentCaller) -> Me:
    return Me(id=caller.principal.id, is_operator=caller.owner is None)


@router.get("/inbox", response_model=Totals)
async def count_pending(
    caller: CurrentCaller,
    owner: str | None = None,
    agent: str | None = None,
    tool: str | None = None,
    kind: PendingKind | None = None,
    older_than: Age = None,
) -> Json:
    """How many items `/pending` lists with these filters, in all and by each field."""
    where = ItemFilter(owner, agent, tool, kind, older_than)
    counts: dict[str, Counter[str]] = {name: Counter() for name in _FACETS}
    scan = _Scan(caller, where)
    async with aclosing(scan.items(are_closed=False)) as found:
        async for row in found:
            for name in _FACETS:
                counts[name].update(filter(None, [getattr(row.item, name)]))
    return {"total": counts["kind"].total(), "is_complete": scan.next is None} | {
        name: [{"name": value, "count": count} for value, count in counted.most_common(_MOST_VALUES)]
        for name, counted in counts.items()
    }


@router.get("/decisions", response_model=Page[Item])
async def list_decisions(
    caller: CurrentCaller,
    owner: str | None = None,
    agent: str | None = None,
    tool: str | None = None,
    kind: PendingKind | None = None,
    older_than: Age = None,
    after: Annotated[str, Query(pattern=r"^[0-9]{1,12}\.[0-9]{1,20}-[0-9]{1,18}$")] | None = None,
    limit: Limit = 50,
) -> Json:
    """The closed items, each with how, when and by whom. The one that was closed last is first."""
    scan = _Scan(caller, ItemFilter(owner, agent, tool, kind, older_than), after)
    items: list[Json] = []
    async with aclosing(scan.items(are_closed=True)) as found:
        async for row in found:
            if len(items) == limit:
                break
            if root := await caller.readable(row.item.root):
                items.append(await pending.shown(caller, row, root))
    return {"items": items, "next": scan.next}


class _Scan:
    """Goes through the items that match and that the principal may read, up to a limit."""

    def __init__(self, caller: Caller, where: ItemFilter, after: str | None = None) -> None:
        where.check()
        self._caller, self._where = caller, where
        self._is_readable: dict[str, bool] = {}
        self.next = after
        """The place just before the item at hand. It is None once the scan has reached the end."""

    async def items(self, *, are_closed: bool) -> AsyncGenerator[PendingRow, None]:
        queries, where = self._caller.queries, self._where
        owner, now, scanned = await common.owner_filter(self._caller, where.owner), queries.now(), 0
        if where.owner in (None, owner):
            at, _, key = (self.next or "").partition("-")
            after = ItemPlace(float(at), int(key)) if key else None
            async with aclosing(queries.items(owner, are_closed=are_closed, after=after)) as found:
                async for place, (row, root) in found:
                    if (scanned := scanned + 1) > MAX_ITEMS_SCANNED:
                        return
                    if where.matches(now, row.item) and await self._may_read(root):
                        yield row
                    self.next = f"{place.closed_at}-{place.key}"
        self.next = None

    async def _may_read(self, root: ThreadInfo) -> bool:
        """Only an aside's copy has a parent here, and the rights on that take more reads to find."""
        if root.id not in self._is_readable:
            check = self._caller.readable(root.id) if root.parent else self._caller.may("read", root)
            self._is_readable[root.id] = bool(await check)
        return self._is_readable[root.id]


@router.get("/pending/{item}/context", response_model=Context)
async def get_pending_context(caller: CurrentCaller, item: str) -> Json:
    """What led to the item, and what has followed. Each text is cut to 2,000 characters."""
    row, root = await caller.item(item)
    found = await circumstances.read(caller.queries, row)
    own = await caller.readable(row.item.thread)  # What a child says may be held back.
    visibility = await caller.visibility((own or root).info)
    reply = found.reply if found.reply and (visibility.reviews or not found.reply.is_claim) else None
    agent = caller.server.roster.get(root.info.agent or "")
    takes_asides = agent is not None and agent.graph is None and caller.queries.is_open(row)
    return {
        "message": _cut(_message(found.request, visibility)) if own and found.request else "",
        "said": _cut(_words(reply.message)) if own and reply else "",
        "attempt": found.attempt._asdict() if found.attempt else None,
        "edit": _edit(found.edit, visibility) if found.edit else None,
        "asides": [
            {"question": _cut(x.question), "answer": _cut(x.answer)} for x in found.asides[-_MOST_ASIDES:]
        ],
        "may_ask": takes_asides and await caller.may("run", root.info),
    }


def _cut(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[: _MOST_CHARACTERS - 1]}…"


def _words(message: Message) -> str:
    parts = tuple(part for part in message.parts if isinstance(part, Text) and not part.notice)
    return Message(message.role, parts).text


def _message(request: RunRequest, visibility: Visibility) -> str:
    if turns := visibility.turns(request):
        return _words(turns[-1])
    return "" if request.input is None or request.tool_to_run else as_text(request.input)


def _edit(edit: circumstances.Edit, visibility: Visibility) -> Json:
    detail, item = "", None
    if isinstance(edit.record, r.PendingOpened):
        detail, item = edit.record.item.reason, edit.record.item.id
    elif edit.record:
        detail = visibility.event(edit.record)["text"]
    return {"status": edit.status, "detail": _cut(detail), "item": item}
