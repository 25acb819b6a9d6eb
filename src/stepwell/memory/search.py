"""Finding pages and memories: by their words, and with the `embeddings` extra also by their meaning."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from importlib import import_module
from typing import TypeVar

from stepwell.api.memory import Reranker, require_embeddings
from stepwell.kernel.format.memory import DEMOTED, Memory, Page
from stepwell.memory.reranking import RERANKED_ROWS, rerank
from stepwell.stores.protocol import Space, Store

Row = TypeVar("Row", Page, Memory)
_FUSED_ROWS = 30
"""Each ranking gives at least this many rows, so that a row that both rank fairly well can win."""
_RANK_OFFSET = 60
"""The usual constant of reciprocal rank fusion."""


async def pages(store: Store, thread: str, query: str, limit: int, *, semantic: bool) -> list[Page]:
    if not semantic:
        return await store.search_pages(thread, query, limit)
    depth = max(limit, _FUSED_ROWS)
    by_meaning = await _nearest(
        store, Space("thread", thread), query, depth, partial(store.pages_by_key, thread)
    )
    by_words = await store.search_pages(thread, query, depth)
    return _fuse([by_words, by_meaning], lambda page: (page.turn, page.part, page.piece))[:limit]


async def memories(
    store: Store, scope: str, query: str, limit: int, *, semantic: bool, reranker: Reranker | None = None
) -> list[Memory]:
    depth = limit if reranker is None else max(limit, RERANKED_ROWS)
    found = await _find_memories(store, scope, query, depth, semantic)
    return (await rerank(reranker, query, found, _text_of))[:limit]


def _text_of(memory: Memory) -> str:
    """The content may make no sense without the name. A copy of an old message has only an id for a name."""
    return memory.content if memory.kind == DEMOTED else f"{memory.name}: {memory.content}"


async def _find_memories(store: Store, scope: str, query: str, limit: int, semantic: bool) -> list[Memory]:
    if not semantic:
        return await store.search_memories(scope, query, limit)
    depth = max(limit, _FUSED_ROWS)
    by_meaning = await _nearest(
        store, Space("scope", scope), query, depth, partial(store.memories_by_key, scope)
    )
    by_words = await store.search_memories(scope, query, depth)
    return _fuse([by_words, by_meaning], lambda memory: memory.name)[:limit]


async def _nearest(
    store: Store,
    space: Space,
    query: str,
    limit: int,
    fetch: Callable[[list[int]], Awaitable[dict[int, Row]]],
) -> list[Row]:
    require_embeddings()
    # The first import takes most of a second, which other runs must not wait for.
    index = await asyncio.to_thread(import_module, "stepwell.memory.embeddings_index")
    keys: list[int] = await index.nearest(store, space, query)
    rows: list[Row] = []
    while keys and len(rows) < limit:
        rows += (await fetch(keys[:limit])).values()
        keys = keys[limit:]
    return rows[:limit]


def _fuse(rankings: list[list[Row]], identify: Callable[[Row], Hashable]) -> list[Row]:
    """Merge rankings by reciprocal rank fusion. In a tie, the row of the earlier ranking comes first."""
    rows: dict[Hashable, Row] = {}
    scores: dict[Hashable, float] = {}
    for ranking in rankings:
        for rank, row in enumerate(ranking, 1):
            rows[key := identify(row)] = row
            scores[key] = scores.get(key, 0) + 1 / (_RANK_OFFSET + rank)
    return [rows[key] for key in sorted(scores, key=lambda key: -scores[key])]
