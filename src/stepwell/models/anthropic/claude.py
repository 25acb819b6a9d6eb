"""What holds for Claude wherever it is served: its version, the length of its reply and its thinking."""

import re

from stepwell.kernel.format.model import ModelSettings
from stepwell.models.wire.faults import failure

Version = tuple[int, int]

FIRST_WITH_THINKING = (3, 7)
FIRST_WITH_ADAPTIVE_THINKING = (4, 6)
_CLAUDE = re.compile(r"claude-(?:[a-z]+-)?(?:(\d{1,2})(?:[-.](\d{1,2}))?(?!\d))?")
_NEWEST = (99, 0)
_LEAST_BUDGET_TOKENS = 1024
_BUDGET_TOKENS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24000, "max": 24000}
_DEFAULT_TOKENS = 32_000
# Anthropic may drop a connection that stays silent for as long as a larger reply would take.
_UNSTREAMED_DEFAULT_TOKENS = 16_000


def claude_version(model: str) -> Version | None:
    """Returns None for a model that is not Claude.

    A Claude with no version in its name counts as the newest.
    """
    if not (found := _CLAUDE.search(model)):
        return None
    return (int(found[1]), int(found[2] or 0)) if found[1] else _NEWEST


def default_max_tokens(settings: ModelSettings) -> int:
    """The limit on a reply of a Claude that can think, if the user has set none."""
    return _UNSTREAMED_DEFAULT_TOKENS if settings.stream is False else _DEFAULT_TOKENS


def budgeted_thinking(effort: str, max_tokens: int) -> dict[str, str | int] | None:
    """Returns the field `thinking`, or None if no thinking is wanted or there is no room for any."""
    if effort != "none" and effort not in _BUDGET_TOKENS:
        raise failure("fatal", f"reasoning_effort is {effort!r}. Use none, {', '.join(_BUDGET_TOKENS)}.")
    if effort == "none" or max_tokens <= _LEAST_BUDGET_TOKENS:
        return None
    # The budget is part of `max_tokens`, so some of that is kept for the answer.
    budget_tokens = max(min(_BUDGET_TOKENS[effort], max_tokens * 3 // 4), _LEAST_BUDGET_TOKENS)
    return {"type": "enabled", "budget_tokens": budget_tokens}
