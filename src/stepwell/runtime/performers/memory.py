"""`QueryMemory` and `SpoolLargeResult`: what the kernel itself reads from the store and writes to it."""

import logging

from msgspec.structs import replace

from stepwell.api.agent import AgentSpec
from stepwell.api.redaction import Redactor
from stepwell.errors import StepwellError
from stepwell.kernel.actions import QueryMemory, SpoolLargeResult
from stepwell.kernel.format.memory import MAX_PINNED, Memory
from stepwell.kernel.format.values import clean
from stepwell.kernel.inputs import MemoryFound, Spooled
from stepwell.memory import search, spool
from stepwell.runtime.performers import user_code
from stepwell.stores.protocol import Store

log = logging.getLogger("stepwell")


async def query(store: Store, action: QueryMemory, agent: AgentSpec, redact: Redactor | None) -> MemoryFound:
    scope, count, semantic, reranker = action.scope, action.requested_k, agent.semantic_search, agent.reranker
    pinned: list[Memory] = []
    try:
        if action.by_name:
            found = await store.memory(scope, clean(action.query))
            return MemoryFound(action.id, (found,) if found else ())
        pinned = await _redacted(
            await store.memories(scope, True, None, MAX_PINNED) if action.with_pinned else [], redact
        )
        memories = (
            await search.memories(store, scope, action.query, count, semantic=semantic, reranker=reranker)
            if count
            else []
        )
        memories = await _redacted(memories, redact)
    except Exception as error:
        log.error("Memory cannot be read: %s", error, exc_info=not isinstance(error, StepwellError))
        return MemoryFound(action.id, pinned=tuple(pinned), error=user_code.describe(error))
    return MemoryFound(action.id, tuple(memories), tuple(pinned))


async def _redacted(memories: list[Memory], redact: Redactor | None) -> list[Memory]:
    """The application, or another agent, may have written them."""
    if redact is None:
        return memories
    return await redact.run(
        lambda: [replace(x, name=redact(x.name), content=redact(x.content)) for x in memories]
    )


async def store_whole(store: Store, thread: str, action: SpoolLargeResult) -> Spooled:
    """A `StoreError` goes to the session, which keeps the result in hand as after a failed commit."""
    await spool.write(store, thread, action.call_id, action.output)
    return Spooled(action.id)
