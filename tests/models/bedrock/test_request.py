import json

import pytest
from msgspec.structs import replace

from stepwell import ProviderTool
from stepwell.models import Message, ProviderBlock, Reasoning, Text, ToolCall, ToolResult, ToolSchema
from tests.models.bedrock import wire
from tests.models.helpers import ask, fault_of, request

CLAUDE = "us.anthropic.claude-sonnet-4-6"
BUDGETED = "eu.anthropic.claude-haiku-4-5-20251001-v1:0"
NOVA = "us.amazon.nova-2-lite-v1:0"
LLAMA = "us.meta.llama4-maverick-17b-instruct-v1:0"
SCHEMA = {"type": "object", "properties": {"a": {"type": "integer", "minimum": 0}}, "required": ["a"]}
TOOLS = (ToolSchema("add", "Adds.", SCHEMA), ToolSchema("ping"))
LOOP = (
    Message.user("Hi"),
    Message.assistant(ToolCall("c1", "add", '{"a": 1}')),
    Message.user(ToolResult("c1", "2")),
)
POINT = {"cachePoint": {"type": "default"}}


@pytest.fixture
def sent(server, named):
    async def body(name, *turns, **options):
        await ask(named(name), *turns, **options)
        return server.requests[-1].json

    return body


@pytest.mark.parametrize(
    ("name", "in_tools", "in_system", "in_turns"),
    [
        (CLAUDE, True, True, [2, 4]),
        (NOVA, False, True, [0]),
        (LLAMA, False, False, []),
        ("anthropic.claude-3-haiku-20240307-v1:0", False, False, []),
    ],
)
async def test_cache_points_go_only_where_the_model_takes_them(sent, name, in_tools, in_system, in_turns):
    body = await sent(name, *LOOP, *LOOP[1:], system="Be brief.", tools=TOOLS)
    assert (POINT in body["toolConfig"]["tools"], POINT in body["system"]) == (in_tools, in_system)
    assert [index for index, turn in enumerate(body["messages"]) if POINT in turn["content"]] == in_turns


async def test_each_request_extends_the_last(server, model):
    await ask(model, *LOOP, system="Be brief.", tools=TOOLS)
    await ask(model, *LOOP, Message.assistant("2."), Message.user("And?"), system="Be brief.", tools=TOOLS)
    first, second = (x.body.replace(b',{"cachePoint":{"type":"default"}}', b"") for x in server.requests)
    assert second.startswith(first.removesuffix(b"]}"))


async def test_signed_reasoning_goes_back_only_to_its_origin(server, sent, model):
    server.script(wire.reply(wire.thinking(0), wire.text(1, "Hi.")))
    turns = Message.user("Hi"), (await ask(model)).message, Message.user("And?")
    assert (await sent(BUDGETED, *turns))["messages"][1]["content"] == [wire.SIGNED, {"text": "Hi."}]
    assert (await sent(NOVA, *turns))["messages"][1]["content"] == [{"text": "Hi."}]


async def test_unsigned_reasoning_is_not_sent_back(server, sent, model):
    server.script(wire.reply(wire.block(0, {"reasoningContent": {"text": "Hm"}}), reason="max_tokens"))
    body = await sent(CLAUDE, Message.user("Hi"), (await ask(model)).message, Message.user("Go on."))
    assert body["messages"][1]["content"] == [{"text": "(no reply)"}]


async def test_any_history_is_made_valid(sent):
    foreign = Message.assistant(
        Reasoning("Hm.", "anthropic", {"type": "thinking"}),
        ProviderBlock("web_search", "rents", "anthropic", {"type": "server_tool_use"}),
        Text("So"),
        Text(" "),
        Text("far."),
        ToolCall("a b|" * 30, "no such.tool", "{broken"),
    )
    results = Message.user(ToolResult("a b|" * 30, " "), " ")
    body = await sent(CLAUDE, foreign, results, Message.assistant("Paused"), tools=TOOLS)
    assert body["messages"][1]["content"][0] == {"text": "[The provider's tool web_search: rents]\nSo far."}


