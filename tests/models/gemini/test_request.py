import pytest
from msgspec.structs import replace

from stepwell import File, ProviderTool
from stepwell.models import Image, Message, ProviderBlock, Reasoning, ToolCall, ToolResult, ToolSchema
from tests.models.gemini import wire
from tests.models.helpers import ask, fault_of, request
from tests.support.sdk_types.gemini import check

LOOK = ToolSchema("look", "Looks.", {"type": "object", "properties": {"at": {"type": "string"}}})
SCHEMA = {"type": "object", "properties": {"why": {"type": "string"}, "answer": {"type": "integer"}}}
PDF = File(b"%PDF-1.4", name="lease.pdf")
SOUND = File(b"ID3", media_type="audio/mpeg")
PNG = "data:image/png;base64,iVBORw0KGgo="
HI = Message.user("Hi")


def inline(file):
    return {"inlineData": {"mimeType": file.media_type, "data": file.base64}}


async def body(server, model, *turns, provider_tools=(), output_schema=None, **options):
    asked = replace(request(*turns, **options), provider_tools=provider_tools, output_schema=output_schema)
    await model.respond(asked, lambda _: None)
    return server.requests[-1].json


async def test_a_setting_that_is_not_given_is_not_sent(server, model):
    assert await body(server, model) == {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}


async def test_settings_and_extra_body(server, model):
    safety = [{"category": "HARM_CATEGORY_HARASSMENT", "threshold": "BLOCK_NONE"}]
    extra = {"generationConfig": {"topK": 3}, "safetySettings": safety}
    settings = {"temperature": 0, "top_p": 0.5, "max_tokens": 9, "stop": "END", "seed": 0, "cache_key": "k"}
    sent = await body(server, model, system="Be brief.", extra_body=extra, **settings)
    config = {
        "temperature": 0,
        "topP": 0.5,
        "maxOutputTokens": 9,
        "stopSequences": ["END"],
        "seed": 0,
        "topK": 3,
    }
    assert (sent["generationConfig"], sent["safetySettings"]) == (config, safety)
    assert sent["systemInstruction"] == {"parts": [{"text": "Be brief."}]}


@pytest.mark.parametrize(
    ("name", "effort", "config"),
    [
        ("gemini-2.0-flash", "high", None),
        ("gemini-2.5-flash", "none", {"thinkingBudget": 0}),
        ("gemini-2.5-pro", "none", {"thinkingBudget": 128}),
        ("gemini-2.5-pro", "medium", {"thinkingBudget": 8192, "includeThoughts": True}),
        ("gemini-3.5-flash", "none", {"thinkingLevel": "MINIMAL"}),
        ("gemini-3.8-flash", "none", {"thinkingLevel": "LOW"}),
        ("gemini-3-pro-preview", "medium", {"thinkingLevel": "HIGH", "includeThoughts": True}),
        ("gemini-flash-latest", "max", {"thinkingLevel": "HIGH", "includeThoughts": True}),
        ("gemini-4-neon", "max", {"thinkingLevel": "XHIGH", "includeThoughts": True}),
    ],
)
async def test_effort_becomes_what_the_model_has(server, named, name, effort, config):
    sent = await body(server, named(name), reasoning_effort=effort)
    assert sent.get("generationConfig", {}).get("thinkingConfig") == config


async def test_an_unknown_effort_is_refused_with_the_known_ones(model):
    assert "minimal, low" in (await fault_of(model, reasoning_effort="lots")).message


@pytest.mark.parametrize(
    ("settings", "config"),
    [
        ({"tool_choice": "auto"}, None),
        ({"tool_choice": "none"}, {"mode": "NONE"}),
        ({"tool_choice": "required", "strict_tools": True}, {"mode": "ANY"}),
        ({"tool_choice": "look"}, {"mode": "ANY", "allowedFunctionNames": ["look"]}),
        ({"strict_tools": True}, {"mode": "VALIDATED"}),
    ],
)
async def test_the_choice_of_tool_is_sent_only_with_tools(server, model, settings, config):
    sent = await body(server, model, tools=(LOOK,), **settings)
    assert sent.get("toolConfig", {}).get("functionCallingConfig") == config
    assert "toolConfig" not in await body(server, model, **settings)


async def test_a_name_that_starts_with_a_digit_is_changed_and_changed_back(server, model):
    server.script(wire.reply(wire.call("_3d")))
    reply = await ask(model, tools=(ToolSchema("3d"),))
    assert server.requests[0].json["tools"][0]["functionDeclarations"][0]["name"] == "_3d"
    assert reply.message.calls[0].name == "3d"


async def test_googles_tools_stand_beside_functions(server, model, named):
    stores = {"fileSearchStoreNames": ["fileSearchStores/mine"]}
    own = (
        *map(ProviderTool, ("web_search", "web_fetch", "code_execution")),
        ProviderTool("file_search", stores),
    )
    sent = await body(server, model, tools=(LOOK,), provider_tools=own)
    declared = {"name": "look", "description": "Looks.", "parametersJsonSchema": LOOK.parameters}
    assert sent["tools"] == [
        *({"googleSearch": {}}, {"urlContext": {}}, {"codeExecution": {}}, {"fileSearch": stores}),
        {"functionDeclarations": [declared]},
    ]
    assert sent["toolConfig"] == {"includeServerSideToolInvocations": True}
    on_vertex = named("gemini-3.5-flash", vertex=True)
    assert [on_vertex.supports_provider_tool(each) for each in own] == [True, True, True, False]
    for other in (on_vertex, named("gemini-2.5-flash")):
        assert "toolConfig" not in await body(server, other, provider_tools=own[:1])
    assert "tools" not in await body(server, model, provider_tools=own, tool_choice="none")


