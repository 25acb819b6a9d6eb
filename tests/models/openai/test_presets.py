import re

import openai
import pytest

from stepwell.kernel.errors import UsageError
from stepwell.models import (
    ChatCompletionsModel,
    Message,
    ModelError,
    ResponsesModel,
    ToolCall,
    ToolResult,
    ToolSchema,
    Usage,
    resolve,
)
from stepwell.models.openai.presets import PRESETS
from stepwell.models.wire.endpoint import checked_endpoint
from tests.models.helpers import ask, ask_and_listen, fault_of
from tests.support.model_server import DONE, chunk, error, message_item, response_stream, stream

LOOP = (
    Message.user("Look twice."),
    Message.assistant(ToolCall("k3j9x0aa72mqp1zt-c1", "look"), ToolCall("k3j9x0aa72mqp1zt-c2", "look")),
    Message.user(
        ToolResult("k3j9x0aa72mqp1zt-c1", "One."), ToolResult("k3j9x0aa72mqp1zt-c2", "Two."), "And?"
    ),
)


@pytest.fixture(autouse=True)
def every_provider_on_loopback(no_provider_settings, server, monkeypatch):
    for name, preset in PRESETS.items():
        monkeypatch.setenv(preset.provider.url_variable, server.url.removesuffix("/v1"))
        monkeypatch.setenv(preset.provider.key_variable, f"{name}-secret")


@pytest.mark.parametrize(
    ("name", "path", "max_tokens_field"),
    [
        ("azure", "/openai/v1", "max_completion_tokens"),
        ("deepseek", "", "max_tokens"),
        ("gemini", "/v1beta/openai", "max_tokens"),
        ("groq", "/openai/v1", "max_completion_tokens"),
        ("mistral", "/v1", "max_tokens"),
        ("ollama", "/v1", "max_tokens"),
        ("openrouter", "/api/v1", "max_tokens"),
    ],
)
async def test_a_provider_gets_its_own_key_and_no_other(server, monkeypatch, name, path, max_tokens_field):
    for variable in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(variable, "openai-secret")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer openai-secret\nGateway: openai-secret")
    await ask(resolve(f"{name}:maker/a:8b"), max_tokens=9)
    monkeypatch.delenv(PRESETS[name].provider.key_variable)
    await ask(resolve(f"{name}:maker/a:8b"))
    keyed, keyless = server.requests
    assert keyed.path == f"{path}/chat/completions"
    assert (keyed.json["model"], keyed.json[max_tokens_field]) == ("maker/a:8b", 9)
    assert [value for value in keyed.headers.values() if "secret" in value] == [f"Bearer {name}-secret"]
    assert "secret" not in str(keyless.headers)


