"""Keeps Ollama from dropping the start of a conversation that does not fit its window.

Its OpenAI endpoints never report an overflow, and have no option that makes them. The window depends on how
the server was started, so the server is asked, and a request that is too large fails as it would elsewhere.
"""

import asyncio
from contextlib import suppress

import msgspec

from stepwell.kernel.core import counting
from stepwell.kernel.format.messages import Reasoning
from stepwell.kernel.format.model import ModelFault, ModelReply, ModelRequest
from stepwell.kernel.format.values import as_text
from stepwell.models.protocol import ModelError
from stepwell.models.wire.client import Client

LOOKUP_TIMEOUT_SECONDS = 5.0
MAX_LISTING_BYTES = 1024 * 1024
_ALWAYS_FITS_TOKENS = 500
# The kernel fills seven eighths of a window that it knows, so a request that it has fitted passes this.
_USABLE_SHARE = 15 / 16
# A count that is lower than this share of our estimate more likely means lost input than a frugal tokenizer.
_LOWEST_DENSITY = 0.75


class _Loaded(msgspec.Struct):
    name: str = ""
    context_length: int = 0


class _Listing(msgspec.Struct):
    models: list[_Loaded] = []


class OllamaWindow:
    """What one model knows of its window. Its calls share it."""

    def __init__(self, model: str, headers: dict[str, str]) -> None:
        self._names = (model.lower(), f"{model.lower()}:latest")
        self._headers = headers
        self._density = 1.0
        """The server's latest count of a request, divided by our estimate of it."""
        self.tokens: int | None = None

    async def check_request(self, client: Client, request: ModelRequest) -> None:
        if (estimate := _estimate(request)) > _ALWAYS_FITS_TOKENS:
            await self._look_up(client)
            self._require_room(estimate)

    async def check_reply(self, client: Client, request: ModelRequest, reply: ModelReply) -> None:
        """Ollama lists a model only while it is loaded, so the first request is judged afterwards."""
        if (estimate := _estimate(request)) <= _ALWAYS_FITS_TOKENS:
            return
        if self.tokens is None:
            await self._look_up(client)
            self._require_room(estimate)
        if reply.usage:
            self._density = max(reply.usage.input_tokens / estimate, _LOWEST_DENSITY)

    def _require_room(self, estimate: float) -> None:
        if self.tokens and estimate * self._density > self.tokens * _USABLE_SHARE:
            # The count may be of another thread's text, and must not rule out every later request.
            self._density = min(self._density, 1.0)
            raise overflow(self.tokens)

    async def _look_up(self, client: Client) -> None:
        url = f"{client.endpoint.address.removesuffix('/v1')}/api/ps"
        # A proxy may not serve this path, and that must not fail the call.
        with suppress(Exception):
            async with asyncio.timeout(LOOKUP_TIMEOUT_SECONDS):
                response = await client.send(url, None, self._headers, None)
                body = b""
                try:
                    while received := await response.read():
                        body += received
                        if len(body) > MAX_LISTING_BYTES:
                            return
                finally:
                    await response.close()
            for loaded in msgspec.json.decode(body, type=_Listing).models:
                if loaded.name.lower() in self._names and loaded.context_length > 0:
                    self.tokens = loaded.context_length


def overflow(window_tokens: int | None) -> ModelError:
    size = f" of {window_tokens:,} tokens" if window_tokens else ""
    message = (
        f"The request does not fit Ollama's window{size}, and Ollama would drop its start. "
        "Send less, or start Ollama with a larger OLLAMA_CONTEXT_LENGTH."
    )
    return ModelError(ModelFault("overflow", message, context_window=window_tokens))


def _estimate(request: ModelRequest) -> float:
    """Reasoning is not counted, since most chat templates leave it out."""
    parts = (part for turn in request.messages for part in turn.parts if not isinstance(part, Reasoning))
    return counting.of_text(request.system + as_text(request.tools)) + sum(map(counting.of_part, parts))
