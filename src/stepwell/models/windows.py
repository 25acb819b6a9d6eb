"""Finds the size of a model's context window in tokens, from its name or from an overflow error."""

import re

from stepwell.models import prices

# These are for names that genai-prices does not list, and for when it is not installed.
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
    (r"gpt-(5\.[4-9]|[6-9])(?!.*(mini|nano))", 922_000),
    (r"gpt-[5-9]", 272_000),
    (r"o[134](-|$)", 200_000),
)
# From GPT-5 on, this much of the listed window is kept for the reply, and the input may not use it.
_GPT_REPLY_TOKENS = 128_000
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
            r"token count of \d+ exceeds the limit of #",  # Copilot
            r"model token limit: #",  # Kimi
            r"context length of only #",  # LM Studio
            r"model'?s context length \(#",  # Together
            r"maximum allowed input length of #",  # OpenRouter
            r"context (?:window|length|size) (?:of |is |\()# tokens",
        )
    ),
    re.I,
)


def of_model(provider: str, model: str) -> int | None:
    """Returns how many tokens of input a model takes. `provider` is the prefix of its spec."""
    family = of_family(model)
    # Any server may be behind these prefixes, so OpenAI's figure for an open model would mean nothing.
    if family is None and provider.startswith("openai"):
        return None
    listed = prices.listed_window(provider, model)
    if listed and listed > 2 * _GPT_REPLY_TOKENS and re.match(r"(.*/)?gpt-[5-9]", model.lower()):
        return listed - _GPT_REPLY_TOKENS
    return listed or family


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
