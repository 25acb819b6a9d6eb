"""What each family of models takes. Converse has one format for all, but refuses what a model lacks."""

import re
from typing import Literal, NamedTuple

from stepwell.models.anthropic.claude import FIRST_WITH_ADAPTIVE_THINKING, FIRST_WITH_THINKING, claude_version

Effort = Literal["budget", "adaptive", "nova", "flat", "nested", "qwen"]
"""The form in which a family takes a reasoning effort. `effort.py` writes each."""

SYSTEM_TOOLS = {"web_search": "nova_grounding", "code_execution": "nova_code_interpreter"}


class Traits(NamedTuple):
    """The defaults are for a model that we do not know."""

    claude: tuple[int, int] = (0, 0)
    """Claude's version, or zeros for another model."""
    effort: Effort | None = None
    window_tokens: int | None = None
    provider_tools: tuple[str, ...] = ()
    images: bool = True
    documents: bool = False
    audio: bool = False
    images_in_results: bool = False
    result_status: bool = False
    results_alone: bool = False
    """Whether a turn that has tools' results may have nothing else."""
    # The rest are turned off when the server refuses them. See `faults.py`.
    cache_points: bool = False
    citations: bool = False
    sampling: bool = True
    stop_sequences: bool = True
    forced_calls: bool = True
    strict_tools: bool = True
    streamed_tools: bool = True


_TEXT_ONLY = Traits(images=False)
_NOVA = Traits(
    window_tokens=300_000, documents=True, images_in_results=True, result_status=True, cache_points=True
)
_LARGE_NOVA = _NOVA._replace(window_tokens=1_000_000, provider_tools=("web_search",))
_NOVA_2 = _LARGE_NOVA._replace(effort="nova", provider_tools=tuple(SYSTEM_TOOLS))
_LLAMA = Traits(window_tokens=128_000, documents=True, images_in_results=True, results_alone=True)
# The first match counts.
_FAMILIES = (
    (r"amazon\.nova-micro", _NOVA._replace(window_tokens=128_000, images=False, documents=False)),
    (r"amazon\.nova-(lite|pro)", _NOVA),
    (r"amazon\.nova-premier", _LARGE_NOVA),
    (r"amazon\.nova-2-omni", _NOVA_2._replace(audio=True)),
    (r"amazon\.nova-2", _NOVA_2),
    (r"meta\.llama4", _LLAMA._replace(window_tokens=1_000_000)),
    (r"meta\.llama3-2-(11|90)b", _LLAMA),
    (r"meta\.llama3-\d-", _LLAMA._replace(images=False)),
    (r"mistral\.pixtral", Traits(window_tokens=128_000, documents=True, results_alone=True)),
    (r"mistral\.voxtral", Traits(window_tokens=32_000, images=False, audio=True, results_alone=True)),
    (r"(meta|mistral|writer)\.", Traits(results_alone=True)),
    (r"openai\.gpt-oss", _TEXT_ONLY._replace(effort="flat", window_tokens=128_000)),
    (r"openai\.gpt-", Traits(effort="nested", window_tokens=872_000, sampling=False)),
    (r"moonshot(ai)?\.kimi-k2", Traits(effort="flat")),
    (r"qwen\.qwen3", Traits(effort="qwen")),
    (r"deepseek\.r1", _TEXT_ONLY._replace(window_tokens=128_000)),
    (r"anthropic\.claude-(v\d|instant)", _TEXT_ONLY._replace(documents=True, window_tokens=100_000)),
)


def traits_of(model_id: str) -> Traits:
    if known := next((traits for pattern, traits in _FAMILIES if re.match(pattern, model_id)), None):
        return known
    if not (version := claude_version(model_id)):
        return Traits()
    budget: Effort | None = "budget" if version >= FIRST_WITH_THINKING else None
    return Traits(
        claude=version,
        effort="adaptive" if version >= FIRST_WITH_ADAPTIVE_THINKING else budget,
        documents=True,
        images_in_results=True,
        result_status=True,
        cache_points=version >= (3, 7) or "3-5-haiku" in model_id,
        citations=version >= (3, 7),
        sampling=version < (4, 7),
    )
