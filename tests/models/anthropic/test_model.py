import anthropic
import pytest

from stepwell import Agent
from stepwell.errors import UsageError
from stepwell.models import ChatCompletionsModel, Message, ModelError, ToolResult, ToolSchema
from stepwell.models.anthropic.model import AnthropicModel
from tests.models.anthropic import wire
from tests.models.helpers import ask, fault_of, request
from tests.support.model_server import API_KEY, calls


async def test_the_environment_gives_the_address_and_key(server, other_server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", other_server.url.removesuffix("/v1"))
    monkeypatch.setenv("ANTHROPIC_API_KEY", API_KEY)
    model = AnthropicModel("claude-opus-5")
    await ask(model)
    [sent] = other_server.requests
    assert (model.name, sent.path) == ("anthropic:claude-opus-5", "/v1/messages")
    assert API_KEY in sent.headers["authorization"] and sent.headers["anthropic-version"]


async def test_the_environments_credentials_never_go_to_another_server(server, other_server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", API_KEY)
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", API_KEY)
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", f"X-Gateway: {API_KEY}")
    await ask(AnthropicModel("small", base_url=other_server.url))
    [sent] = other_server.requests
    assert sent.path == "/v1/messages" and API_KEY not in str(sent.headers)


async def test_a_missing_key_names_its_variable(server):
    fault = await fault_of(AnthropicModel("claude-opus-5"))
    assert fault.kind == "fatal" and "ANTHROPIC_API_KEY" in fault.message
    assert not server.requests


async def test_a_users_client_keeps_its_headers_and_does_not_retry(server):
    server.script(wire.error(529, f"Overloaded for {API_KEY}", "overloaded_error"))
    options = {"base_url": server.url.removesuffix("/v1"), "default_headers": {"X-Team": "a"}}
    async with anthropic.AsyncAnthropic(auth_token=API_KEY, **options) as client:
        model = AnthropicModel("claude-opus-5", client=client)
        assert API_KEY not in (await fault_of(model)).message
        assert (await ask(model)).message.text == "Hello."
    assert [sent.headers["x-team"] for sent in server.requests] == ["a", "a"]
    with pytest.raises(UsageError, match="AsyncAnthropic"):
        AnthropicModel("claude-opus-5", client=object())


def look() -> str:
    """Look around."""
    return "A door."


async def test_a_run_sends_thinking_back_with_parallel_results(server, model):
    server.script(wire.reply(wire.thinking(0), wire.call(1, "look"), wire.call(2, "look"), reason="tool_use"))
    assert (await Agent(model, tools=[look]).run("Hi", store=":memory:")).output == "Hello."
    _, (thought, *uses), results = (message["content"] for message in server.requests[1].json["messages"])
    assert thought == wire.SIGNED
    assert len({use["id"] for use in uses}) == 2
    assert [result["tool_use_id"] for result in results] == [use["id"] for use in uses]


async def test_a_thread_can_come_from_another_provider(server, other_server, model, tmp_path):
    other_server.script(calls(("look", {})), "A door.")
    for each in (ChatCompletionsModel("small", base_url=other_server.url), model):
        result = await Agent(each, tools=[look]).run("Hi", thread="t", store=tmp_path / "store.db")
    assert result.output == "Hello."
    blocks = [message["content"][0]["type"] for message in server.requests[0].json["messages"]]
    assert blocks == ["text", "tool_use", "tool_result", "text", "text"]


@pytest.mark.xdist_group("real_model")
@pytest.mark.timeout(900)
@pytest.mark.parametrize("streamed", [True, False])
async def test_llama_cpp_calls_a_tool_and_answers_from_its_result(real_server, streamed):
    model = AnthropicModel("local", base_url=real_server.url, api_key=real_server.api_key)
    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tools = (ToolSchema("get_weather", "Get the current weather in a city.", city),)
    history, deltas = [Message.user("What is the weather in Paris?")], []

    async def step():
        asked = request(*history, tools=tools, temperature=0, max_tokens=40, stream=streamed)
        try:
            return await model.respond(asked, deltas.append)
        except ModelError as error:  # llama.cpp resets some reused connections, and the kernel asks again.
            if error.fault.kind != "stale":
                raise
            return await model.respond(asked, deltas.append)

    first = await step()
    [call] = first.message.calls
    assert call.name == "get_weather" and "Paris" in call.arguments
    history += [first.message, Message.user(ToolResult(call.id, "17 degrees and foggy"))]
    deltas.clear()
    second = await step()
    assert "17" in second.message.text and "".join(deltas) == second.message.text
    assert second.usage.input_tokens > first.usage.input_tokens
