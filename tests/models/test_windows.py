"""What a model knows of its context window, before a call and from an overflow."""

import pytest

from stepwell.models import Limited, resolve
from tests.models.helpers import CAPTURES, fault_of
from tests.support.model_server import error


@pytest.mark.parametrize(
    ("body", "tokens"),
    [
        ((CAPTURES / "chat_overflow.json").read_bytes(), 4096),
        ((CAPTURES / "messages_overflow.json").read_bytes(), 4096),
        ({"error": {"type": "exceed_context_size_error", "n_prompt_tokens": 9000, "n_ctx": 2048}}, 2048),
        ("prompt is too long: 208310 tokens > 200000 maximum", 200_000),
        (rb'{"error": "prompt is too long: 208310 tokens \u003e 200000 maximum"}', 200_000),
        ("input length and `max_tokens` exceed context limit: 198000 + 8192 > 200000", 200_000),
        ("This model's maximum context length is 8192 tokens. However, you requested 9000.", 8192),
        ("This model's maximum prompt length is 131,072, but the request has 140,000 tokens.", 131_072),
        ("Prompt contains 40000 tokens, too large for model with 32768 maximum context length", 32_768),
        (
            "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
            1_048_576,
        ),
        ("context_length_exceeded: Input tokens exceed the configured limit of 272000 tokens.", 272_000),
        ("Your input of 9000 tokens exceeds the context window of 8000 tokens.", 8000),
        ("Your input of 9000 tokens exceeds the context window of this model.", None),
        ("prompt token count of 140000 exceeds the limit of 128000", 128_000),
        ("Your request exceeded model token limit: 262144", 262_144),
        ("However, the model is loaded with context length of only 4096 tokens", 4096),
        ("context window exceeds limit (2013)", None),
        ("prompt too long; exceeded max context length by 9000 tokens", None),
        ("Please reduce the length of the messages or completion.", None),
        ("This model's maximum context length is 0 tokens.", None),
        (f"This model's maximum context length is {'9' * 5000} tokens.", None),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_an_overflow_carries_the_window_that_it_names(server, either_model, body, tokens):
    server.script(error(400, body))
    fault = await fault_of(either_model)
    assert (fault.kind, fault.context_window) == ("overflow", tokens)


@pytest.mark.parametrize(
    ("spec", "tokens"),
    [
        ("anthropic:claude-haiku-4-5", 200_000),
        ("anthropic:claude-sonnet-4-20250514", 200_000),
        ("anthropic:claude-3-5-sonnet-latest", 200_000),
        ("openrouter:anthropic/claude-sonnet-4.6", 1_000_000),
        ("gemini:gemini-2.5-flash", 1_048_576),
        ("groq:openai/gpt-oss-120b", 131_072),
        ("deepseek:deepseek-v4-pro", 1_000_000),
        ("openai:gpt-5.6-sol", 922_000),
        ("openai:gpt-5.4-mini", 272_000),
        ("openai:gpt-9-unlisted", 922_000),
        ("openai-chat:gpt-oss-120b", None),
        ("openai:gpt-4", 8192),
        ("openai:gpt-4o-mini", 128_000),
        ("openai:gpt-5-mini", 272_000),
        ("openai:gpt-5-chat-latest", None),
        ("openai:o3", 200_000),
        ("ollama:gpt-oss:20b", None),
        ("local", 8192),
    ],
)
def test_a_well_known_name_gives_the_window_and_a_limit_passes_it_on(spec, tokens, monkeypatch):
    monkeypatch.delenv("LLAMA_ARG_CTX_SIZE", raising=False)
    assert resolve(spec).context_window == Limited(spec, concurrency=1).context_window == tokens


@pytest.mark.parametrize(("size", "tokens"), [("2048", 2048), ("0", None), ("large", None)])
def test_the_local_window_is_the_size_that_its_server_is_given(size, tokens, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_CTX_SIZE", size)
    assert resolve("local").context_window == tokens
