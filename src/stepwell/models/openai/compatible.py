"""The base class for Chat Completions and Responses. It applies presets, and learns what a server refuses."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from msgspec import structs

from stepwell.kernel.errors import UsageError
from stepwell.kernel.format.model import Delta, ModelReply, ModelRequest, ModelSettings
from stepwell.kernel.format.values import Json
from stepwell.models.openai import ollama
from stepwell.models.openai.presets import PRESETS, UNKNOWN_SERVER, Dialect, preset_at, with_audio
from stepwell.models.openai.settings import refused_setting, without
from stepwell.models.openai.strict import strict_schema
from stepwell.models.openai.writing import Target
from stepwell.models.protocol import ModelError, OnDelta
from stepwell.models.wire.client import Client
from stepwell.models.wire.endpoint import Endpoint
from stepwell.models.wire.faults import failure
from stepwell.models.wire.served import DEFAULT_TIMEOUTS, ServedModel
from stepwell.models.wire.transport import ReplyReader, exchange

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_UNSUPPORTED = re.compile(
    r"unsupported|not supported|unrecognized|unknown|not permitted|extra_forbid|must be verified"
    r"|invalid value: '(additional_tools|\w+_call\.)|missing namespace",
    re.I,
)
_UNREADABLE_REASONING = re.compile(
    r"encrypted content.*could not be|(corrupted|invalid) thought.signature", re.I
)
MAX_REMEMBERED_EFFORTS = 16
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
    _absent_settings: tuple[str, ...] = ()
    """The settings that the format has no field for."""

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
        if self._dialect.audio_models and re.match(self._dialect.audio_models, model):
            self._dialect = with_audio(self._dialect)
        self._ollama = ollama.OllamaWindow(model, self._headers) if self._dialect.drops_input else None
        # Which settings a model refuses depends on whether it reasons, and agents may share the model.
        self._refused_by_effort: dict[str | None, set[str]] = {}
        if native_output is None:
            pattern = self._dialect.native_output
            native_output = bool(pattern and re.match(pattern, model))
        self._native_output = native_output

    @property
    def context_window(self) -> int | None:
        """The size of its context window in tokens, if that is known."""
        return self._ollama.tokens if self._ollama else super().context_window

    def supports_output(self, schema: dict[str, Json]) -> bool:
        """Whether the server can hold the model's answer to this JSON Schema."""
        return self._native_output and strict_schema(schema) is not None

    async def respond(self, request: ModelRequest, on_delta: OnDelta) -> ModelReply:
        """Make one attempt at a reply, as `Model.respond` describes."""
        reply = await self._refusals.send(request, lambda request: self._respond(request, on_delta))
        if reply.usage and hasattr(self, "price"):  # The user's own price goes before the server's figure.
            return structs.replace(reply, usage=structs.replace(reply.usage, cost=None))
        return reply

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
        if self._ollama:
            await self._ollama.check_request(client, request)
        left_out = {
            *self._absent_settings,
            *self._refused_by_effort.get(request.settings.reasoning_effort, ()),
        }
        changed: set[str] = set()
        has_streamed = False

        def pass_on(delta: str | Delta) -> None:
            nonlocal has_streamed
            has_streamed = True
            on_delta(delta)

        # This loop does not retry failures. It sends again only when the server refused the request and named
        # something that can be changed, and it makes each change once.
        while True:
            sent = without(request, left_out)
            try:
                reply = await self._send(client, sent, pass_on, target)
                break
            except ModelError as error:
                if error.fault.kind != "fatal" or has_streamed:
                    raise
                changes = self._changes(error.fault.message, sent, target)
                if change := next((change for change in changes if change[0] not in changed), None):
                    changed.add(change[0])
                    target = change[1]
                    self._dialect = target.dialect
                elif setting := refused_setting(error.fault.message, sent.settings):
                    left_out.add(setting)
                else:
                    raise
        if sent is not request:
            self._remember_left_out(request.settings, left_out)
        return reply

    def _remember_left_out(self, settings: ModelSettings, names: set[str]) -> None:
        if len(self._refused_by_effort) >= MAX_REMEMBERED_EFFORTS:
            self._refused_by_effort.clear()
        self._refused_by_effort[settings.reasoning_effort] = names
        for name in sorted(names):
            if getattr(settings, name) is not None:
                self._warn_once(f"%s does not take the setting {name}, so it is left out.")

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
        if self._ollama:
            await self._ollama.check_reply(client, request, reply)
        if reply.usage and _dropped_input(body, reply.usage.input_tokens):
            if self._ollama and self._ollama.tokens is None:
                raise ollama.overflow(None)
            self._warn_once(
                "%s counted far fewer input tokens than were sent, so its server may be dropping the "
                "start of the conversation. Raise the server's context size."
            )
        return reply

    @property
    def _has_azure_client(self) -> bool:
        return self._own_client is not None and self._own_client.is_azure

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
    # Attachments and reasoning take many bytes, and few tokens or none.
    attachments = (b'"image_url":', b'"file_data":', b'"document_url":', b'"input_audio":')
    uncounted = (*attachments, b'"reasoning', b'"thinking":', b"<think>", b'"extra_content":')
    start = max(body.find(b'"messages":['), body.find(b'"input":['))
    return all(body.find(field, start) < 0 for field in uncounted)
