"""A provider gets its own ids for calls back, although the kernel has replaced them."""

from stepwell import Agent, tool
from stepwell.models import ChatCompletionsModel, Message, ToolCall, ToolResult
from tests.models.helpers import ask
from tests.support.model_server import DONE, call_item, chunk, response_stream, stream
from tests.support.sdk_types.openai import check_chat, check_responses

OWN = "functions.look:0"


@tool(effect="read")
def look(at: int) -> str:
    return "Seen."


def calling(*ids, at=0):
    function = {"name": "look", "arguments": f'{{"at": {at}}}'}
    calls = [{"index": index, "id": id, "function": function} for index, id in enumerate(ids)]
    return stream(chunk("tool_calls", tool_calls=calls), DONE)


def result_ids(sent):
    check_chat(sent.body)
    return [each["tool_call_id"] for each in sent.json["messages"] if each["role"] == "tool"]


async def test_chat_gets_each_of_its_ids_back_once_and_another_model_gets_ours(server, model, tmp_path):
    server.script(calling(OWN, ""), calling(OWN, "b", at=1))
    options = {"store": tmp_path / "store.db", "thread": "t"}
    await Agent(model, tools=[look]).run("Look.", **options)
    await Agent(ChatCompletionsModel("other", base_url=server.url), tools=[look]).run("More.", **options)
    ours = result_ids(server.requests[3])
    assert len(set(ours) - {OWN, "b", ""}) == 4
    assert result_ids(server.requests[2]) == [OWN, ours[1], ours[2], "b"]
    assert server.requests[2].body.startswith(server.requests[1].body.removesuffix(b"]}"))
    assert b"extra_content" not in server.requests[2].body


async def test_responses_gets_its_id_back(server, responses_model):
    server.script(response_stream(call_item("look", '{"at": 1}', call_id=OWN)))
    await Agent(responses_model, tools=[look]).run("Look.", store=":memory:")
    check_responses(server.requests[1].body)
    assert [item["call_id"] for item in server.requests[1].json["input"][1:]] == [OWN, OWN]


async def test_a_call_that_was_stored_with_only_a_signature_keeps_it(server, model):
    server.script(calling("a"))
    signature = {"google": {"thought_signature": "c2ln"}}
    call = ToolCall("c1", "look", "{}", (await ask(model)).message.calls[0].origin, signature)
    await ask(model, Message.assistant(call), Message.user(ToolResult("c1", "Seen.")))
    (sent,) = server.requests[1].json["messages"][0]["tool_calls"]
    assert (sent["id"], sent["extra_content"]) == ("c1", signature)
