"""The providers of OpenAI's two formats: where each one is, and how it differs from the others."""

from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlsplit

from stepwell.kernel.format.values import Json
from stepwell.models.wire.endpoint import OPENAI, Provider


# A dialect is part of the cache key of every encoded turn, so it is compared by identity, which is quick.
@dataclass(frozen=True, eq=False)
class Dialect:
    """A server's quirks. The defaults suit a server that nothing is known about."""

    max_tools: int | None = None
    native_output: str | None = None
    """A pattern for the names of the models that can be held to an output schema even while they have tools.
    """
    simple_schemas: bool = False
    short_call_ids: bool = False

    # These apply only to Chat Completions.
    max_tokens_field: str = "max_tokens"
    stream_options: bool = True
    bridge: str = ""
    """An assistant message to insert, for a server that refuses a user's message right after a tool's result.
    """
    takes_reasoning: bool = True
    required_reasoning_field: str = ""
    """A field that every assistant message must have, even one that another model wrote."""
    unsigned_call: Json = None
    """The `extra_content` that makes the server accept a call that another model wrote."""

    # These apply only to Responses.
    encrypted_reasoning: bool = True
    reasoning_summary: bool = True


class Preset(NamedTuple):
    provider: Provider
    dialect: Dialect
    domains: tuple[str, ...] = ()
    """A server in one of these domains gets this dialect, even if the user did not name the provider."""


UNKNOWN_SERVER = Dialect()
_OPENAI = Dialect(
    max_tools=128,
    native_output=r"(gpt-4o(?!-2024-05-13)|gpt-4\.\d|gpt-[5-9]|o1(?!-mini|-preview)|o[3-9])"
    r"(?!.*(audio|realtime|search|-chat))",
    # OpenAI's reasoning models refuse `max_tokens`, though many other servers understand nothing else.
    max_tokens_field="max_completion_tokens",
)

PRESETS = {
    "openai": Preset(OPENAI, _OPENAI, ("api.openai.com",)),
    "azure": Preset(
        Provider("Azure OpenAI", "", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", path="/openai/v1"),
        _OPENAI,
        ("openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com"),
    ),
    "deepseek": Preset(
        Provider("DeepSeek", "https://api.deepseek.com", "DEEPSEEK_BASE_URL", "DEEPSEEK_API_KEY"),
        Dialect(required_reasoning_field="reasoning_content"),
        ("api.deepseek.com",),
    ),
    "gemini": Preset(
        Provider(
            "Gemini",
            "https://generativelanguage.googleapis.com",
            "GEMINI_BASE_URL",
            "GEMINI_API_KEY",
            other_key_variable="GOOGLE_API_KEY",
            path="/v1beta/openai",
        ),
        Dialect(
            simple_schemas=True,
            unsigned_call={"google": {"thought_signature": "skip_thought_signature_validator"}},
        ),
        ("generativelanguage.googleapis.com",),
    ),
    "groq": Preset(
        Provider("Groq", "https://api.groq.com", "GROQ_BASE_URL", "GROQ_API_KEY", path="/openai/v1"),
        Dialect(max_tokens_field="max_completion_tokens", takes_reasoning=False),
        ("api.groq.com",),
    ),
    "mistral": Preset(
        Provider("Mistral", "https://api.mistral.ai", "MISTRAL_BASE_URL", "MISTRAL_API_KEY", path="/v1"),
        Dialect(short_call_ids=True, stream_options=False, bridge="I have the results."),
        ("mistral.ai",),
    ),
    "ollama": Preset(
        Provider(
            "Ollama",
            "http://127.0.0.1:11434",
            "OLLAMA_HOST",
            "OLLAMA_API_KEY",
            needs_key=False,
            path="/v1",
            bare_host_port=11434,
        ),
        UNKNOWN_SERVER,
    ),
    "openrouter": Preset(
        Provider(
            "OpenRouter", "https://openrouter.ai", "OPENROUTER_BASE_URL", "OPENROUTER_API_KEY", path="/api/v1"
        ),
        UNKNOWN_SERVER,
    ),
}


def preset_at(url: str) -> str | None:
    """The name of the preset whose provider is at this address, if there is one."""
    try:
        host = f".{urlsplit(url.strip()).hostname}"
    except ValueError:
        return None
    found = (name for name, preset in PRESETS.items() for end in preset.domains if host.endswith(f".{end}"))
    return next(found, None)
