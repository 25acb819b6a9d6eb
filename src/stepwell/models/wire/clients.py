"""Shares SDK clients. Connections belong to one event loop, so each loop has a pool that ends with it."""

import asyncio
import atexit
import os
import sys
import threading
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from stepwell.kernel.errors import UsageError
from stepwell.models.wire.endpoint import Endpoint, Provider, Sdk, is_loopback
from stepwell.models.wire.faults import failure

if TYPE_CHECKING:
    from httpx2 import AsyncClient

MAX_ENDPOINTS_PER_LOOP = 64
_CLIENT_CLASSES = {"openai": "AsyncOpenAI", "anthropic": "AsyncAnthropic"}


@dataclass
class Client:
    sdk: Any
    """An `AsyncOpenAI` or an `AsyncAnthropic`. We use only what the two have in common."""
    endpoint: Endpoint
    idle_connections: int = 0
    """This is an upper estimate, since the SDK does not say whether a request reused a connection."""


def adopt(sdk_client: Any, provider: Provider) -> Client:
    """Wraps a client that the user made, after checking that it belongs to the provider's SDK."""
    name = _CLIENT_CLASSES[provider.sdk]
    # The SDK is not imported for this check. If it is not loaded it cannot have made the client, and it may
    # not even be installed.
    is_right_kind = isinstance(sdk_client, getattr(sys.modules.get(provider.sdk), name, ()))
    if not is_right_kind:
        raise UsageError(f"client must be an {provider.sdk}.{name}, not {type(sdk_client).__name__}.")
    return Client(sdk_client, Endpoint(str(sdk_client.base_url), sdk_client.api_key or "", provider=provider))


class _Pool:
    def __init__(self) -> None:
        self._clients: dict[Endpoint, Client] = {}
        self._http: dict[tuple[Sdk, bool], AsyncClient] = {}
        self._opening = asyncio.Lock()
        self.process_id = os.getpid()
        self.lifetime = self._close_with_loop()

    async def client(self, endpoint: Endpoint) -> Client:
        if client := self._clients.get(endpoint):
            return client
        async with self._opening:
            if endpoint not in self._clients:
                # Importing the SDK and loading certificates take most of a second.
                client = await asyncio.to_thread(self._open, endpoint)
                if len(self._clients) >= MAX_ENDPOINTS_PER_LOOP:
                    # The connections are in `_http`, so there is nothing to close.
                    del self._clients[next(iter(self._clients))]
                self._clients[endpoint] = client
            return self._clients[endpoint]

    def _open(self, endpoint: Endpoint) -> Client:
        sdk, direct = endpoint.provider.sdk, is_loopback(endpoint.url)
        # Two threads that import a package at once can see it half initialised.
        with _importing:
            try:
                from stepwell.models.wire import sdks

                if (sdk, direct) not in self._http:
                    self._http[sdk, direct] = sdks.http_client(sdk, direct)
            except ImportError as error:
                raise failure(
                    "fatal", f"The {sdk} SDK cannot be loaded ({error}). Run: pip install '{sdk}[aiohttp]'"
                ) from None
            return Client(sdks.sdk_client(endpoint, self._http[sdk, direct]), endpoint)

    async def _close_with_loop(self) -> AsyncGenerator[None, None]:
        """Closes the pool when its loop ends.

        A loop has no hook for that, but it does close every async generator that is still suspended.
        """
        loop = asyncio.get_running_loop()
        try:
            yield
        finally:
            _pools.pop(loop, None)
            for http in list(self._http.values()):
                await http.aclose()


_pools: dict[asyncio.AbstractEventLoop, _Pool] = {}
_importing = threading.Lock()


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
