"""The application's own access to long-term memory."""

import asyncio
import builtins
import sys
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Literal
from weakref import WeakValueDictionary

from stepwell.api.memory import Reranker, check_reranker
from stepwell.errors import UsageError
from stepwell.kernel.features.memory.feature import MAX_QUERY_CHARACTERS
from stepwell.kernel.format.memory import MAX_PINNED, Memory, check_memory
from stepwell.kernel.format.validation import check_id, check_json
from stepwell.memory import search
from stepwell.stores.protocol import Batch, Store

MAX_LISTED = 10_000
MAX_FOUND = 100
_pinning: WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str], asyncio.Lock] = WeakValueDictionary()


class ScopeMemory:
    """The memories of one scope, from `runtime.memory(scope)`. Every write is synced before it returns."""

    def __init__(self, open_store: Callable[[], Store], scope: str) -> None:
        check_id("A memory's scope", scope)
        self._open_store, self.scope = open_store, scope

    async def remember(
        self,
        name: str,
        content: str,
        *,
        kind: str = "note",
        origin: Literal["host", "user"] = "host",
        pinned: bool = False,
        expires: datetime | timedelta | None = None,
    ) -> Memory:
        """Write a record, in place of any with this name.

        Args:
            origin: Whose words these are. A model may change the user's, but not the host's.
            pinned: Show it in every run, after the instructions. A model cannot change it.
            expires: When to forget it, or after how long.
        """
        if origin not in ("host", "user"):
            raise UsageError(f"origin={origin!r:.80} cannot be given. Use 'host' or 'user'.")
        if not isinstance(pinned, bool):
            raise UsageError(f"pinned={pinned!r:.80} must be True or False.")
        store = self._open_store()
        now = store.clock.now()
        memory = Memory(self.scope, name, content, kind, origin, now, pinned, _expiry(expires, now))
        check_memory(memory)
        check_json("content", content)
        if not pinned:
            await store.commit(Batch(remembered=[memory]))
            return memory
        # Without the lock, several writers at once could each take the last free place.
        async with _pinning.setdefault((asyncio.get_running_loop(), self.scope), asyncio.Lock()):
            held = await store.memories(self.scope, True, None, MAX_PINNED + 1)
            if sum(other.name != name for other in held) >= MAX_PINNED:
                raise UsageError(
                    f"The scope {self.scope!r} has {MAX_PINNED} pinned memories, which is the limit. "
                    "Forget one, or write this one without a pin."
                )
            await store.commit(Batch(remembered=[memory]))
        return memory

    async def get(self, name: str) -> Memory | None:
        """Return the record with this name, or None."""
        check_id("A memory's name", name)
        return await self._open_store().memory(self.scope, name)

    async def recall(
        self, query: str, limit: int = 5, *, semantic: bool = False, reranker: Reranker | None = None
    ) -> builtins.list[Memory]:
        """Search the scope, and return the best matches first.

        The query is any text. If it is very long only its start counts, as with a model's query.
        """
        if not isinstance(query, str):
            raise UsageError(f"A query must be text, not {query!r:.80}.")
        _check_limit(limit, MAX_FOUND)
        check_reranker(reranker)
        query = query[:MAX_QUERY_CHARACTERS]
        return await search.memories(
            self._open_store(), self.scope, query, limit, semantic=semantic, reranker=reranker
        )

    async def list(
        self, *, pinned: bool | None = None, after: str | None = None, limit: int | None = None
    ) -> builtins.list[Memory]:
        """List the memories in order of name: all of them, unless there is a `limit`.

        To get the next page, pass the last name of this one as `after`.
        """
        if limit is not None:
            _check_limit(limit, MAX_LISTED)
        if after is not None:
            check_id("`after`", after)
        if not isinstance(pinned, bool | None):
            raise UsageError(f"pinned={pinned!r:.80} must be True, False or None.")
        return await self._open_store().memories(self.scope, pinned, after, limit or sys.maxsize)

    async def forget(self, name: str) -> bool:
        """Delete the record, and return whether there was one."""
        existed = await self.get(name) is not None
        # Delete it even if it was not found, because an expired record may still be on disk.
        await self._open_store().commit(Batch(forgotten=[(self.scope, name)]))
        return existed

    async def clear(self) -> None:
        """Remove the whole scope: its records, its copies of old messages, and their index.

        Nothing that was said in a run that has already begun is copied to the scope later.
        """
        await self._open_store().commit(Batch(forgotten=[(self.scope, None)]))


def _check_limit(limit: int, most: int) -> None:
    if type(limit) is not int or not 0 < limit <= most:
        raise UsageError(f"limit={limit!r:.80} is out of range. Give 1 to {most:,}.")


def _expiry(expires: datetime | timedelta | None, now: float) -> float | None:
    if expires is None:
        return None
    if not isinstance(expires, datetime | timedelta):
        raise UsageError(f"expires={expires!r:.80} is not a time. Give a datetime, or a timedelta from now.")
    try:
        at = expires.timestamp() if isinstance(expires, datetime) else now + expires.total_seconds()
    except (OverflowError, OSError, ValueError):
        raise UsageError(f"The expiry {expires} is out of range. Give a nearer one, or none.") from None
    if at <= now:
        raise UsageError(f"The expiry {expires} is not in the future. Give a later one, or use `forget`.")
    return at
