"""Models: the protocol, the ones that come with Stepwell, and the types needed to write another."""

from typing import TYPE_CHECKING

from stepwell.kernel.format.messages import (
    Citation,
    File,
    Image,
    Message,
    ProviderBlock,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    Transcript,
)
from stepwell.kernel.format.model import (
    Delta,
    ModelFault,
    ModelReply,
    ModelRequest,
    ModelSettings,
    ToolSchema,
    Usage,
)
from stepwell.lazy import on_first_use
from stepwell.models.protocol import Model, ModelError
from stepwell.models.shared_limit import Limited
from stepwell.models.specs import resolve

if TYPE_CHECKING:
    from stepwell.models.anthropic.model import AnthropicModel
    from stepwell.models.bedrock.model import BedrockModel
    from stepwell.models.gemini.model import GeminiModel
    from stepwell.models.openai.chat.model import ChatCompletionsModel
    from stepwell.models.openai.responses.model import ResponsesModel
else:
    __getattr__ = on_first_use(
        __name__,
        {
            "AnthropicModel": "stepwell.models.anthropic.model",
            "BedrockModel": "stepwell.models.bedrock.model",
            "ChatCompletionsModel": "stepwell.models.openai.chat.model",
            "GeminiModel": "stepwell.models.gemini.model",
            "ResponsesModel": "stepwell.models.openai.responses.model",
        },
    )

__all__ = [
    "AnthropicModel",
    "BedrockModel",
    "ChatCompletionsModel",
    "Citation",
    "Delta",
    "File",
    "GeminiModel",
    "Image",
    "Limited",
    "Message",
    "Model",
    "ModelError",
    "ModelFault",
    "ModelReply",
    "ModelRequest",
    "ModelSettings",
    "ProviderBlock",
    "Reasoning",
    "ResponsesModel",
    "Text",
    "ToolCall",
    "ToolResult",
    "ToolSchema",
    "Transcript",
    "Usage",
    "resolve",
]
