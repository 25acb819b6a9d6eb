"""Shares clients. Connections belong to one event loop, so each loop has a pool that ends with it."""

import asyncio
import atexit
import os
import threading
from collections.abc import AsyncGenerator
from importlib import import_module
from typing import TYPE_CHECKING

from stepwell.models.wire.client import Client
from stepwell.models.wire.endpoint import Endpoint

if TYPE_CHECKING:
    from stepwell.models.wire.direct import Connections

MAX_ENDPOINTS_PER_LOOP = 64


class _Pool:
    def __init__(self) -> None:
        self._clients: dict[Endpoint, Client] = {}
        self._connections: Connections | None = None
        self._opening = asyncio.Lock()
        self.process_id = os.getpid()
        self.lifetime = self._close_with_loop()

    async def client(self, endpoint: Endpoint) -> Client:
        if client := self._clients.get(endpoint):
            return client
        async with self._opening:
            if self._connections is None:
                await asyncio.to_thread(_import_direct)
            from stepwell.models.wire.direct import Connections, DirectClient

            self._connections = self._connections or Connections()
            if endpoint not in self._clients:
                if len(self._clients) >= MAX_ENDPOINTS_PER_LOOP:
                    # The connections are shared, so there is nothing to close.
                    del self._clients[next(iter(self._clients))]
                self._clients[endpoint] = DirectClient(endpoint, self._connections)
            return self._clients[endpoint]

    async def _close_with_loop(self) -> AsyncGenerator[None, None]:
        """Closes the pool when its loop ends.

        A loop has no hook for that, but it does close every async generator that is still suspended.
        """
        loop = asyncio.get_running_loop()
        try:
            yield
        finally:
            _pools.pop(loop, None)
            if self._connections:
                await self._connections.close()


_pools: dict[asyncio.AbstractEventLoop, _Pool] = {}
_importing = threading.Lock()


def _import_direct() -> None:
    # Two threads that import a package at once can see it half initialised.
    with _importing:
        import_module("stepwell.models.wire.direct")


async def client_for(endpoint: Endpoint) -> Client:
    loop = asyncio.get_running_loop()
    pool = _pools.get(loop)
    if pool is None:
        pool = _pools[loop] = _Pool()
        await anext(pool.lifetime)
        await _close_abandoned_pools()
    return await pool.client(endpoint)


async def _close_abandoned_pools() -> None:
    """Closes the pools of loops that were closed by hand, without `shutdown_asyncgens`."""
    for loop, pool in _pools.copy().items():
        if loop.is_closed() and pool.process_id == os.getpid() and _pools.pop(loop, None) is not None:
            await pool.lifetime.aclose()


@atexit.register
def _close_at_exit() -> None:
    for loop, pool in _pools.copy().items():
        if pool.process_id != os.getpid() or loop.is_running():
            continue
        if loop.is_closed():
            asyncio.run(_close_abandoned_pools())
        else:
            loop.run_until_complete(pool.lifetime.aclose())


def _after_fork() -> None:
    global _importing
    _importing = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
