"""The base class for Chat Completions and Responses. It applies presets, and learns what a server refuses."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from stepwell.kernel.errors import UsageError
from stepwell.kernel.format.model import Delta, ModelReply, ModelRequest
from stepwell.kernel.format.values import Json
from stepwell.models.openai.presets import PRESETS, UNKNOWN_SERVER, Dialect, preset_at
from stepwell.models.openai.strict import strict_schema
from stepwell.models.openai.writing import Target
from stepwell.models.protocol import ModelError, OnDelta
from stepwell.models.wire.clients import Client
from stepwell.models.wire.endpoint import Endpoint
from stepwell.models.wire.faults import failure
from stepwell.models.wire.served import DEFAULT_TIMEOUTS, ServedModel
from stepwell.models.wire.transport import ReplyReader, exchange

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_UNSUPPORTED = re.compile(
    r"unsupported|not supported|unrecognized|unknown|not permitted|extra_forbid|must be verified", re.I
)
_UNREADABLE_REASONING = re.compile(
    r"encrypted content.*could not be|(corrupted|invalid) thought.signature", re.I
)
_NO_ORIGIN = "nobody"
# Text has about 4 bytes a token. Short requests are not checked, since they are mostly JSON syntax and fit
# any window.
_SUSPICIOUS_BYTES_PER_TOKEN = 12
_SHORT_REQUEST_BYTES = 16 * 1024


class CompatibleModel(ServedModel, ABC):
    """`provider` names a preset, which gives the address, the variables and the quirks.

    Without one, the quirks are chosen by the address. `native_output` says whether the server enforces an
    output schema while the model has tools.
    """

    _format: str

    def __init__(
        self,
        model: str,
        *,
        name: str | None = None,
        provider: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        client: "AsyncOpenAI | None" = None,
        headers: Mapping[str, str] | None = None,
        native_output: bool | None = None,
        idle_timeout_seconds: float = DEFAULT_TIMEOUTS.idle_seconds,
        timeout_seconds: float = DEFAULT_TIMEOUTS.overall_seconds,
    ) -> None:
        if provider is not None and provider not in PRESETS:
            raise UsageError(f"{provider!r} is not a provider. Use one of {', '.join(PRESETS)}.")
        if provider and provider != "openai":
            self._provider, self._prefix = PRESETS[provider].provider, provider
        super().__init__(
            model,
            name=name,
            base_url=base_url,
            api_key=api_key,
            client=client,
            headers=headers,
            idle_timeout_seconds=idle_timeout_seconds,
            timeout_seconds=timeout_seconds,
        )
        preset = provider or ("azure" if self._has_azure_client else preset_at(self._url))
        self._dialect = PRESETS[preset].dialect if preset else UNKNOWN_SERVER
        if native_output is None:
            pattern = self._dialect.native_output
            native_output = bool(pattern and re.match(pattern, model))
        self._native_output = native_output

    def supports_output(self, schema: dict[str, Json]) -> bool:
        return self._native_output and strict_schema(schema) is not None

    async def respond(self, request: ModelRequest, on_delta: OnDelta) -> ModelReply:
        return await self._refusals.send(request, lambda request: self._respond(request, on_delta))

    async def _respond(self, request: ModelRequest, on_delta: OnDelta) -> ModelReply:
        limit = self._dialect.max_tools
        if limit and len(request.tools) > limit:
            raise failure(
                "fatal",
                f"{self.name} takes at most {limit} tools, and was offered {len(request.tools)}. "
                "Give the agent fewer.",
            )
        client = await self._client()
        target = Target(self._origin(client.endpoint), self._dialect)
        changed: set[str] = set()
        has_streamed = False

        def pass_on(delta: str | Delta) -> None:
            nonlocal has_streamed
            has_streamed = True
            on_delta(delta)

        # This loop does not retry failures. It sends again only when the server refused the request and named
        # something that can be changed, and it makes each change once.
        while True:
            try:
                return await self._send(client, request, pass_on, target)
            except ModelError as error:
                changes = self._changes(error.fault.message, request, target)
                change = next((change for change in changes if change[0] not in changed), None)
                if change is None or error.fault.kind != "fatal" or has_streamed:
                    raise
            changed.add(change[0])
            target = change[1]
            self._dialect = target.dialect

    def _changes(self, message: str, request: ModelRequest, target: Target) -> Iterator[tuple[str, Target]]:
        """Yields each change that may get a refused request accepted, as a name and the changed target."""
        if _UNREADABLE_REASONING.search(message):
            # The reasoning was encrypted for another account. Unless it is left out, every later request of
            # the thread fails.
            yield "origin", target._replace(origin=_NO_ORIGIN)
        if _UNSUPPORTED.search(message):
            for quirk, value in self._refused_quirks(message, request, target.dialect):
                yield quirk, target._replace(dialect=replace(target.dialect, **{quirk: value}))

    async def _send(
        self, client: Client, request: ModelRequest, on_delta: OnDelta, target: Target
    ) -> ModelReply:
        body = self._encode(request, target)
        reader = self._reader(on_delta, self._origin(client.endpoint), request.settings.max_tokens)
        streamed = request.settings.stream is not False
        reply = await exchange(
            client, self._path(), body, reader, self._timeouts, streamed=streamed, headers=self._headers
        )
        self._warn_of_call_as_text(request, reply)
        if reply.usage and _dropped_input(body, reply.usage.input_tokens):
            self._warn_once(
                "%s counted far fewer input tokens than were sent, so its server may be dropping the "
                "start of the conversation. Raise the server's context size."
            )
        return reply

    @property
    def _has_azure_client(self) -> bool:
        if self._own_client is None:
            return False
        import openai

        return isinstance(self._own_client.sdk, openai.AsyncAzureOpenAI)

    def _origin(self, endpoint: Endpoint) -> str:
        """Names this model and server, since signed reasoning may be sent back only to where it came from."""
        return f"{self._format}:{self._model}@{endpoint.authority}"

    @abstractmethod
    def _path(self) -> str: ...

    @abstractmethod
    def _encode(self, request: ModelRequest, target: Target) -> bytes: ...

    @abstractmethod
    def _reader(self, on_delta: OnDelta, origin: str, max_tokens: int | None) -> ReplyReader: ...

    @abstractmethod
    def _refused_quirks(
        self, message: str, request: ModelRequest, dialect: Dialect
    ) -> Iterator[tuple[str, Json]]:
        """Yields each field of the dialect that an "unsupported" error is about, with the value to try
        instead.
        """


def _dropped_input(body: bytes, input_tokens: int) -> bool:
    """Says whether the server counted so few tokens that it must have dropped part of the request."""
    if len(body) <= max(_SHORT_REQUEST_BYTES, input_tokens * _SUSPICIOUS_BYTES_PER_TOKEN):
        return False
    # Images and reasoning take many bytes, and few tokens or none.
    uncounted = (b'"image_url":', b'"reasoning', b'"thinking":', b'"extra_content":')
    start = max(body.find(b'"messages":['), body.find(b'"input":['))
    return all(body.find(field, start) < 0 for field in uncounted)
