"""A model behind any server that speaks Anthropic's Messages API."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from stepwell.kernel.format.files import File
from stepwell.kernel.format.messages import Transcript
from stepwell.kernel.format.model import ModelReply, ModelRequest, ProviderTool
from stepwell.kernel.format.values import Json
from stepwell.models.anthropic import documents, server_tools, tools
from stepwell.models.anthropic.claude import claude_version
from stepwell.models.anthropic.conversation import Conversation
from stepwell.models.anthropic.reply import MessagesReader
from stepwell.models.anthropic.request import encode_request, max_tokens, takes_sampling_settings
from stepwell.models.anthropic.schemas import output_schema
from stepwell.models.anthropic.turns import ORIGIN, Form
from stepwell.models.protocol import ModelError, OnDelta
from stepwell.models.wire.client import Client
from stepwell.models.wire.endpoint import ANTHROPIC
from stepwell.models.wire.faults import ServerError
from stepwell.models.wire.served import ServedModel
from stepwell.models.wire.transport import exchange

MAX_REMEMBERED_REFUSALS = 1000
_FIRST_WITH_STRUCTURED_OUTPUT = (4, 5)
_FIRST_WITH_DEFERRED_TOOLS = (4, 5)
# A container lasts for 30 days. The expiry that a reply reports is much nearer, and moves with each use.
_CONTAINER_LIFE = timedelta(days=29)


class _Extra(NamedTuple):
    """Something that a request can do without. Only the server can tell whether it takes it."""

    complaint: str
    warning: str


_FORCING = _Extra("tool_choice", "%s refused a forced tool_choice, so it chooses for itself.")
_STRICTNESS = _Extra(
    "strict|grammar|too complex", "%s refused strict tools, so only Stepwell checks their arguments."
)
_DEFERRING = _Extra(
    "defer_loading|tool[ _]reference", "%s refused deferred tools, so it is sent the loaded ones instead."
)
_CONTAINER = _Extra("container", "%s no longer has a thread's container, so its code runs in a new one.")
_Use = tuple[_Extra, object]
"""An extra, and what it was used with, if a refusal holds only for that."""


class AnthropicModel(ServedModel):
    """A model behind Anthropic's Messages API.

    `base_url` and `api_key` default to ANTHROPIC_BASE_URL and ANTHROPIC_API_KEY.

    `client` is an `anthropic.AsyncAnthropic` of your own, which replaces both.

    From Claude 4.6, `reasoning_effort="none"` means low effort, since most of these models cannot stop
    thinking. Earlier models get a budget from 1,024 tokens (`minimal`) to 24,000 (`max`), cut to three
    quarters of `max_tokens`. They do not think during a forced call or the rest of its tool loop.

    Output is native at Anthropic's own address, from Claude 4.5, for an object with fixed keys, no recursion
    or tuples, and at most 24 optional properties and 16 unions. `strict_tools` covers the first 20 tools that
    fit within the same limits. There too, a tool that a search loads leaves the prompt cache intact.

    The provider tools default to `web_search_20250305`, `web_fetch_20250910` and `code_execution_20250825`.
    A thread and its forks keep one container until it expires or a compaction drops the code that ran.
    """

    _provider = ANTHROPIC
    _prefix = "anthropic"

    @property
    def _is_at_anthropic(self) -> bool:
        return self._url.rstrip("/").removesuffix("/v1") == self._provider.url

    @cached_property
    def _version(self) -> tuple[int, int]:
        return claude_version(self._model) or (0, 0)

    @property
    def _is_claude(self) -> bool:
        return self._version > (0, 0)

    @cached_property
    def _max_pages(self) -> int:
        """Servers of other models may drop a document without a word, so those are sent its text."""
        return documents.max_pages(self.context_window) if self._is_claude else 0

    @cached_property
    def _refused(self) -> set[_Use]:
        return set()

    def supports_output(self, schema: dict[str, Json]) -> bool:
        """Whether it can be held to this JSON Schema. Only Anthropic's own server qualifies.

        Others ignore the schema or apply it to tool calls too, so they are given a tool for the final answer
        instead.
        """
        is_recent = self._version >= _FIRST_WITH_STRUCTURED_OUTPUT
        return self._is_at_anthropic and is_recent and output_schema(schema) is not None

    def supports_provider_tool(self, tool: ProviderTool) -> bool:
        """Whether the provider can run this tool."""
        return self._is_claude and tool.name in server_tools.TYPES

    def accepts(self, file: File) -> bool:
        """Whether this file can be sent as it is. Otherwise the model gets its text."""
        fits = file.size <= documents.MAX_DOCUMENT_BYTES and file.pages <= self._max_pages
        return documents.is_picture(file) or (self._is_claude and fits and documents.is_document(file))

    async def respond(self, request: ModelRequest, on_delta: OnDelta, /) -> ModelReply:
        """Make one attempt at a reply, as `Model.respond` describes."""
        client = await self._client()
        origin = ORIGIN if self._is_at_anthropic else f"{ORIGIN}@{client.endpoint.authority}"
        request = self._without_what_it_lacks(request, origin)
        refused: set[_Use] = set()

        async def send(request: ModelRequest) -> ModelReply:
            while True:
                used: list[_Use] = []
                body, reader = self._prepare(request, origin, on_delta, refused, used)
                try:
                    return await self._post(client, body, reader, request)
                except ModelError as error:
                    if not (blamed := _blamed(error, used)):
                        raise
                    refused.update(blamed)

        reply = await self._refusals.send(request, send)
        self._remember(refused)
        self._warn_of_call_as_text(request, reply)
        return reply

    def _without_what_it_lacks(self, request: ModelRequest, origin: str) -> ModelRequest:
        settings = request.settings
        has_sampling_settings = settings.temperature is not None or settings.top_p is not None
        if has_sampling_settings and not takes_sampling_settings(self._model, origin):
            self._warn_once("%s takes no temperature or top_p, so they are not sent. Remove the setting.")
        for name in ("seed", "cache_key"):
            if getattr(settings, name) is not None:
                self._warn_once(f"%s takes no {name}, so it is not sent. Remove the setting.")
        if settings.strict_tools and self._version < _FIRST_WITH_STRUCTURED_OUTPUT:
            self._warn_once("%s takes no strict_tools, so it is not sent. Remove the setting.")
            settings = replace(settings, strict_tools=None)
        if self._is_claude and not all(map(str.strip, settings.stop or ())):
            self._warn_once("%s takes no stop text that is only white space, so that one is not sent.")
            settings = replace(settings, stop=tuple(filter(str.strip, settings.stop or ())))
        offered = tuple(filter(self.supports_provider_tool, request.provider_tools))
        return replace(request, settings=settings, provider_tools=offered)

    def _prepare(
        self, request: ModelRequest, origin: str, on_delta: OnDelta, refused: set[_Use], used: list[_Use]
    ) -> tuple[bytes, MessagesReader]:
        """Returns a body with no extra that has been refused, and adds those that it has to `used`."""

        def may_use(extra: _Extra, subject: object = None) -> bool:
            if (use := (extra, subject)) in refused or use in self._refused:
                return False
            used.append(use)
            return True

        settings = request.settings
        if settings._forces_a_call and not may_use(_FORCING):
            settings = replace(settings, tool_choice=None)
        if settings.strict_tools and not may_use(_STRICTNESS, tuple(tool.name for tool in request.tools)):
            settings = replace(settings, strict_tools=None)
        has_deferring = self._is_at_anthropic and self._version >= _FIRST_WITH_DEFERRED_TOOLS
        defers = has_deferring and tools.can_defer(request) and may_use(_DEFERRING)
        # The API refuses citations of documents beside an output schema.
        cites = request.output_schema is None and server_tools.allow_citations(request.provider_tools)
        offered = _runnable(request)
        form = Form(origin, cites, references=defers)
        conversation = Conversation(
            request.messages,
            form,
            max_pages=self._max_pages,
            offered=offered,
            deferred={tool.name for tool in request.searchable},
        )
        container = _id_if_alive(conversation.container) if "code_execution" in offered else None
        if container and not may_use(_CONTAINER, container):
            container = None
        request = replace(request, settings=settings, messages=Transcript(conversation.turns))
        body = encode_request(request, self._model, form, conversation, container)
        return body, MessagesReader(on_delta, origin, max_tokens(request, self._model), conversation.sources)

    async def _post(
        self, client: Client, body: bytes, reader: MessagesReader, request: ModelRequest
    ) -> ModelReply:
        # Anthropic's SDK wants a base URL without /v1 and other SDKs want it with, so both are accepted.
        path = "/messages" if client.endpoint.address.endswith("/v1") else "/v1/messages"
        streamed = request.settings.stream is not False
        return await exchange(
            client, path, body, reader, self._timeouts, streamed=streamed, headers=self._headers
        )

    def _remember(self, refused: Collection[_Use]) -> None:
        """This waits until a request has worked without them, which shows that they were the cause."""
        if len(self._refused) >= MAX_REMEMBERED_REFUSALS:
            self._refused.clear()
        self._refused.update(refused)
        for extra, _ in refused:
            self._warn_once(extra.warning)


def _runnable(request: ModelRequest) -> set[str]:
    """Returns the names of the server tools that this request lets the server run."""
    names: set[str] = {tool.name for tool in request.provider_tools}
    for tool in request.provider_tools:
        # The later versions of search and fetch filter their results with code. A version ends in its date.
        if str(tool.options.get("type", "")) > server_tools.TYPES[tool.name]:
            names.add("code_execution")
    return names


def _id_if_alive(container: dict[str, Json]) -> str | None:
    """An expired container may be answered with a bare 500, which would be retried in vain."""
    with suppress(KeyError, TypeError, ValueError):
        if datetime.now(UTC) - datetime.fromisoformat(container["expires_at"]) > _CONTAINER_LIFE:
            return None
    return str(container["id"]) if container.get("id") else None


def _blamed(error: ModelError, used: list[_Use]) -> list[_Use]:
    cause = error.__context__
    if not (error.fault.kind == "fatal" and isinstance(cause, ServerError) and cause.status in (400, 404)):
        return []
    return [use for use in used if re.search(use[0].complaint, cause.body, re.I)]
