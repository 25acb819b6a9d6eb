"""A model's name in the journal, as the provider and the model that the GenAI conventions ask for."""

_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "openai-chat": "openai",
    "openai-responses": "openai",
    "vertex": "gcp.vertex_ai",
}


def provider_of(name: str) -> str | None:
    prefix = _unnumbered(name).partition(":")[0]
    return _PROVIDERS.get(prefix, prefix) or None


def model_of(name: str) -> str:
    return _unnumbered(name).partition(":")[2] or _unnumbered(name)


def _unnumbered(name: str) -> str:
    """Models that share a name are told apart in the journal by `#2` and so on."""
    bare, mark, number = name.rpartition("#")
    return bare if mark and number.isdecimal() else name
