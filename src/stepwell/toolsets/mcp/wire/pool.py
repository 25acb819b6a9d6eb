"""Shares connections to servers.

A connection belongs to one event loop, so each loop has its own pool, which closes when the loop's tasks are
cancelled.
"""

import asyncio
import atexit
import os
from contextlib import suppress

from stepwell.toolsets.mcp.failures import NotSent
from stepwell.toolsets.mcp.target import Target
from stepwell.toolsets.mcp.wire.connection import Connection

MAX_SERVERS_PER_LOOP = 64
_EXIT_SECONDS = 10


class _Pool:
    def __init__(self) -> None:
        self.latest: dict[Target, Connection] = {}
        """The current connection to each server, with the least recently used first."""
        self.unclosed: set[Connection] = set()
        self.process_id = os.getpid()

    def get(self, target: Target) -> Connection:
        connection = self.latest.pop(target, None)
        if connection is None or not connection.is_usable:
            connection = opened = Connection(target)
            self.unclosed.add(opened)
            opened.owner.add_done_callback(lambda _: self._forget(opened))
        self.latest[target] = connection
        if len(self.latest) > MAX_SERVERS_PER_LOOP:
            self.latest.pop(next(iter(self.latest))).retire()
        return connection

    def _forget(self, connection: Connection) -> None:
        self.unclosed.discard(connection)
        if self.latest.get(connection.target) is connection:
            del self.latest[connection.target]
        if not self.unclosed:
            _pools.pop(connection.owner.get_loop(), None)

    async def close(self) -> None:
        for connection in self.unclosed:
            connection.close_now()
        if self.unclosed:
            await asyncio.wait([connection.owner for connection in self.unclosed], timeout=_EXIT_SECONDS)


_pools: dict[asyncio.AbstractEventLoop, _Pool] = {}


async def connection_to(target: Target, *, for_a_run: bool = False) -> Connection:
    """Returns an open connection whose tools are listed. Raises `NotSent` or `Refused`."""
    loop = asyncio.get_running_loop()
    connection = _pools.setdefault(loop, _Pool()).get(target)
    was_open = connection.has_opened
    try:
        await connection.prepare(for_a_run=for_a_run)
    except NotSent as error:
        if not was_open or error.retry_after_seconds:
            raise
        # The connection went bad while it was idle, so a new one may work.
        connection = _pools.setdefault(loop, _Pool()).get(target)
        await connection.prepare(for_a_run=for_a_run)
    return connection


@atexit.register
def _close_at_exit() -> None:
    """Closes every connection.

    This is registered after the exit hook of `run_sync`'s loop so that it runs first, because that hook does
    not wait as long.
    """
    for loop, pool in _pools.copy().items():
        if pool.process_id != os.getpid() or loop.is_closed():
            continue
        if loop.is_running():
            with suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(pool.close(), loop).result(_EXIT_SECONDS)
        else:
            loop.run_until_complete(pool.close())
