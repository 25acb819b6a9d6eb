"""Writes a reasoning effort in the words of each family. Converse passes these fields on unread."""

from stepwell.kernel.format.values import Json
from stepwell.models.anthropic.claude import budgeted_thinking
from stepwell.models.bedrock.traits import Traits
from stepwell.models.wire.faults import failure

# For each effort, the nearest of the three levels that most families have.
_LEVELS = {
    "none": "low",
    "minimal": "low",
    "low": "low",
    "medium": "medium",
    "high": "high",
    "xhigh": "high",
    "max": "high",
}


def effort_fields(effort: str, traits: Traits, max_tokens: int) -> dict[str, Json]:
    if effort not in _LEVELS:
        raise failure("fatal", f"reasoning_effort is {effort!r}. Use one of: {', '.join(_LEVELS)}.")
    level = _LEVELS[effort]
    match traits.effort:
        case "budget" if thinking := budgeted_thinking(effort, max_tokens):
            return {"thinking": thinking}
        case "adaptive" if effort == "none":  # Most of these models refuse to have thinking turned off.
            return {"output_config": {"effort": level}}
        case "adaptive":
            # After 4.6, Claude has the level `xhigh`, and hides its thinking unless it is asked not to.
            is_later = traits.claude > (4, 6)
            level = effort if effort == "max" or (effort == "xhigh" and is_later) else level
            display = {"display": "summarized"} if is_later else {}
            return {"thinking": {"type": "adaptive", **display}, "output_config": {"effort": level}}
        case "nova" if effort != "none":
            return {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": level}}
        case "flat":
            return {"reasoning_effort": level}
        case "nested":
            return {"reasoning": {"effort": level if effort == "minimal" else effort}}
        case "qwen" if effort != "none":
            return {"reasoning_config": "low" if level == "low" else "high"}
    return {}
