"""The providers of OpenAI's two formats: where each one is, and how it differs from the others."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

from stepwell.kernel.format.files import MEDIA_TYPES, UNKNOWN_TYPE, File
from stepwell.kernel.format.values import Json
from stepwell.models.wire.endpoint import OPENAI, Provider

PDF = MEDIA_TYPES["pdf"]
AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
_OLLAMA_PORT = 11434


def _types(*suffixes: str) -> tuple[str, ...]:
    return tuple(MEDIA_TYPES[suffix] for suffix in suffixes)


class Files(NamedTuple):
    """The media types that a server takes in one format, apart from pictures."""

    as_data: tuple[str, ...] = ()
    by_url: tuple[str, ...] = ()
    if_unread: tuple[str, ...] = ()
    """These go as data only if Stepwell extracted no text, since the server may read less of them."""

    def include(self, file: File) -> bool:
        if file.url:
            return file.media_type in self.by_url
        is_unread = not (file.text or file._text_size)
        return file.media_type in self.as_data or (is_unread and file.media_type in self.if_unread)


_NO_FILES = Files()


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
    drops_input: bool = False
    """The server is Ollama, which drops the start of a conversation that does not fit, without an error."""

    # These apply only to Chat Completions.
    max_tokens_field: str = "max_tokens"
    seed_field: str = "seed"
    stream_options: bool = True
    chat_files: Files = _NO_FILES
    document_urls: bool = False
    """A document goes in a `document_url` part, and not in a `file` part."""
    audio_models: str | None = None
    """A pattern for the names of the models that take sound."""
    cache_marked_models: str | None = None
    """A pattern for the names of the models that cache a prompt only if the request asks them to."""
    openrouter_tools: tuple[str, ...] = ()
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
    responses_files: Files = _NO_FILES
    provider_tools: tuple[str, ...] = ("web_search", "code_execution", "file_search")
    provider_tool_results: bool = True
    """Whether the server can be asked to include what its own tools found."""
    additional_tools: bool = False
    """Whether a tool can be declared in the middle of the conversation."""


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
    chat_files=Files((PDF,)),
    audio_models=r".*audio",
    responses_files=Files(
        as_data=_types("pdf", "doc", "docx", "pptx"),
        # An address often has no suffix, and then only the server can find out what it holds.
        by_url=(
            *_types("pdf", "doc", "docx", "pptx", "xls", "xlsx", "csv", "txt", "md", "html", "json", "xml"),
            UNKNOWN_TYPE,
        ),
        # OpenAI reads only the first 1,000 rows of a sheet.
        if_unread=_types("xls", "xlsx"),
    ),
    additional_tools=True,
)

PRESETS = {
    "openai": Preset(OPENAI, _OPENAI, ("api.openai.com",)),
    "azure": Preset(
        Provider("Azure OpenAI", "", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", path="/openai/v1"),
        replace(_OPENAI, responses_files=Files((PDF,)), additional_tools=False),
        ("openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com"),
    ),
    "deepseek": Preset(
        Provider("DeepSeek", "https://api.deepseek.com", "DEEPSEEK_BASE_URL", "DEEPSEEK_API_KEY"),
        Dialect(required_reasoning_field="reasoning_content", provider_tools=("web_search",)),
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
        Dialect(
            short_call_ids=True,
            seed_field="random_seed",
            stream_options=False,
            bridge="I have the results.",
            chat_files=Files((PDF,), (PDF,)),
            document_urls=True,
        ),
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
            bare_host_port=_OLLAMA_PORT,
        ),
        Dialect(drops_input=True, provider_tools=()),
    ),
    "openrouter": Preset(
        Provider(
            "OpenRouter", "https://openrouter.ai", "OPENROUTER_BASE_URL", "OPENROUTER_API_KEY", path="/api/v1"
        ),
        Dialect(
            chat_files=Files((PDF,), (PDF,)),
            audio_models=r".",
            cache_marked_models=r"~?anthropic/",
            openrouter_tools=("web_search", "web_fetch"),
            responses_files=Files((PDF,), (PDF,)),
            provider_tools=("web_search",),
        ),
        ("openrouter.ai",),
    ),
}


@lru_cache(maxsize=16)
def with_audio(dialect: Dialect) -> Dialect:
    files = dialect.chat_files
    return replace(dialect, chat_files=files._replace(as_data=(*files.as_data, *AUDIO_FORMATS)))


def preset_at(url: str) -> str | None:
    """The name of the preset whose provider is at this address, if there is one."""
    try:
        parts = urlsplit(url.strip())
        host, port = f".{parts.hostname}", parts.port
    except ValueError:
        return None
    found = (name for name, preset in PRESETS.items() for end in preset.domains if host.endswith(f".{end}"))
    return next(found, "ollama" if port == _OLLAMA_PORT else None)