async def test_openais_own_variables_still_reach_its_server(server, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Gateway: mine")
    await ask(resolve("openai:a"))
    assert server.requests[0].headers["gateway"] == "mine"


async def test_gemini_also_takes_googles_variable(server, monkeypatch):
    monkeypatch.delenv("GEMINI_API_KEY")
    monkeypatch.setenv("GOOGLE_API_KEY", "google-secret")
    await ask(resolve("gemini:a"))
    assert server.requests[0].headers["authorization"] == "Bearer google-secret"


@pytest.mark.parametrize(("name", "missing"), [("groq", "GROQ_API_KEY"), ("azure", "AZURE_OPENAI_ENDPOINT")])
def test_a_missing_variable_is_named(name, missing):
    with pytest.raises(ModelError, match=f"Set {missing}"):
        checked_endpoint(PRESETS[name].provider, "", "", False)


@pytest.mark.parametrize(
    ("name", "given", "url"),
    [
        ("ollama", "", "http://127.0.0.1:11434/v1"),
        ("ollama", "0.0.0.0", "http://127.0.0.1:11434/v1"),
        ("ollama", ":9", "http://127.0.0.1:9/v1"),
        ("ollama", "box:9/", "http://box:9/v1"),
        ("ollama", "https://box", "https://box/v1"),
        ("azure", "https://box/openai/", "https://box/openai/v1"),
        ("groq", "https://box/gateway", "https://box/gateway"),
    ],
)
def test_an_address_is_completed(name, given, url):
    assert checked_endpoint(PRESETS[name].provider, given, "", False).url == url


def test_an_unknown_provider_is_refused_with_the_known_ones():
    with pytest.raises(UsageError, match="mistral"):
        ChatCompletionsModel("a", provider="mistrel")


async def test_mistral_gets_short_ids_a_bridge_and_no_unknown_field(server):
    await ask(resolve("mistral:a"), *LOOP)
    sent = server.requests[0].json
    ids = [call["id"] for call in sent["messages"][1]["tool_calls"]]
    assert [each["role"] for each in sent["messages"][2:]] == ["tool", "tool", "assistant", "user"]
    assert [each["tool_call_id"] for each in sent["messages"][2:4]] == ids
    assert len({each for each in ids if re.fullmatch("[a-zA-Z0-9]{9}", each)}) == 2
    assert "stream_options" not in sent


async def test_mistrals_thinking_blocks_are_read_and_sent_back(server):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    server.script(stream(chunk(content=[thinking]), chunk("stop", content="Hi"), DONE))
    await ask(resolve("mistral:a"), (await ask_and_listen(resolve("mistral:a"))).message)
    assert server.requests[1].json["messages"][0]["content"] == [thinking, {"type": "text", "text": "Hi"}]


async def test_gemini_gets_simple_schemas_and_a_pass_for_another_models_calls(server):
    parameters = {"properties": {"tags": {"type": "array"}}, "additionalProperties": False}
    await ask(resolve("gemini:a"), *LOOP, tools=(ToolSchema("look", parameters=parameters),))
    sent = server.requests[0].json
    properties = {"tags": {"type": "array", "items": {"type": "string"}}}
    assert sent["tools"][0]["function"]["parameters"] == {"type": "object", "properties": properties}
    assert "skip_thought_signature_validator" in str(sent["messages"][1]["tool_calls"][0])


async def test_deepseek_gets_reasoning_even_on_another_models_turns(server):
    await ask(resolve("deepseek:a"), *LOOP)
    assert server.requests[0].json["messages"][1]["reasoning_content"] == " "


async def test_groqs_usage_is_read_and_its_reasoning_is_not_sent_back(server):
    counts = {"x_groq": {"usage": {"prompt_tokens": 9, "completion_tokens": 2}}}
    server.script(stream(chunk(reasoning="Hm."), {**chunk("stop", content="Hi"), **counts}, DONE))
    reply = await ask(resolve("groq:a"))
    await ask(resolve("groq:a"), reply.message)
    assert reply.usage == Usage(9, 2)
    assert server.requests[1].json["messages"] == [{"role": "assistant", "content": "Hi"}]


async def test_an_unknown_server_that_refuses_stream_options_goes_without(server, model):
    detail = {"loc": ["body", "stream_options"], "msg": "Extra inputs are not permitted"}
    server.script(error(422, {"detail": [detail]}))
    for _ in range(2):
        await ask(model)
    assert ["stream_options" in sent.json for sent in server.requests] == [True, False, False]


async def test_a_reply_that_has_begun_is_not_asked_for_again(server, model):
    server.script(
        stream(chunk(content="Hi"), {"error": {"code": 400, "message": "unsupported stream_options"}})
    )
    assert ((await fault_of(model)).kind, len(server.requests)) == ("fatal", 1)


@pytest.mark.parametrize("kind", [ChatCompletionsModel, ResponsesModel])
async def test_too_many_tools_for_openai_is_fatal_before_any_request(server, kind):
    tools = tuple(ToolSchema(f"tool_{number}") for number in range(129))
    if kind is ResponsesModel:
        server.default = response_stream(message_item("Hello."))
    fault = await fault_of(kind("a", provider="openai"), tools=tools)
    assert (fault.kind, server.requests) == ("fatal", [])
    assert "at most 128 tools, and was offered 129" in fault.message
    await ask(kind("a", provider="openai"), tools=tools[:128])
    await ask(kind("a"), tools=tools)


@pytest.mark.parametrize(
    ("kind", "deployment", "path"),
    [
        (ChatCompletionsModel, None, "/openai/deployments/small/chat/completions"),
        (ChatCompletionsModel, "mine", "/openai/deployments/mine/chat/completions"),
        (ResponsesModel, "mine", "/openai/responses"),
    ],
)
async def test_an_azure_client_of_your_own(server, kind, deployment, path):
    token = "eyJhbGciOiJub25lIn0.e30.c2ln"
    server.script(error(401, f"{token} has expired at gateway-pass"))
    async with openai.AsyncAzureOpenAI(
        api_version="v",
        azure_deployment=deployment,
        azure_ad_token_provider=lambda: token,
        default_headers={"Gateway-Key": "gateway-pass"},
    ) as own:
        fault = await fault_of(kind("small", client=own))
    (sent,) = server.requests
    assert (sent.path, sent.headers["authorization"]) == (f"{path}?api-version=v", f"Bearer {token}")
    assert "401: [key] has expired at [key]" in fault.message
