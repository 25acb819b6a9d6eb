"""Finds the rows of a space whose vectors are nearest to a query's.

A write never waits for the embedding model. Instead, each search embeds a bounded number of the rows that
have no vector, oldest first, so a backlog is caught up over several searches. Until then, such rows are found
only by their words.
"""

import asyncio
import threading
import weakref
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwell.memory import embeddings
from stepwell.memory.embeddings import Embedder
from stepwell.stores.protocol import Batch, Space, Store, Vector

MAX_EMBEDDED_ROWS = 1000
MAX_EMBEDDED_CHARACTERS = 200_000
"""A search stops embedding after the first batch that reaches either of these two limits."""
MAX_CACHED_VECTORS = 200_000
"""The most vectors that a process caches. If one space has more, only its newest are searched."""
MAX_CACHED_SPACES = 256
MAX_CANDIDATES = 1000
MIN_SIMILARITY = 0.3
"""The least cosine similarity that counts. Without a floor, the results would fill with unrelated rows."""
_BATCH_ROWS = 25
_BLOCK_ROWS = 2048
_STORED = np.dtype("<f2")


class _Block(NamedTuple):
    keys: NDArray[np.int64]
    vectors: NDArray[np.float32]


class _Matrix(NamedTuple):
    """The cached vectors of one space.

    A matrix never changes, so searches on any thread can share it. It is kept in blocks, so that adding
    vectors copies little.
    """

    incarnation: int = 0
    removed: int = 0
    """The space's count of removed rows at the time when this matrix was first read."""
    cursor: int = 0
    blocks: tuple[_Block, ...] = ()

    @property
    def size(self) -> int:
        return sum(len(block.keys) for block in self.blocks)

    @property
    def last_key(self) -> int:
        """Every process embeds in key order, so no row before this key lacks a vector."""
        return int(self.blocks[-1].keys.max()) if self.blocks else 0


_Key = tuple[weakref.ref[Store], Space, str]
_cache: dict[_Key, tuple[_Matrix, int]] = {}
"""Each matrix with its size. The least recently used comes first."""
_caching = threading.Lock()


async def nearest(store: Store, space: Space, query: str) -> list[int]:
    """Return the keys of the nearest rows, best first. Some of those rows may be gone or have expired."""
    embedder = await asyncio.to_thread(embeddings.load)
    key = (weakref.ref(store), space, embedder.name)
    matrix = await _read_new_vectors(store, space, embedder, _cache.get(key, (_Matrix(), 0))[0])
    if await _embed_some(store, space, embedder, matrix.last_key):
        matrix = await _read_new_vectors(store, space, embedder, matrix)
    _put_in_cache(key, matrix)
    return await asyncio.to_thread(_rank, matrix, embedder, query) if matrix.blocks else []


async def _embed_some(store: Store, space: Space, embedder: Embedder, after: int) -> int:
    def embed(rows: list[tuple[int, str]]) -> list[Vector]:
        return [Vector(key, embedder.name, embedder.embed(x).astype(_STORED).tobytes()) for key, x in rows]

    count = characters = 0
    # The batches are small, so that a cancelled search stops soon and keeps what it has done.
    while count < MAX_EMBEDDED_ROWS and characters < MAX_EMBEDDED_CHARACTERS:
        if not (rows := await store.unembedded(space, embedder.name, after, _BATCH_ROWS)):
            break
        await store.commit(Batch(sync=False, vectors=await asyncio.to_thread(embed, rows)))
        after, count = rows[-1][0], count + len(rows)
        characters += sum(len(text) for _, text in rows)
    return count


async def _read_new_vectors(store: Store, space: Space, embedder: Embedder, matrix: _Matrix) -> _Matrix:
    while True:
        found = await store.vectors(space, embedder.name, matrix.cursor, _BLOCK_ROWS)
        # The keys of removed rows are dropped when the rows are fetched, but too many of them would crowd out
        # the live ones.
        is_stale = found.removed - matrix.removed > min(matrix.size // 4, MAX_CANDIDATES // 4)
        if not matrix.cursor:
            matrix = _Matrix(found.incarnation, found.removed)
        elif is_stale or found.incarnation != matrix.incarnation:
            matrix = _Matrix()
            continue
        if found.rows:
            matrix = _grown(matrix, found.rows)._replace(cursor=found.cursor)
        if len(found.rows) < _BLOCK_ROWS:
            return matrix


def _grown(matrix: _Matrix, rows: list[tuple[int, bytes]]) -> _Matrix:
    keys = np.array([key for key, _ in rows], np.int64)
    vectors = np.frombuffer(b"".join(body for _, body in rows), _STORED).reshape(len(rows), -1)
    blocks, new = list(matrix.blocks), _Block(keys, vectors.astype(np.float32))
    if blocks and len(blocks[-1].keys) < _BLOCK_ROWS:
        last = blocks.pop()
        new = _Block(np.concatenate([last.keys, new.keys]), np.concatenate([last.vectors, new.vectors]))
    matrix = matrix._replace(blocks=(*blocks, new))
    while matrix.size > MAX_CACHED_VECTORS and len(matrix.blocks) > 1:
        matrix = matrix._replace(blocks=matrix.blocks[1:])
    return matrix


def _put_in_cache(key: _Key, matrix: _Matrix) -> None:
    with _caching:
        for old in [old for old in _cache if old == key or old[0]() is None]:
            del _cache[old]
        _cache[key] = matrix, matrix.size
        while len(_cache) > MAX_CACHED_SPACES or sum(n for _, n in _cache.values()) > MAX_CACHED_VECTORS:
            del _cache[next(iter(_cache))]


def _rank(matrix: _Matrix, embedder: Embedder, query: str) -> list[int]:
    wanted = embedder.embed(query)
    keys = np.concatenate([block.keys for block in matrix.blocks])
    scores = np.concatenate([block.vectors @ wanted for block in matrix.blocks])
    related = np.flatnonzero(scores >= MIN_SIMILARITY)[::-1]  # Reversed, so that the newest row wins a tie.
    best = related[np.argsort(-scores[related], kind="stable")[:MAX_CANDIDATES]]
    return [int(key) for key in keys[best]]
