"""Builds clients of the official SDKs. This module is slow to import, so `clients` does that in a thread."""

from collections.abc import AsyncIterator
from importlib import import_module
from typing import Any

import aiohttp  # noqa: F401 - or the SDK would load it later, and report its absence less clearly
import httpx2

from stepwell.models.wire.endpoint import Endpoint, Sdk
from stepwell.models.wire.faults import MAX_ERROR_BYTES, failure


def http_client(sdk: Sdk, direct: bool) -> httpx2.AsyncClient:
    """With `direct`, proxies are ignored, since they cannot reach this machine's loopback."""
    module = import_module(sdk)
    try:
        client: httpx2.AsyncClient = module.DefaultAioHttpClient(
            trust_env=not direct,
            verify=httpx2.create_ssl_context(),  # This honours SSL_CERT_FILE even when `trust_env` is off.
            event_hooks={"response": [_limit_error_body]},
        )
    except (OSError, ValueError, httpx2.InvalidURL) as error:
        # Only the kind of error is shown, since a proxy's address may hold a password.
        raise failure(
            "fatal",
            f"The HTTP client cannot be set up ({type(error).__name__}). "
            "Check SSL_CERT_FILE, SSL_CERT_DIR and the proxy variables, such as HTTPS_PROXY.",
        ) from None
    return client


def sdk_client(endpoint: Endpoint, http: httpx2.AsyncClient) -> Any:
    module = import_module(endpoint.provider.sdk)
    # Given no key, an SDK looks for one in the environment, even for a server that takes none.
    options = {"base_url": endpoint.url, "api_key": endpoint.api_key or "none", "http_client": http}
    if endpoint.provider.sdk == "anthropic":
        # The SDK's own spans would duplicate Stepwell's.
        client = module.AsyncAnthropic(**options, max_retries=0, open_telemetry=False)
    else:
        client = module.AsyncOpenAI(**options, max_retries=0)
        client.admin_api_key = None
        if not endpoint.ambient_headers:
            client.organization = client.project = None
    if not endpoint.ambient_headers:
        # Headers from the environment may hold another provider's key, and neither SDK has an option to
        # ignore them.
        client._custom_headers = {}
    return client


async def _limit_error_body(response: httpx2.Response) -> None:
    """Cuts an error's body short, because the SDK reads all of it before it raises."""
    if not response.is_success and isinstance(response.stream, httpx2.AsyncByteStream):
        response.stream = _TruncatedBody(response.stream)


class _TruncatedBody(httpx2.AsyncByteStream):
    def __init__(self, whole: httpx2.AsyncByteStream) -> None:
        self._whole = whole

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size_bytes = 0
        async for received in self._whole:
            yield received
            size_bytes += len(received)
            if size_bytes >= MAX_ERROR_BYTES:
                return

    async def aclose(self) -> None:
        await self._whole.aclose()
