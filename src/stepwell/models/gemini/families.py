"""What a Gemini model can do, as far as its name tells."""

import re

from stepwell.kernel.format.values import Json
from stepwell.models.wire.faults import failure

_VERSION = re.compile(r"\bgemini-(?:(\d{1,2})(?:\.(\d{1,2}))?(?!\d))?")
_NEWEST = (99, 0)
_FIRST_WITH_THINKING = (2, 5)
_LEAST_PRO_BUDGET_TOKENS = 128
# Up to `high`, these are the budgets that Google's own Chat Completions endpoint gives each effort.
_BUDGET_TOKENS = {
    "none": 0,
    "minimal": 1024,
    "low": 1024,
    "medium": 8192,
    "high": 24_576,
    "xhigh": 24_576,
    "max": 24_576,
}
_HAS_MINIMAL = re.compile(r"gemini-3(\.[1-6])?-flash|flash-lite")
_HAS_XHIGH = re.compile(r"gemini-(4-neon|4-hydrogen|helium)")


def _version(model: str) -> tuple[int, int]:
    """A Gemini with no number, such as `gemini-flash-latest`, is the newest.

    Any other name, such as that of a tuned model, is asked only for what Gemini 2.5 can do.
    """
    if not (found := _VERSION.search(model)):
        return _FIRST_WITH_THINKING
    return (int(found[1]), int(found[2] or 0)) if found[1] else _NEWEST


def is_3_or_later(model: str) -> bool:
    """These take ids on calls and files inside results, and a schema or Google's tools beside functions."""
    return _version(model) >= (3, 0)


def thinking_config(model: str, effort: str | None) -> Json:
    """A model refuses a level that it lacks, so it is given the nearest that it has."""
    if effort is None or _version(model) < _FIRST_WITH_THINKING:
        return None
    if effort not in _BUDGET_TOKENS:
        raise failure("fatal", f"reasoning_effort is {effort!r}. Use one of {', '.join(_BUDGET_TOKENS)}.")
    summaries = {} if effort == "none" else {"includeThoughts": True}
    if is_3_or_later(model):
        return {"thinkingLevel": _level(model, effort), **summaries}
    least_tokens = _LEAST_PRO_BUDGET_TOKENS if "-pro" in model else 0
    return {"thinkingBudget": max(_BUDGET_TOKENS[effort], least_tokens), **summaries}


def _level(model: str, effort: str) -> str:
    if effort in ("none", "minimal"):
        return "MINIMAL" if _HAS_MINIMAL.search(model) else "LOW"
    if effort in ("xhigh", "max"):
        return "XHIGH" if _HAS_XHIGH.search(model) else "HIGH"
    return "HIGH" if effort == "medium" and "gemini-3-pro" in model else effort.upper()
