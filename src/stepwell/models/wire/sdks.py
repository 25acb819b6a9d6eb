"""Sends requests through a client of OpenAI's or Anthropic's SDK that the user made."""

import sys
from collections.abc import Mapping
from typing import Any

from stepwell.kernel.errors import UsageError
from stepwell.models.wire.client import CONNECT_TIMEOUT_SECONDS, Client, Response, credentials_in
from stepwell.models.wire.endpoint import Endpoint, Provider
from stepwell.models.wire.faults import ServerError

_CLIENT_CLASSES = {"openai": "AsyncOpenAI", "anthropic": "AsyncAnthropic"}


class SdkClient(Client):
    """It uses only what the two SDKs have in common."""

    def __init__(self, sdk: Any, provider: Provider) -> None:
        self._sdk = sdk
        # The SDK is not imported for this check. If it is not loaded it cannot have made the client, and it
        # may not even be installed.
        self._module: Any = sys.modules.get(provider.sdk)
        name = _CLIENT_CLASSES[provider.sdk]
        if not isinstance(sdk, getattr(self._module, name, ())):
            raise UsageError(f"client must be an {provider.sdk}.{name}, not {type(sdk).__name__}.")
        self.is_azure = isinstance(sdk, getattr(self._module, "AsyncAzureOpenAI", ()))
        super().__init__(Endpoint(str(self._sdk.base_url), self._sdk.api_key or "", provider=provider))

    @property
    def keys(self) -> list[str]:
        # A client can renew its key, so it is asked for the current one.
        return [getattr(self._sdk, name, None) or "" for name in ("api_key", "auth_token")]

    async def send(
        self, path: str, body: bytes | None, headers: Mapping[str, str], idle_seconds: float | None
    ) -> Response:
        import httpx2

        timeout = httpx2.Timeout(idle_seconds, connect=CONNECT_TIMEOUT_SECONDS, pool=None)
        # The limits on size count bytes as they arrive, so those must not be compressed.
        options = {
            "max_retries": 0,
            "timeout": timeout,
            "headers": {**headers, "Accept-Encoding": "identity"},
        }
        arguments = {"cast_to": httpx2.Response, "stream": True, "options": options}
        try:
            # `create()` would check and encode the whole history again, and build an object for each chunk.
            response: httpx2.Response = await (
                self._sdk.get(path, **arguments)
                if body is None
                else self._sdk.post(path, content=body, **arguments)
            )
        except self._module.APIStatusError as error:
            refusal = ServerError(error.response.text, error.status_code, error.response.headers)
            refusal.sent_keys = credentials_in(error.response.request.headers)
            raise refusal from None
        chunks = response.aiter_bytes()
        return Response(lambda: anext(chunks, b""), response.aclose, credentials_in(response.request.headers))
