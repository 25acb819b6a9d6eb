"""What concerns no one thread: the processes on the store, what waits for them, and who may see what."""

from fastapi import APIRouter
from pydantic import BaseModel, Field

from stepwell.runtime.queries import ThreadInfo
from stepwell.server.access import Right
from stepwell.server.caller import Caller, CurrentCaller
from stepwell.server.limits import MAX_PAGE
from stepwell.server.problems import Problem

router = APIRouter(tags=["operations"])
_OVER_ALL: tuple[Right, ...] = ("list", "metrics", "usage", "set_budget", "set_caps")
_OVER_OWN: tuple[Right, ...] = ("read", "usage", "inspect")


class Rights(BaseModel):
    over_all: list[Right] = Field(description="Those that are judged with no thread.")
    over_own: list[Right] = Field(description="Of `read`, `usage` and `inspect`, over what it owns.")


class Waiting(BaseModel):
    number: int
    oldest_seconds: float


class Worker(BaseModel):
    id: str
    host: str | None = Field(description="The name of its machine, if that is known.")
    is_alive: bool = Field(description="One that has died is listed until its threads are taken over.")
    is_this_server: bool
    threads: int = Field(description="How many it holds.")


class Workers(BaseModel):
    workers: list[Worker] = Field(description=f"The {MAX_PAGE:,} that hold the most threads.")
    queue: Waiting = Field(description="The threads that a worker could take now.")
    held: int = Field(description="How many threads a live worker holds.")
    pending: dict[str, Waiting] = Field(description="The items that wait for a person, by kind.")


@router.get("/rights")
async def get_rights(caller: CurrentCaller) -> Rights:
    """They tell a client what to offer. A thread and a schedule each have `rights` of their own."""
    own = ThreadInfo(id="", owner=caller.owner)
    return Rights(
        over_all=[right for right in _OVER_ALL if await _is_offered(caller, right)],
        over_own=[right for right in _OVER_OWN if await caller.may(right, own)],
    )


async def _is_offered(caller: Caller, right: Right) -> bool:
    """Nobody has asked for the right yet, so a policy that cannot answer only keeps it from being offered."""
    try:
        return await caller.may(right, None)
    except Exception:
        return False


@router.get("/workers")
async def get_workers(caller: CurrentCaller) -> Workers:
    """The processes that run threads of this store, and the work that waits."""
    if not await caller.may("metrics", None):
        raise Problem(403, f"{caller.principal.id!r} lacks the right 'metrics'.")
    backlog, holders = await caller.queries.backlog(), await caller.queries.holders()
    busiest = sorted(holders, key=lambda holder: (-holder.threads, holder.id))[:MAX_PAGE]
    return Workers(
        workers=[Worker(**x._asdict(), is_this_server=x.id == caller.runtime.holder) for x in busiest],
        queue=Waiting(**backlog.queue._asdict()),
        held=backlog.held,
        pending={kind: Waiting(**items._asdict()) for kind, items in backlog.pending.items()},
    )
