"""Models: the protocol, the ones that come with Stepwell, and the types needed to write another."""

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
from stepwell.models.anthropic.model import AnthropicModel
from stepwell.models.bedrock.model import BedrockModel
from stepwell.models.gemini.model import GeminiModel
from stepwell.models.openai.chat.model import ChatCompletionsModel
from stepwell.models.openai.responses.model import ResponsesModel
from stepwell.models.protocol import Model, ModelError
from stepwell.models.shared_limit import Limited
from stepwell.models.specs import resolve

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
