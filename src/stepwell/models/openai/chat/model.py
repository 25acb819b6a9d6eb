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
    """A model behind OpenAI's Chat Completions API, or behind any server that is compatible with it.

    `provider` names a preset, which gives the address, the environment variables and the server's quirks. The
    environment's key is never sent to a `base_url` given here. `client` is an `openai.AsyncOpenAI` of your
    own, which replaces `base_url` and `api_key`. `headers` go with every request, and are never stored.
    `native_output` says whether the server enforces an output schema while the model has tools.

    A `client` is yours to close, and belongs to one event loop. `name` is what the journal calls the model.
    `idle_timeout_seconds` limits the server's silence, and `timeout_seconds` one whole attempt.

    A `<think>` block that opens a reply is read as reasoning. A tool call that the model writes as plain text
    is never run, and gets a warning in the log.

    Strict mode cannot express `Any`, a `dict`, a `set`, a `tuple`, a limit on a string's length, a union of
    objects that start with the same field, or more than 10 levels. Such an output type is given through a
    final tool, and `strict_tools` passes over such a tool.
    """

    _prefix = "openai-chat"
    _format = "chat"

    def accepts(self, file: File) -> bool:
        """Whether this file can be sent as it is. Otherwise the model gets its text."""
        return file.media_type.startswith("image/") or self._dialect.chat_files.include(file)

    def supports_provider_tool(self, tool: ProviderTool) -> bool:
        """Whether the provider can run this tool."""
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
