import pytest
from msgspec.structs import replace

from stepwell import Agent, ModelSettings, ProviderTool
from stepwell.models import ChatCompletionsModel, Message, ProviderBlock, Reasoning, ResponsesModel
from tests.models.helpers import ask, ask_and_listen, request
from tests.support.model_server import error, message_item, response, response_stream, stream, whole
from tests.support.sdk_types.openai import check_chat, check_responses

URL = "https://museum.example/hours"
THOUGHT = {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "c2ln"}
DONE = {"status": "completed"}
SEARCH = {"type": "web_search_call", "id": "ws", **DONE, "action": {"type": "search", "query": "hours"}}
PAGE = {"type": "web_search_call", "id": "ws_2", **DONE, "action": {"type": "open_page", "url": URL}}
LOGS = {"type": "logs", "logs": "42"}
CODE = {
    "type": "code_interpreter_call",
    "id": "ci",
    **DONE,
    "container_id": "c",
    "code": "6*7",
    "outputs": [LOGS],
}
FOUND = [{"filename": "guide.txt", "text": "Closed on Mondays."}]
FILES = {"type": "file_search_call", "id": "fs", **DONE, "queries": ["days"], "results": FOUND}
ANNOTATIONS = [
    {"type": "url_citation", "url": URL, "title": "Hours", "start_index": 0, "end_index": 8},
    {"type": "file_citation", "file_id": "f", "filename": "guide.txt", "index": 8},
]
CONTENT = [{"type": "output_text", "text": "At nine.", "annotations": ANNOTATIONS}]
ANSWER = {"type": "message", "id": "m", "role": "assistant", **DONE, "content": CONTENT}
OUTPUT = [THOUGHT, SEARCH, PAGE, CODE, FILES, ANSWER]
READABLE = ("Searched for: hours", f"Opened {URL}", "6*7", "Output: 42", "guide.txt | Closed on Mondays.")
TOOLS = (
    ProviderTool("code_execution"),
    ProviderTool("file_search", {"vector_store_ids": ["vs"]}),
    ProviderTool("web_search", {"search_context_size": "low"}),
)


async def written(server, model, *output):
    server.script(response_stream(*output))
    return (await ask(model)).message


async def test_the_tools_are_offered_cited_and_replayed_unchanged(server, responses_model, tmp_path):
    server.script(response_stream(*OUTPUT))
    agent = Agent(responses_model, tools=TOOLS, settings=ModelSettings(tool_choice="required"))
    result = await agent.run("When?", store=tmp_path / "store.db", thread="t")
    await agent.run("Thanks.", store=tmp_path / "store.db", thread="t")
    assert result.output == "At nine."
    assert [(each.url, each.title) for each in result.citations] == [(URL, "Hours"), (None, "guide.txt")]
    check_responses(sent := server.requests[1].json)
    assert sent["tools"] == [
        {"type": "code_interpreter", "container": {"type": "auto"}},
        {"type": "file_search", "vector_store_ids": ["vs"]},
        {"type": "web_search", "search_context_size": "low"},
    ]
    assert sent["include"][1:] == ["code_interpreter_call.outputs", "file_search_call.results"]
    assert sent["tool_choice"] == "required"
    assert sent["input"][1:-1] == OUTPUT
    assert not responses_model.supports_provider_tool(ProviderTool("web_fetch"))


async def test_a_whole_reply_and_a_sparse_stream_are_read_alike(server, responses_model):
    begun = {"type": "response.output_item.added", "item": {"type": "web_search_call", "id": "ws"}}
    bare = {"type": "response.output_item.done", "item": message_item("At nine.", id="m")}
    ended = {"type": "response.completed", "response": response(SEARCH, ANSWER)}
    server.script(whole(response(SEARCH, ANSWER)), stream(begun, bare, ended))
    first, second = [(await ask_and_listen(responses_model)).message for _ in range(2)]
    assert first == second
    assert (first.parts[0].opaque, len(first.citations)) == (SEARCH, 2)


@pytest.mark.parametrize(
    ("kind", "check"), [(ResponsesModel, check_responses), (ChatCompletionsModel, check_chat)]
)
async def test_any_other_model_reads_what_the_tools_did(server, responses_model, kind, check):
    turn = await written(server, responses_model, *OUTPUT)
    if kind is ChatCompletionsModel:
        server.script("Hello.")
    await ask(kind("other", base_url=server.url), Message.user("When?"), turn, Message.user("Thanks."))
    check(body := server.requests[1].body.decode())
    assert [words for words in READABLE if words not in body] == []
    assert "_call" not in body


@pytest.mark.parametrize(
    "refusal", [error(400, "Container is expired."), error(404, "Item with id 'fs' not found.")]
)
async def test_calls_that_the_server_no_longer_knows_go_as_text(server, responses_model, refusal):
    turn = await written(server, responses_model, *OUTPUT)
    server.script(refusal)
    await ask(responses_model, turn)
    (item,) = server.requests[2].json["input"]
    assert item.keys() == {"type", "role", "content"}
    assert "Output: 42" in item["content"]


async def test_a_call_goes_as_text_if_its_reasoning_was_masked(server, responses_model):
    _, *rest = (await written(server, responses_model, THOUGHT, SEARCH, ANSWER)).parts
    await ask(responses_model, Message.assistant(Reasoning("***"), *rest))
    assert [(item["type"], item.get("id")) for item in server.requests[1].json["input"]] == [
        ("message", None)
    ] * 2


async def test_a_picture_from_code_is_noted_and_not_stored(server, responses_model):
    drawn = CODE | {"outputs": [{"type": "image", "url": "data:image/png;base64,AAAA"}, LOGS]}
    (block,) = (await written(server, responses_model, drawn)).parts
    assert isinstance(block, ProviderBlock)
    assert (block.opaque, "It drew a picture." in block.text) == (CODE, True)


async def test_a_reply_is_complete_although_a_tools_steps_add_up_to_the_limit(server, responses_model):
    server.script(response_stream(SEARCH | {"status": "incomplete"}, ANSWER))
    assert (await ask(responses_model, max_tokens=5)).finish == "complete"


async def test_a_server_that_cannot_include_results_still_gets_the_tool(server, responses_model):
    server.script(error(400, "Unsupported include: code_interpreter_call.outputs"))
    await responses_model.respond(replace(request(), provider_tools=TOOLS[:1]), lambda _: None)
    sent = server.requests[1].json
    assert (sent["include"], len(sent["tools"])) == (["reasoning.encrypted_content"], 1)
