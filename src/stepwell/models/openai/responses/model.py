"""A model behind any server that speaks OpenAI's Responses format."""

from collections.abc import Iterator

from stepwell.kernel.format.files import File
from stepwell.kernel.format.model import ModelRequest, ProviderTool
from stepwell.kernel.format.values import Json
from stepwell.models.openai.compatible import CompatibleModel
from stepwell.models.openai.presets import Dialect
from stepwell.models.openai.responses.reply import ResponsesReader
from stepwell.models.openai.responses.request import encode_request
from stepwell.models.openai.writing import Target
from stepwell.models.protocol import OnDelta


class ResponsesModel(CompatibleModel):
    """A model behind OpenAI's Responses API. It takes the same arguments as `ChatCompletionsModel`.

    Requests have `store: false`, so earlier reasoning is sent back in its encrypted form. If the server
    cannot verify it, as after a change of account, each later step costs one refused request and goes
    without it. Summaries of reasoning are asked for when `reasoning_effort` is set.
    """

    _prefix = "openai-responses"
    _format = "responses"
    _absent_settings = ("seed", "stop")

    def accepts(self, file: File) -> bool:
        """Whether this file can be sent as it is. Otherwise the model gets its text."""
        return file.media_type.startswith("image/") or self._dialect.responses_files.include(file)

    def supports_provider_tool(self, tool: ProviderTool) -> bool:
        """Whether the provider can run this tool."""
        return tool.name in self._dialect.provider_tools

    def _path(self) -> str:
        return "/responses"

    def _encode(self, request: ModelRequest, target: Target) -> bytes:
        return encode_request(request, self._model, target)

    def _reader(self, on_delta: OnDelta, origin: str, max_tokens: int | None) -> ResponsesReader:
        return ResponsesReader(on_delta, origin, max_tokens)

    def _refused_quirks(
        self, message: str, request: ModelRequest, dialect: Dialect
    ) -> Iterator[tuple[str, Json]]:
        words = message.lower()
        if (
            dialect.additional_tools
            and request.searchable
            and ("additional_tools" in words or "namespace" in words)
        ):
            yield "additional_tools", False
        if dialect.provider_tool_results and ("_call.outputs" in words or "_call.results" in words):
            yield "provider_tool_results", False
        if dialect.encrypted_reasoning and ("encrypted" in words or "include" in words):
            yield "encrypted_reasoning", False
        if dialect.reasoning_summary and request.settings.reasoning_effort and "summar" in words:
            yield "reasoning_summary", False
