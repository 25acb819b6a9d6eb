"""Finds the size of a model's context window in tokens, from its name or from an overflow error."""

import re

# Open models are not listed, because their window is whatever their server was given. The first match counts.
# Too large a figure costs one overflow, and too small a figure causes early compactions.
_FAMILIES = (
    (r"(?=.*(audio|realtime|-live|-chat|-image|-tts))", None),
    (r"claude-((opus|sonnet)-4[-.][6-9]|[a-z]+-[5-9])\b", 1_000_000),
    (r"claude-", 200_000),
    (r"gemini-(1\.5|[2-9])", 1_000_000),
    (r"gpt-3\.5-turbo", 16_385),
    (r"gpt-4(-0314|-0613)?$", 8192),
    (r"gpt-4(o|-turbo)|o1-(mini|preview)", 128_000),
    (r"gpt-4\.1", 1_000_000),
    (r"gpt-[5-9]", 272_000),  # This is the smallest input limit in the family.
    (r"o[134](-|$)", 200_000),
)
_NUMBER = r"(\d{1,3}(?:,\d{3}){1,2}|\d{1,9})(?![\d,]?\d)"
_WINDOW_IN_ERROR = re.compile(
    "|".join(
        wording.replace("#", _NUMBER)
        for wording in (
            r'\bn_ctx\\*"?\s*[:=]\s*#',  # llama.cpp
            r"available context size \(#",
            r"maximum (?:context|prompt) length (?:is|of) (?:only )?\(?#",  # OpenAI, vLLM, OpenRouter, xAI
            r"model with # maximum context length",  # Mistral
            r"tokens > # maximum",  # Anthropic
            r"context limit: \d+ \+ \d+ > #",
            r"maximum number of tokens allowed \(?#",  # Gemini
            r"configured limit of # tokens",  # OpenAI
            r"context (?:window|length|size) (?:of |is |\()# tokens",
        )
    ),
    re.I,
)


def of_family(model: str) -> int | None:
    """Returns the window of a model's family.

    A gateway's prefix, as in `anthropic/NAME` or `us.anthropic.NAME`, is ignored.
    """
    name = re.sub(r"^.*(/|anthropic\.)", "", model.lower())
    return next((tokens for pattern, tokens in _FAMILIES if re.match(pattern, name)), None)


def named_in(error: str) -> int | None:
    """Returns the window that a server's overflow error states, if it states one."""
    # Some servers write ">" as an escape in JSON.
    found = _WINDOW_IN_ERROR.search(re.sub(r"\\+u003e", ">", error))
    return int(found[found.lastindex or 0].replace(",", "")) or None if found else None
