"""Turns a spec, such as `openai:NAME`, into a model. Each format is imported only when a spec names it."""

from functools import lru_cache

from stepwell.kernel.errors import UsageError
from stepwell.models.openai.presets import PRESETS, preset_at
from stepwell.models.protocol import Model
from stepwell.models.wire.endpoint import ANTHROPIC, BEDROCK, OPENAI

MAX_REMEMBERED_MODELS = 64
_PROVIDERS = {
    "openai": OPENAI,
    "openai-chat": OPENAI,
    "openai-responses": OPENAI,
    "anthropic": ANTHROPIC,
    "bedrock": BEDROCK,
    **{prefix: preset.provider for prefix, preset in PRESETS.items()},
}


def resolve(spec: str) -> Model:
    """Returns the model that a spec names, or raises `UsageError` if the extra for it is missing.

    This is cheap enough to call for every run, since nothing is opened or started before `respond`.
    """
    prefix, _, rest = spec.partition(":")
    if spec.isprintable() and rest == rest.strip():
        if prefix in ("gemini", "vertex"):
            from stepwell.models.gemini.model import gemini_for

            if gemini := gemini_for(spec):
                return gemini
        if prefix in _PROVIDERS and rest:
            return _served_model(spec, *_PROVIDERS[prefix].environment())
        if prefix == "local":
            from stepwell.models.local.model import local_for

            if local := local_for(spec):
                return local
    raise UsageError(
        f"{spec!r} is not a model spec. Use {', '.join(f'{known}:NAME' for known in _PROVIDERS)}, "
        "vertex:NAME, local, local:PATH (a .gguf file) or local:HUB_REPO (owner/name)."
    )


def default_model() -> Model:
    """Returns the model of an agent that names none. It may lack its extra, since a run can name another."""
    from stepwell.models.local.model import LocalModel

    return LocalModel("local", "")


# A model remembers what it has learned about its server, so runs share it until its variables change.
@lru_cache(maxsize=MAX_REMEMBERED_MODELS)
def _served_model(spec: str, base_url: str, _api_key: str) -> Model:
    prefix, _, model = spec.partition(":")
    if prefix == "anthropic":
        from stepwell.models.anthropic.model import AnthropicModel

        return AnthropicModel(model, name=spec)
    if prefix == "bedrock":
        from stepwell.models.bedrock.model import BedrockModel

        return BedrockModel(model, name=spec)
    from stepwell.models.openai.chat.model import ChatCompletionsModel
    from stepwell.models.openai.either_format import EitherFormatModel
    from stepwell.models.openai.responses.model import ResponsesModel

    at_openai = not base_url.strip() or preset_at(base_url) == "openai"
    if prefix == "openai-responses" or (prefix == "openai" and at_openai):
        return ResponsesModel(model, name=spec)
    provider = None if _PROVIDERS[prefix] is OPENAI else prefix
    if prefix == "azure" or (prefix == "openai" and preset_at(base_url) in (None, "azure")):
        return EitherFormatModel(model, name=spec, provider=provider)
    return ChatCompletionsModel(model, name=spec, provider=provider)
