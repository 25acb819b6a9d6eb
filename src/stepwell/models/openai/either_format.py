"""A model at Azure or behind a proxy, where only the server can say which of the two formats works."""

import re

from stepwell.kernel.format.files import File
from stepwell.kernel.format.model import ModelReply, ModelRequest, ProviderTool
from stepwell.kernel.format.values import Json
from stepwell.models.openai.chat.model import ChatCompletionsModel
from stepwell.models.openai.responses.model import ResponsesModel
from stepwell.models.openai.settings import ASKS_FOR_RESPONSES
from stepwell.models.protocol import ModelError, OnDelta
from stepwell.models.wire.faults import ServerError

# Over Chat Completions, these models refuse tools while they reason.
_NEEDS_RESPONSES = re.compile(r"(.*/)?gpt-(5\.[4-9]|[6-9])(?!.*(audio|realtime|search))", re.I)
_MADE_BY_OPENAI = re.compile(r"(.*/)?(gpt-[4-9]|o[1-9])", re.I)
_NO_SUCH_PATH = (404, 405, 501)


class EitherFormatModel:
    """Starts with the format that the model's name suggests, and keeps to the other if only that one works.

    The name alone cannot decide, since a deployment may be called anything and a proxy may lack Responses.
    """

    def __init__(self, model: str, *, name: str, provider: str | None) -> None:
        self.name = name
        self._chat = ChatCompletionsModel(model, name=name, provider=provider)
        self._responses = ResponsesModel(model, name=name, provider=provider)
        self._current = self._responses if _NEEDS_RESPONSES.match(model) else self._chat
        self._may_have_provider_tools = provider == "azure" or bool(_MADE_BY_OPENAI.match(model))

    @property
    def context_window(self) -> int | None:
        return self._current.context_window

    def accepts(self, file: File) -> bool:
        return self._current.accepts(file)

    def supports_output(self, schema: dict[str, Json]) -> bool:
        return self._current.supports_output(schema)

    def supports_provider_tool(self, tool: ProviderTool) -> bool:
        return self._may_have_provider_tools and self._responses.supports_provider_tool(tool)

    async def respond(self, request: ModelRequest, on_delta: OnDelta) -> ModelReply:
        if any(map(self.supports_provider_tool, request.provider_tools)):
            return await self._responses.respond(request, on_delta)
        first = self._current
        try:
            return await first.respond(request, on_delta)
        except ModelError as error:
            if not self._is_wrong_format(error, first):
                raise
        other = self._chat if first is self._responses else self._responses
        reply = await other.respond(request, on_delta)
        self._current = other
        return reply

    def _is_wrong_format(self, error: ModelError, tried: ChatCompletionsModel | ResponsesModel) -> bool:
        cause = error.__context__
        # An error with no status came in the middle of a reply, which must not be streamed twice.
        if not (isinstance(cause, ServerError) and cause.status):
            return False
        if tried is self._responses and cause.status in _NO_SUCH_PATH:
            return True
        return (
            tried is self._chat
            and error.fault.kind == "fatal"
            and bool(ASKS_FOR_RESPONSES.search(cause.body))
        )
