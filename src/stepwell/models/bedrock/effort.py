"""Writes a reasoning effort in the words of each family. Converse passes these fields on unread."""

from stepwell.kernel.format.values import Json
from stepwell.models.bedrock.traits import Traits
from stepwell.models.wire.faults import failure

_LEAST_BUDGET_TOKENS = 1024
# For each effort, the nearest of the three levels that most families have, and a budget for Claude.
_EFFORTS = {
    "none": ("low", 0),
    "minimal": ("low", _LEAST_BUDGET_TOKENS),
    "low": ("low", 2048),
    "medium": ("medium", 8192),
    "high": ("high", 16_384),
    "xhigh": ("high", 24_000),
    "max": ("high", 24_000),
}


def effort_fields(effort: str, traits: Traits, max_tokens: int) -> dict[str, Json]:
    if effort not in _EFFORTS:
        raise failure("fatal", f"reasoning_effort is {effort!r}. Use one of: {', '.join(_EFFORTS)}.")
    level, budget_tokens = _EFFORTS[effort]
    match traits.effort:
        case "budget" if budget_tokens and max_tokens > _LEAST_BUDGET_TOKENS:
            # The budget is part of `max_tokens`, so some of that is kept for the answer.
            budget_tokens = max(min(budget_tokens, max_tokens * 3 // 4), _LEAST_BUDGET_TOKENS)
            return {"thinking": {"type": "enabled", "budget_tokens": budget_tokens}}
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
