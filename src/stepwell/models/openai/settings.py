"""Finds the setting that a server refused, among those that a request can safely go without."""

import re
from collections.abc import Collection

from msgspec.structs import replace

from stepwell.kernel.format.model import ModelRequest, ModelSettings

ASKS_FOR_RESPONSES = re.compile(r"v1/responses|responses api|chatCompletion operation does not work", re.I)
"""Matches an error which says that the model, or its tools with reasoning, cannot use Chat Completions."""

# A value that is out of range is the user's mistake, so none of these wordings covers that.
_REFUSAL = re.compile(
    r"unsupported|(not|n't) support|unrecognized|unknown|not (permitted|allowed)|extra_forbid|deprecated"
    r"|only .{0,20}(allowed|be set to)|cannot both|incompatible",
    re.I,
)
# `top_p` comes first, so that a server which takes only one of the two still gets the temperature.
_NAMES_IN_ERRORS = {
    "top_p": r"top_?p",
    "temperature": r"temperature",
    "seed": r"(random_)?seed",
    "stop": r"stop",
    "cache_key": r"prompt_cache_key",
    "parallel_tool_calls": r"parallel_tool_calls",
    "strict_tools": r"strict",
    "tool_choice": r"tool_choice",
    "reasoning_effort": r"(reasoning[._]?effort|support thinking)",
}


def _can_go(settings: ModelSettings, name: str) -> bool:
    """Without a `tool_choice` of "none", the model could call a tool that the user has ruled out."""
    return getattr(settings, name) is not None and (name, settings.tool_choice) != ("tool_choice", "none")


def refused_setting(message: str, settings: ModelSettings) -> str | None:
    if not _REFUSAL.search(message) or ASKS_FOR_RESPONSES.search(message):
        return None
    named = (name for name, words in _NAMES_IN_ERRORS.items() if re.search(rf"\b{words}\b", message, re.I))
    return next((name for name in named if _can_go(settings, name)), None)


def without(request: ModelRequest, names: Collection[str]) -> ModelRequest:
    unset = {name: None for name in names if _can_go(request.settings, name)}
    return replace(request, settings=replace(request.settings, **unset)) if unset else request
