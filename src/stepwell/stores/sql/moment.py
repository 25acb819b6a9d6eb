"""Reading a whole store as it was at one moment, however long that takes, while others go on writing."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager
from typing import Any, TypeVar

T = TypeVar("T")
Read = Callable[[Callable[[Any], T]], Awaitable[T]]
"""A function that runs some work on the moment's connection."""


@asynccontextmanager
async def on_own_thread(transaction: AbstractContextManager[Any]) -> AsyncIterator[Read[Any]]:
    """Hold a transaction open on a thread of its own, and give a function that reads in it.

    `transaction` must open a connection of its own, and turn its driver's errors into `StoreError`.
    """
    loop, thread, stack = asyncio.get_running_loop(), ThreadPoolExecutor(1, "stepwell-moment"), ExitStack()

    def read(work: Callable[[Any], T]) -> Awaitable[T]:
        return loop.run_in_executor(thread, work, connection)

    def end(error: Exception | None) -> None:
        stack.__exit__(type(error) if error else None, error, None)

    failure = None
    try:
        connection = await loop.run_in_executor(thread, stack.enter_context, transaction)
        yield read
    except Exception as error:
        failure = error
        raise
    finally:
        # The transaction ends on the same thread, so it ends after any work whose caller was cancelled.
        ending = loop.run_in_executor(thread, end, failure)
        thread.shutdown(wait=False)
        await asyncio.shield(ending)
