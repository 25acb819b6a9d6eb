"""A model behind any server that speaks Chat Completions."""

from collections.abc import Iterator
from urllib.parse import quote

from stepwell.kernel.format.files import File
from stepwell.kernel.format.model import ModelRequest, ProviderTool
from stepwell.kernel.format.values import Json
from stepwell.models.openai.chat.reply import ChatReader
from stepwell.models.openai.chat.request import encode_request
from stepwell.models.openai.compatible import CompatibleModel
from stepwell.models.openai.presets import Dialect
from stepwell.models.openai.writing import Target
from stepwell.models.protocol import OnDelta

_OTHER_FIELD = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}


class ChatCompletionsModel(CompatibleModel):
    _prefix = "openai-chat"
    _format = "chat"

    def accepts(self, file: File) -> bool:
        return file.media_type.startswith("image/") or self._dialect.chat_files.include(file)

    def supports_provider_tool(self, tool: ProviderTool) -> bool:
        return tool.name in self._dialect.openrouter_tools

    def _path(self) -> str:
        if self._has_azure_client and "/deployments" not in self._url:
            # The SDK normally takes the deployment from the body, but it cannot when it is given only bytes.
            return f"/deployments/{quote(self._model, safe='')}/chat/completions"
        return "/chat/completions"

    def _encode(self, request: ModelRequest, target: Target) -> bytes:
        return encode_request(request, self._model, target)

    def _reader(self, on_delta: OnDelta, origin: str, max_tokens: int | None) -> ChatReader:
        return ChatReader(on_delta, origin, max_tokens)

    def _refused_quirks(
        self, message: str, request: ModelRequest, dialect: Dialect
    ) -> Iterator[tuple[str, Json]]:
        if request.settings.max_tokens and dialect.max_tokens_field in message:
            yield "max_tokens_field", _OTHER_FIELD[dialect.max_tokens_field]
        if dialect.stream_options and "stream_options" in message:
            yield "stream_options", False
