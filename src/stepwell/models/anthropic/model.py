"""A model behind any server that speaks Anthropic's Messages API."""

from functools import cached_property

from stepwell.kernel.format.model import ModelReply, ModelRequest
from stepwell.kernel.format.values import Json
from stepwell.models.anthropic.refusals import Outgoing, Refused
from stepwell.models.anthropic.reply import MessagesReader
from stepwell.models.anthropic.request import (
    claude_version,
    encode_request,
    max_tokens,
    takes_sampling_settings,
)
from stepwell.models.anthropic.schemas import output_schema
from stepwell.models.anthropic.turns import ORIGIN
from stepwell.models.protocol import ModelError, OnDelta
from stepwell.models.wire.endpoint import ANTHROPIC
from stepwell.models.wire.served import ServedModel
from stepwell.models.wire.transport import exchange

_FIRST_WITH_STRUCTURED_OUTPUT = (4, 5)


class AnthropicModel(ServedModel):
    """`base_url` and `api_key` default to ANTHROPIC_BASE_URL and ANTHROPIC_API_KEY.

    `client` is an `anthropic.AsyncAnthropic` of your own, which replaces both.
    """

    _provider = ANTHROPIC
    _prefix = "anthropic"

    @cached_property
    def _refused(self) -> Refused:
        return {}

    @property
    def _is_at_anthropic(self) -> bool:
        return self._url.rstrip("/").removesuffix("/v1") == self._provider.url

    def supports_output(self, schema: dict[str, Json]) -> bool:
        """Only Anthropic's own server qualifies.

        Others ignore the schema or apply it to tool calls too, so they are given a tool for the final answer
        instead.
        """
        is_recent = (claude_version(self._model) or (0, 0)) >= _FIRST_WITH_STRUCTURED_OUTPUT
        return self._is_at_anthropic and is_recent and output_schema(schema) is not None

    async def respond(self, request: ModelRequest, on_delta: OnDelta, /) -> ModelReply:
        client = await self._client()
        origin = ORIGIN if self._is_at_anthropic else f"{ORIGIN}@{client.endpoint.authority}"
        # Anthropic's SDK wants a base URL without /v1 and other SDKs want it with, so both are accepted.
        path = "/messages" if client.endpoint.address.endswith("/v1") else "/v1/messages"
        settings = request.settings
        has_sampling_settings = settings.temperature is not None or settings.top_p is not None
        if has_sampling_settings and not takes_sampling_settings(self._model, origin):
            self._warn_once("%s takes no temperature or top_p, so they are not sent. Remove the setting.")
        outgoing = Outgoing(request.messages, origin, self._refused)
        while True:  # This runs at most four times, since thinking can be left out once and images twice.
            body = encode_request(request, self._model, origin, outgoing.turns)
            reader = MessagesReader(on_delta, origin, max_tokens(request, self._model))
            try:
                reply = await exchange(
                    client, path, body, reader, self._timeouts, streamed=settings.stream is not False
                )
            except ModelError as error:
                # The request is sent again only if the server named a part that can be left out.
                if not outgoing.leave_out(error):
                    raise
            else:
                outgoing.accepted()
                for what in outgoing.left_out:
                    self._warn_once(f"%s refused {what}, so the conversation goes on without it.")
                self._warn_of_call_as_text(request, reply)
                return reply
