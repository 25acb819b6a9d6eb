import sys

import pytest

from stepwell import Agent, Overrides, Runtime
from stepwell.errors import UsageError
from stepwell.models import GeminiModel, specs
from stepwell.models.gemini import model as gemini


@pytest.fixture
def without(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("STEPWELL_CACHE", str(tmp_path))
    monkeypatch.delenv("STEPWELL_MODEL", raising=False)
    specs._served_model.cache_clear()
    gemini._shared_model.cache_clear()
    return lambda module: monkeypatch.setitem(sys.modules, module, None)


@pytest.mark.parametrize(
    ("spec", "module"),
    [
        ("bedrock:a.b", "botocore"),
        ("vertex:a", "google.auth"),
        ("local", "xllamacpp"),
        ("local", "huggingface_hub"),
        ("local:my.gguf", "xllamacpp"),
    ],
)
def test_a_missing_extra_is_reported_when_the_agent_is_declared(without, spec, module):
    without(module)
    for models in ({"model": spec}, {"model": "openai:a", "fallback_models": [spec]}):
        with pytest.raises(UsageError, match=rf"pip install .*\[{spec.partition(':')[0]}\]"):
            Agent(**models)


def test_no_extra_is_asked_for_that_would_not_be_used(without):
    for module in ("openai", "anthropic", "google.auth", "huggingface_hub"):
        without(module)
    models = ["anthropic:a", "gemini:a", GeminiModel("a", vertex=True, api_key="key"), "local:my.gguf"]
    assert Agent("openai:a", fallback_models=models).fallback_models


async def test_an_agent_with_no_model_needs_the_local_extra_only_to_use_it(without, server_in_environment):
    without("xllamacpp")
    async with Runtime(Agent(), store=":memory:") as runtime:
        assert "[local]" in str((await runtime.run("Hi")).error)
        result = await runtime.run("Hi", overrides=Overrides(model="openai-chat:a"))
    assert result.output == "Hello."
