"""A model behind any server that speaks Anthropic's Messages API."""

from stepwell.kernel.format.model import ModelReply, ModelRequest
from stepwell.kernel.format.values import Json
from stepwell.models.anthropic.reply import MessagesReader
from stepwell.models.anthropic.request import (
    claude_version,
    encode_request,
    max_tokens,
    takes_sampling_settings,
)
from stepwell.models.anthropic.schemas import output_schema
from stepwell.models.anthropic.turns import ORIGIN, encode_turn
from stepwell.models.protocol import OnDelta
from stepwell.models.wire.encoding import EncodedTurns
from stepwell.models.wire.endpoint import ANTHROPIC
from stepwell.models.wire.served import ServedModel
from stepwell.models.wire.transport import exchange

_FIRST_WITH_STRUCTURED_OUTPUT = (4, 5)
_turns = EncodedTurns(encode_turn)


class AnthropicModel(ServedModel):
    """`base_url` and `api_key` default to ANTHROPIC_BASE_URL and ANTHROPIC_API_KEY.

    `client` is an `anthropic.AsyncAnthropic` of your own, which replaces both.
    """

    _provider = ANTHROPIC
    _prefix = "anthropic"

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

        async def send(request: ModelRequest) -> ModelReply:
            body = encode_request(request, self._model, origin, _turns.encode(request.messages, origin))
            reader = MessagesReader(on_delta, origin, max_tokens(request, self._model))
            return await exchange(
                client,
                path,
                body,
                reader,
                self._timeouts,
                streamed=settings.stream is not False,
                headers=self._headers,
            )

        reply = await self._refusals.send(request, send)
        self._warn_of_call_as_text(request, reply)
        return reply
