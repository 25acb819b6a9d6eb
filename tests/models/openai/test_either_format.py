"""`azure:` and a proxied `openai:` find the format that their server takes."""

import pytest
from msgspec.structs import replace

from stepwell import ProviderTool
from stepwell.models import resolve
from tests.models.helpers import ask, fault_of, request
from tests.support.model_server import error, message_item, response_stream

HELLO = response_stream(message_item("Hello."))


@pytest.fixture(params=["openai", "azure"])
def prefix(request, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", server.url)
    # A model is shared until its variables change, and a port may come round again.
    for variable in ("OPENAI_API_KEY", "AZURE_OPENAI_API_KEY"):
        monkeypatch.setenv(variable, request.node.name)
    return request.param


def paths(server):
    return [sent.path.rpartition("/")[2] for sent in server.requests]


async def test_the_newest_gpt_models_start_with_responses(server, prefix):
    server.script(HELLO, HELLO)
    for name in ("gpt-5.6-sol", "gpt-6-luna", "gpt-4o"):
        await ask(resolve(f"{prefix}:{name}"))
    assert paths(server) == ["responses", "responses", "completions"]


async def test_any_other_name_moves_to_responses_when_the_server_asks(server, prefix):
    words = "Function tools with reasoning_effort are not supported here. Please use /v1/responses instead."
    server.script(error(400, words), HELLO, HELLO)
    for _ in range(2):
        await ask(resolve(f"{prefix}:mine"), reasoning_effort="low")
    assert paths(server) == ["completions", "responses", "responses"]
    assert server.requests[2].json["reasoning"]["effort"] == "low"


async def test_a_server_without_responses_gets_chat_once_that_has_worked(server, prefix):
    server.script(error(404), error(404), error(404))
    assert (await fault_of(resolve(f"{prefix}:gpt-6-sol"))).kind == "fatal"
    for _ in range(2):
        await ask(resolve(f"{prefix}:gpt-6-sol"))
    assert paths(server) == ["responses", "completions", "responses", "completions", "completions"]


async def test_a_providers_tool_goes_over_responses(server, prefix):
    server.script(HELLO)
    model, search = resolve(f"{prefix}:gpt-4.1"), ProviderTool("web_search")
    assert model.supports_provider_tool(search)
    assert not resolve("openai:llama").supports_provider_tool(search)
    await model.respond(replace(request(), provider_tools=(search,)), lambda _: None)
    assert (paths(server), server.requests[0].json["tools"]) == (["responses"], [{"type": "web_search"}])