@pytest.mark.parametrize("options", [{}, {"tools": TOOLS, "tool_choice": "none"}])
async def test_calls_become_text_when_no_tool_is_offered(sent, options):
    body = await sent(LLAMA, *LOOP, **options)
    assert "toolConfig" not in body
    assert [turn["content"][0]["text"].strip() for turn in body["messages"][1:]] == [
        '[The call c1 of the tool add: {"a": 1}]',
        "[The result of the call c1]\n2",
    ]


async def test_a_failed_call_is_marked_in_a_way_that_the_model_takes(sent):
    turns = *LOOP[:2], Message.user(ToolResult("c1", "No.", is_error=True), "Try again.")
    claude, llama = [(await sent(name, *turns, tools=TOOLS))["messages"] for name in (CLAUDE, LLAMA)]
    assert claude[2]["content"][0]["toolResult"]["status"] == "error" and len(claude) == 3
    assert llama[2]["content"] == [{"toolResult": {"toolUseId": "c1", "content": [{"text": "Error: No."}]}}]
    assert llama[4]["content"] == [{"text": "Try again."}]


@pytest.mark.parametrize(
    ("name", "effort", "fields"),
    [
        (CLAUDE, "xhigh", {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}),
        (CLAUDE, "none", {"output_config": {"effort": "low"}}),
        (
            "global.anthropic.claude-opus-5-5",
            "xhigh",
            {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": "xhigh"}},
        ),
        (BUDGETED, "low", {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        (BUDGETED, "none", None),
        (NOVA, "medium", {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": "medium"}}),
        ("openai.gpt-oss-120b-1:0", "max", {"reasoning_effort": "high"}),
        ("us.openai.gpt-5.6-sol", "none", {"reasoning": {"effort": "none"}}),
        ("qwen.qwen3-32b-v1:0", "medium", {"reasoning_config": "high"}),
        (LLAMA, "high", None),
    ],
)
async def test_reasoning_effort(sent, name, effort, fields):
    assert (await sent(name, reasoning_effort=effort)).get("additionalModelRequestFields") == fields


async def test_an_unknown_effort_is_fatal(model):
    assert "Use one of" in (await fault_of(model, reasoning_effort="lots")).message


async def test_a_budget_is_not_begun_in_a_tool_loop_or_with_a_forced_call(server, sent, model):
    options = {"tools": TOOLS, "reasoning_effort": "high", "max_tokens": 4000}
    assert "additionalModelRequestFields" not in await sent(BUDGETED, *LOOP, **options)
    assert "additionalModelRequestFields" not in await sent(BUDGETED, tool_choice="add", **options)
    server.script(wire.reply(wire.thinking(0), wire.call(1, "ping")))
    turns = LOOP[0], (await ask(model)).message, Message.user(ToolResult("tooluse_1", "pong"))
    body = await sent(BUDGETED, *turns, **options)
    assert body["additionalModelRequestFields"]["thinking"]["budget_tokens"] == 3000


@pytest.mark.parametrize(
    ("name", "effort", "inference"),
    [
        (LLAMA, None, {"maxTokens": 2000, "temperature": 0, "topP": 0.5}),
        (CLAUDE, None, {"maxTokens": 2000, "temperature": 0}),
        (CLAUDE, "low", {"maxTokens": 2000}),
        ("global.anthropic.claude-opus-5-5", None, {"maxTokens": 2000}),
        (NOVA, "high", {}),
    ],
)
async def test_sampling_settings(sent, name, effort, inference):
    body = await sent(name, max_tokens=2000, temperature=0, top_p=0.5, stop="END", reasoning_effort=effort)
    assert body["inferenceConfig"] == {**inference, "stopSequences": ["END"]}


@pytest.mark.parametrize(
    ("choice", "expected"), [("auto", None), ("required", {"any": {}}), ("add", {"tool": {"name": "add"}})]
)
async def test_tool_choice(sent, choice, expected):
    assert (await sent(NOVA, tools=TOOLS, tool_choice=choice))["toolConfig"].get("toolChoice") == expected


async def test_single_calls_are_asked_of_claude_in_its_own_words(sent):
    body = await sent(CLAUDE, tools=TOOLS, tool_choice="add", parallel_tool_calls=False)
    choice = {"type": "tool", "name": "add", "disable_parallel_tool_use": True}
    assert body["additionalModelRequestFields"] == {"tool_choice": choice}
    assert "toolChoice" not in body["toolConfig"]


async def test_a_setting_that_is_not_sent_is_warned_of_once(named, caplog):
    model = named(LLAMA)
    for _ in range(2):
        await ask(
            model, tools=TOOLS, seed=0, cache_key="k", parallel_tool_calls=False, reasoning_effort="low"
        )
    settings = [message.split()[4] for message in caplog.messages]
    assert settings == ["seed", "cache_key", "parallel_tool_calls", "reasoning_effort"]


async def test_strict_tools_are_those_whose_schemas_allow_it(sent):
    loose = ToolSchema("loose", "", {"type": "object", "properties": {"any": {}}})
    tools = (loose, *(ToolSchema(f"t{number}", "", SCHEMA) for number in range(21)))
    body = await sent(LLAMA, tools=tools, strict_tools=True)
    specs = [tool["toolSpec"] for tool in body["toolConfig"]["tools"]]
    assert ["strict" in spec for spec in specs] == [False] + [True] * 19 + [False] * 2
    assert specs[1]["inputSchema"]["json"]["additionalProperties"] is False


async def test_extra_body_is_merged_and_headers_are_sent(server, named):
    extra = {"inferenceConfig": {"topP": 0.1}, "serviceTier": {"type": "flex"}}
    await ask(named(NOVA, headers={"X-Team": "a"}), max_tokens=9, extra_body=extra)
    [seen] = server.requests
    assert seen.json["inferenceConfig"] == {"maxTokens": 9, "topP": 0.1}
    assert (seen.json["serviceTier"], seen.headers["x-team"]) == ({"type": "flex"}, "a")


async def test_structured_output(server, named, model):
    assert model.supports_output(SCHEMA) and not model.supports_output({"type": "object"})
    assert not named(NOVA).supports_output(SCHEMA) and named(NOVA, native_output=True).supports_output(SCHEMA)
    await model.respond(replace(request(), output_schema=SCHEMA), lambda _: None)
    schema = server.requests[0].json["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"]
    assert json.loads(schema)["properties"]["a"] == {"type": "integer", "description": '{"minimum":0}'}


async def test_what_nova_ran_goes_back_in_its_own_form_while_the_tool_is_offered(server, named, model):
    nova, tool = named(NOVA), ProviderTool("code_execution")
    assert nova.supports_provider_tool(tool) and not model.supports_provider_tool(tool)
    use = {"toolUseId": "t", "name": "nova_code_interpreter", "input": {"x": 1}, "type": "server_tool_use"}
    result = {"toolUseId": "t", "status": "success", "content": [{"json": {"out": 1.5}}]}
    content = [{"toolUse": use}, {"toolResult": result}, {"text": "1.5"}]
    server.script(wire.whole(*content))
    later = request(Message.user("Hi"), (await ask(nova)).message, Message.user("And?"))
    await nova.respond(replace(later, provider_tools=(tool,)), lambda _: None)
    await nova.respond(later, lambda _: None)
    offered, not_offered = (each.json for each in server.requests[1:])
    assert offered["toolConfig"] == {"tools": [{"systemTool": {"name": "nova_code_interpreter"}}]}
    assert offered["messages"][1]["content"] == content
    assert not_offered["messages"][1]["content"][0]["text"].startswith("[The provider's tool code_execution")
