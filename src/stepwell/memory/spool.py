"""Writes, reads and searches the texts that are too large for the journal, a chunk at a time."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator

from stepwell.errors import UnreadableRecord
from stepwell.stores.protocol import Batch, Chunk, Store, require_undeleted

CHUNK_CHARACTERS = 256_000
"""This is part of the stored format, because it decides which chunk holds an offset."""


def as_chunks(thread: str, ref: str, text: str) -> Iterator[Chunk]:
    for number, start in enumerate(range(0, len(text), CHUNK_CHARACTERS)):
        end = start + CHUNK_CHARACTERS
        yield Chunk(thread, ref, number, text[start:end], ends_text=end >= len(text))


async def write(store: Store, thread: str, ref: str, text: str) -> None:
    """Store the text in one commit for each chunk, so that other runs can commit in between.

    These commits are not synced. The commit of the record that refers to the text syncs them.
    """
    for chunk in as_chunks(thread, ref, text):
        await store.commit(Batch(sync=False, chunks=[chunk]))
        await asyncio.sleep(0)  # A store in memory never yields to the loop by itself.


async def _chunks(
    store: Store, thread: str, ref: str, start: int, end: int
) -> AsyncIterator[tuple[int, str]]:
    for number in range(start // CHUNK_CHARACTERS, (end - 1) // CHUNK_CHARACTERS + 1):
        if (text := await store.chunk(thread, ref, number)) is None:
            await require_undeleted(store, thread)
            raise UnreadableRecord(
                f"Chunk {number} of the stored text {ref!r} of thread {thread!r} is missing."
            )
        base = number * CHUNK_CHARACTERS
        yield max(base, start), text[max(start - base, 0) : end - base]
        await asyncio.sleep(0)


async def read(store: Store, thread: str, ref: str, start: int, end: int) -> str:
    return "".join([text async for _, text in _chunks(store, thread, ref, start, end)])


async def find(
    store: Store, thread: str, ref: str, start: int, end: int, needle: str
) -> AsyncGenerator[int, None]:
    """Yield each offset at which the literal text occurs, ignoring case."""
    pattern, carried = re.compile(re.escape(needle), re.IGNORECASE), ""
    async for offset, text in _chunks(store, thread, ref, start, end):
        for match in pattern.finditer(carried + text):
            yield offset - len(carried) + match.start()
        carried = (carried + text)[1 - len(needle) :] if len(needle) > 1 else ""
