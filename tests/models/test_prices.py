import subprocess
import sys
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from stepwell.kernel.format.model import Usage
from stepwell.models.prices import price_of

NOW = datetime(2026, 6, 1, tzinfo=UTC).timestamp()
MILLION = 1_000_000


def price_named(name):
    return price_of(SimpleNamespace(name=name))


@pytest.mark.parametrize("provider", ["openai", "openai-chat", "openai-responses", "azure"])
def test_input_and_output_have_their_own_rates(provider):
    assert price_named(f"{provider}:gpt-4o")(Usage(MILLION, MILLION), NOW) == pytest.approx(2.5 + 10)


def test_cached_tokens_are_part_of_the_input_and_have_their_own_rates():
    usage = Usage(100_000, 0, cached_tokens=60_000, cache_write_tokens=30_000)
    expected = 0.01 * 1 + 0.06 * 0.1 + 0.03 * 1.25
    assert price_named("anthropic:claude-haiku-4-5")(usage, NOW) == pytest.approx(expected)


def test_more_cached_tokens_than_input_tokens_still_have_a_price():
    assert price_named("openai:gpt-4o")(Usage(1, 0, cached_tokens=MILLION), NOW) == pytest.approx(1.25)


def test_the_price_is_the_one_in_force_at_the_time():
    before_the_cut = datetime(2025, 5, 1, tzinfo=UTC).timestamp()
    price = price_named("openai:o3")
    assert price(Usage(MILLION), before_the_cut) > price(Usage(MILLION), NOW)


@pytest.mark.parametrize(
    "name",
    [
        "anthropic:claude-haiku-4-5-20251001",
        "anthropic:claude-sonnet-4-20250514",
        "anthropic:claude-3-5-haiku-latest",
        "anthropic:claude-opus-5-5",
        "deepseek:deepseek-chat",
        "gemini:gemini-2.5-pro",
        "gemini:models/gemini-2.5-flash",
        "gemini:gemini-2.0-flash-001",
        "vertex:gemini-2.5-pro",
        "groq:llama-3.3-70b-versatile",
        "mistral:mistral-large-latest",
        "openai:gpt-4o-2024-08-06",
        "openai:ft:gpt-4o-mini-2024-07-18:acme::abc123",
        "openrouter:openai/gpt-4o",
    ],
)
def test_known_models_and_their_releases_have_a_price(name):
    assert price_named(name)(Usage(1000, 1000, 100, 100), NOW) > 0


@pytest.mark.parametrize(
    "name",
    [
        "anthropic:claude-haiku-4-5-turbo",
        "anthropic:claude-opus-4-10",
        "anthropic:claude-2000",
        "azure:my-o4-mini-deployment",
        "deepseek:deepseek-r1-distill-qwen-7b",
        "gemini:gemini-2.5-pro-ultra",
        "openai:gpt-5-nano-pro",
        "openai:claude-haiku-4-5",
        "openai:tts-1",
        "openai:",
        "openrouter:nobody/nothing:free",
        "elsewhere:gpt-4o",
        "gpt-4o",
        "localish",
    ],
)
def test_a_name_that_is_unknown_or_only_resembles_a_known_one_has_no_price(name):
    assert price_named(name) is None


@pytest.mark.parametrize(
    "name", ["local", "local:a.gguf", "ollama:qwen3:8b", "openrouter:allenai/molmo-7b-d:free"]
)
def test_free_models_cost_nothing(name):
    assert price_named(name)(Usage(MILLION, MILLION), NOW) == 0


def test_a_models_own_price_wins():
    model = SimpleNamespace(name="openai:gpt-4o", price=lambda usage: usage.output_tokens * 2)
    assert price_of(model)(Usage(5, 7), NOW) == 14


@pytest.mark.parametrize("installed", [True, False])
def test_the_table_is_imported_only_when_needed_and_may_be_missing(installed):
    program = f"""
import sys
from types import SimpleNamespace
from stepwell.models.prices import is_loaded, price_of
assert price_of(SimpleNamespace(name="ollama:a"))(None, 0) == 0
assert not is_loaded() and "genai_prices" not in sys.modules
if not {installed}:
    sys.modules["genai_prices"] = None
assert (price_of(SimpleNamespace(name="openai:gpt-4o")) is not None) == {installed}
assert is_loaded()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_first_request_does_not_wait_for_the_table_and_is_priced_all_the_same():
    program = """
import sys
from stepwell import Agent, Message
from stepwell.models import ModelReply, Usage

class ScriptedModel:
    name, context_window = "openai:gpt-4o", 100_000

    async def respond(self, request, on_delta):
        return ModelReply(Message.assistant(str("genai_prices" in sys.modules)), Usage(1_000_000, 0))

result = Agent(ScriptedModel()).run_sync("Hello", store=":memory:")
print(result.output, result.usage.cost)
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.stdout == "False 2.5\n", ran.stderr