async def test_a_schema_goes_beside_tools_unless_a_call_is_forced(server, model, named):
    assert model.supports_output(SCHEMA)
    assert not named("gemini-2.5-pro").supports_output(SCHEMA)
    config = (await body(server, model, tools=(LOOK,), output_schema=SCHEMA))["generationConfig"]
    assert config == {"responseMimeType": "application/json", "responseJsonSchema": SCHEMA}
    assert list(config["responseJsonSchema"]["properties"]) == ["why", "answer"]
    forced = await body(server, model, tools=(LOOK,), output_schema=SCHEMA, tool_choice="required")
    assert "generationConfig" not in forced


async def test_a_setting_that_is_not_sent_is_warned_of_once(server, named, caplog):
    model, tools = named("gemini-2.0-flash"), (ProviderTool("web_search"),)
    for _ in range(2):
        await body(
            server,
            model,
            provider_tools=tools,
            cache_key="k",
            reasoning_effort="low",
            tool_choice="web_search",
        )
    assert [message.split()[4] for message in caplog.messages] == [
        "cache_key",
        "reasoning_effort",
        "tool_choice",
    ]


async def test_an_explicit_cache_replaces_the_instructions_and_tools(server, model, caplog):
    sent = await body(
        server, model, system="Hm.", tools=(LOOK,), extra_body={"cachedContent": "cachedContents/a"}
    )
    assert list(sent) == ["cachedContent", "contents"]
    assert "The cache must hold them" in caplog.text


async def test_another_providers_history_is_made_valid(server, model):
    theirs = Message.assistant(
        Reasoning("Hm.", "anthropic", {"signature": "private"}),
        ProviderBlock("web_search", "Found it.", "anthropic", {"part": {"text": "private"}}),
        ToolCall("a", "look", '{"at": 1.50}', "openai", {"id": "private", "signature": "private"}),
        ToolCall("b", "no such!", "{broken"),
    )
    results = Message.user(ToolResult("b", "No.", is_error=True), ToolResult("a", ""), "Hurry.")
    contents = (await body(server, model, HI, theirs, results))["contents"]
    assert b"private" not in server.requests[0].body
    assert b'{"at": 1.50}' in server.requests[0].body
    assert "Found it." in contents[1]["parts"][0]["text"]
    assert ["thoughtSignature" in part for part in contents[1]["parts"]] == [False, True, False]
    assert [part["functionResponse"] for part in contents[2]["parts"]] == [
        {"id": "a", "name": "look", "response": {"output": "(no output)"}},
        {"id": "b", "name": "no_such_", "response": {"error": "No."}},
    ]
    assert contents[3] == {"role": "user", "parts": [{"text": "Hurry."}]}


async def test_no_turn_is_empty_and_the_user_speaks_first_and_last(server, model):
    turns = (
        Message.assistant(Reasoning("Hm.")),
        Message.user(" "),
        Message.assistant(Image(PNG), "Half \ud83d"),
    )
    contents = (await body(server, model, *turns))["contents"]
    assert [each["role"] for each in contents] == ["user", "model", "user", "model", "user"]


async def test_files_in_a_message(server, model):
    sheet = replace(File(b"PK", name="a.xlsx"), text="1,2")
    linked, picture = File("https://files.example/a.pdf"), File(PNG)
    images = Image(PNG), Image("https://files.example/photo"), Image("data:image/png;base64,???")
    parts = (await body(server, model, Message.user(PDF, SOUND, picture, sheet, linked, *images)))["contents"]
    assert parts[0]["parts"] == [
        *({"text": "The file 'lease.pdf':"}, inline(PDF), inline(SOUND), inline(picture)),
        *({"text": sheet.as_text()}, {"text": "The file 'a.pdf':"}),
        {"fileData": {"mimeType": "application/pdf", "fileUri": linked.url}},
        inline(picture),
        {"fileData": {"mimeType": "image/jpeg", "fileUri": "https://files.example/photo"}},
        {"text": "(an image that could not be read)"},
    ]
    assert not any(
        map(model.accepts, (sheet, replace(PDF, pages=1001), File(b"<svg/>", media_type="image/svg+xml")))
    )


async def test_files_in_a_result_go_inside_it_where_the_model_allows(server, model, named):
    turns = HI, Message.assistant(ToolCall("a", "look")), Message.user(ToolResult("a", "Here.", (PDF, SOUND)))
    *_, result, after = (await body(server, model, *turns))["contents"]
    response = result["parts"][0]["functionResponse"]
    assert (response["parts"], after["parts"][1:]) == ([inline(PDF)], [inline(SOUND)])
    assert "lease.pdf" in response["response"]["output"]
    *_, result, after = (await body(server, named("gemini-2.5-flash"), *turns))["contents"]
    assert result["parts"] == [{"functionResponse": {"name": "look", "response": {"output": "Here."}}}]
    assert after["parts"][2:] == [inline(PDF), inline(SOUND)]


@pytest.mark.parametrize(
    "mistake",
    [
        {"toolz": []},
        {"generationConfig": {"seed": "1"}},
        {"generationConfig": {"thinkingConfig": {"thinkingLevel": "LOTS"}}},
        {"contents": [{"role": "user", "parts": [{"text": "Hi", "cache": True}]}]},
        {"contents": [{"role": "user", "parts": [{"functionResponse": {"name": "a", "response": {}}}]}]},
    ],
)
def test_the_check_of_requests_notices_a_mistake(mistake):
    with pytest.raises((ValueError, AssertionError, UserWarning)):
        check({"contents": [{"role": "user", "parts": [{"text": "Hi"}]}], **mistake})
