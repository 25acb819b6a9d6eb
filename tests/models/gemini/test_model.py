import pytest
from pydantic import BaseModel

from stepwell import Agent, File, ProviderTool
from stepwell.models import ChatCompletionsModel, GeminiModel, Message, resolve
from tests.models.gemini import wire
from tests.models.gemini.wire import call, signed, text
from tests.models.helpers import ask, fault_of, run_script
from tests.support import model_server
from tests.support.model_server import API_KEY, ModelServer

STREAM = "streamGenerateContent?alt=sse"


def look(at: str) -> str:
    return f"Saw {at}."


class Answer(BaseModel):
    hour: int


@pytest.mark.parametrize(
    ("path", "name", "stream", "sent"),
    [
        ("", "a", True, f"/v1beta/models/a:{STREAM}"),
        ("/v1/", "models/a", False, "/v1/models/a:generateContent"),
        ("/v1beta/openai/", "a", True, f"/v1beta/models/a:{STREAM}"),
        ("/gateway", "a?b", True, f"/gateway/v1beta/models/a%3Fb:{STREAM}"),
    ],
)
async def test_the_address(server, path, name, stream, sent):
    await ask(GeminiModel(name, base_url=server.root + path), stream=stream)
    assert server.requests[0].path == sent


async def test_the_key_goes_in_googles_header_and_only_to_its_own_server(server, monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", API_KEY)
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-google")
    await ask(resolve("gemini:a"))
    await ask(GeminiModel("a", base_url=server.root, headers={"Authorization": "Bearer mine"}))
    keyed, own = (each.headers for each in server.requests)
    assert (keyed["x-goog-api-key"], keyed.get("authorization")) == (API_KEY, None)
    assert (own.get("x-goog-api-key"), own["authorization"]) == (None, "Bearer mine")


async def test_the_key_does_not_follow_a_redirect(server, model):
    with ModelServer() as elsewhere:
        server.script(model_server.error(307, "Moved.", {"Location": elsewhere.url}))
        assert (await fault_of(model)).kind == "fatal"
    assert not elsewhere.requests


async def test_the_older_variable_still_names_a_server_of_chat_completions(server, monkeypatch):
    monkeypatch.setenv("GEMINI_BASE_URL", f"{server.root}/v1beta/openai/")
    monkeypatch.delenv("GOOGLE_GEMINI_BASE_URL")
    server.script("Hello.")
    await ask(resolve("gemini:a"))
    await ask(GeminiModel("a"))
    paths = [each.path for each in server.requests]
    assert paths == ["/v1beta/openai/chat/completions", f"/v1beta/models/a:{STREAM}"]


def test_resolving_imports_nothing_heavy():
    printed = run_script("""
        print(type(resolve("gemini:a")).__name__, resolve("vertex:a").name)
        print({"openai", "google.auth", "google.genai", "requests"} & set(sys.modules))
    """)
    assert printed.stdout.split() == ["GeminiModel", "vertex:a", "set()"]


@pytest.mark.parametrize(
    ("answer", "kind", "retry_after", "window"),
    [
        (wire.error(429, "Quota exceeded.", {"retryDelay": "48s"}), "throttled", 48, None),
        (wire.error(503, "The model is overloaded."), "transient", None, None),
        (
            wire.error(400, "The input token count (9) exceeds the maximum number of tokens allowed (8)."),
            *("overflow", None, 8),
        ),
        (wire.error(400, "the input token count is 9 but model only supports 8"), "overflow", None, None),
        (wire.error(400, "Request payload size exceeds the limit: 20971520 bytes."), "overflow", None, None),
    ],
)
async def test_errors_are_classed(server, model, answer, kind, retry_after, window):
    server.script(answer)
    fault = await fault_of(model)
    assert (fault.kind, fault.retry_after, fault.context_window) == (kind, retry_after, window)


async def test_a_bad_key_is_named_as_the_cause_and_not_shown(server, model):
    server.script(wire.error(400, f"{API_KEY} is not valid.", {"reason": "API_KEY_INVALID"}))
    message = (await fault_of(model)).message
    assert "Check the API key" in message
    assert API_KEY not in message


async def test_a_link_that_google_cannot_fetch_is_left_out(server, model):
    server.script(wire.error(400, "Cannot fetch content from the provided URL."))
    await ask(model, Message.user(File("https://files.example/a.pdf")))
    assert [b"fileData" in each.body for each in server.requests] == [True, False]


async def test_a_run_with_tools_a_search_and_a_typed_answer_extends_its_prefix(server, model):
    first = [
        *wire.search("hours"),
        signed(call("look", {"at": "a"}, id="g1")),
        call("look", {"at": "b"}, id="g2"),
    ]
    server.script(wire.reply(*first), wire.reply(signed(text('{"hour": 9}')), **wire.grounded("hour")))
    server.default = wire.reply(text('{"hour": 5}'))
    for question, hour in (("When does it open?", 9), ("And close?", 5)):
        agent = Agent(model, tools=[look, ProviderTool("web_search")], output_type=Answer)
        result = await agent.run(question, thread="t")
        assert result.output == Answer(hour=hour)
        assert [each.url for each in result.citations] == ([wire.SOURCE["uri"]] if hour == 9 else [])
    one, two, three = (each.body for each in server.requests)
    assert three.startswith(two[:-2])
    assert two.startswith(one[:-2])
    _, called, results = server.requests[1].json["contents"]
    assert called["parts"] == first
    assert results["parts"][1]["functionResponse"] == {
        "id": "g2",
        "name": "look",
        "response": {"output": "Saw b."},
    }


async def test_a_thread_from_chat_completions_keeps_its_signatures(server):
    extra = {"google": {"thought_signature": wire.signature("old")}}
    calls = [{"id": "a", "function": {"name": "look", "arguments": '{"at": "a"}'}, "extra_content": extra}]
    server.script(
        model_server.stream(model_server.chunk("tool_calls", tool_calls=calls), model_server.DONE), "Seen."
    )
    before = ChatCompletionsModel("gemini-3.5-flash", provider="gemini", base_url=server.root)
    await Agent(before, tools=[look]).run("Look.", thread="t")
    assert (await Agent("gemini:gemini-3.5-flash", tools=[look]).run("Again.", thread="t")).output == "Hello."
    assert server.requests[-1].json["contents"][1]["parts"][0]["thoughtSignature"] == wire.signature("old")


@pytest.mark.parametrize(
    "refusal",
    [wire.error(400, "Corrupted thought signature."), wire.reply(reason="MISSING_THOUGHT_SIGNATURE")],
)
async def test_a_refused_signature_is_replaced_and_later_ones_are_kept(server, model, refusal):
    old, new = (wire.reply(signed(call("look", {"at": words}), words)) for words in ("old", "new"))
    server.script(old, refusal, new)
    assert (await Agent(model, tools=[look]).run("Look.")).output == "Hello."
    assert len(server.requests) == 4
    signatures = [each["parts"][0]["thoughtSignature"] for each in server.requests[-1].json["contents"][1::2]]
    assert signatures == ["skip_thought_signature_validator", wire.signature("new")]
