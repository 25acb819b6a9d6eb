import json

import msgspec
import pytest

from stepwell.models import (
    ChatCompletionsModel,
    Image,
    Message,
    ModelRequest,
    Reasoning,
    ToolCall,
    ToolResult,
    ToolSchema,
    Transcript,
)
from stepwell.models.openai.chat.request import encode_request
from stepwell.models.openai.presets import UNKNOWN_SERVER
from stepwell.models.openai.writing import Target
from tests.models.helpers import ask, fault_of, request
from tests.support.model_server import DONE, ModelServer, chunk, error, stream

ID = "k3j9x0aa72mqp1zt-c12"
PICTURE = Image("data:image/png;base64,AAAA")
PICTURE_SENT = {"type": "image_url", "image_url": {"url": PICTURE.url}}


def body(wanted):
    return encode_request(wanted, "small", Target("here", UNKNOWN_SERVER))


def messages(*turns):
    return json.loads(body(request(*turns)))["messages"]


async def test_a_whole_request(server, model):
    await ask(
        model,
        Message.user("Refund A77."),
        Message.assistant("On it.", ToolCall(ID, "refund", '{"id": "A77"}')),
        Message.user(ToolResult(ID, "Done."), "Thanks.", "Bye."),
        system="Be brief.",
        tools=(ToolSchema("refund", "Refund an order."),),
        temperature=0,
        max_tokens=9,
    )
    call = {"id": ID, "type": "function", "function": {"name": "refund", "arguments": '{"id": "A77"}'}}
    parameters = {"type": "object", "properties": {}}
    tool = {"name": "refund", "description": "Refund an order.", "parameters": parameters}
    assert server.requests[0].headers["content-type"] == "application/json"
    assert server.requests[0].json == {
        "model": "small",
        "stream": True,
        "stream_options": {"include_usage": True},
        "temperature": 0,
        "max_tokens": 9,
        "tools": [{"type": "function", "function": tool}],
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Refund A77."},
            {"role": "assistant", "content": "On it.", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": ID, "content": "Done."},
            {"role": "user", "content": "Thanks.\n\nBye."},
        ],
    }


def test_what_is_not_set_is_not_sent():
    assert set(json.loads(body(request()))) == {"model", "stream", "stream_options", "messages"}


def test_each_body_extends_the_one_before():
    turns = [Message.user("Go.")]
    previous = body(ModelRequest("Be brief.", Transcript(turns)))
    for step in range(5):
        turns += [Message.assistant(ToolCall(f"c{step}", "look")), Message.user(ToolResult(f"c{step}", "é"))]
        for last in (turns[-1], Message.user(*turns[-1].parts, "Also this.")):
            turns[-1] = last
            current = body(ModelRequest("Be brief.", Transcript(turns)))
            assert current.startswith(previous.removesuffix(b"]}") + b",")
            previous = current


def test_text_added_to_the_last_turn_extends_its_text():
    before, after = body(request(Message.user("One."))), body(request(Message.user("One.", "Two.")))
    assert after.startswith(before.removesuffix(b'"}]}'))


def test_the_bytes_are_the_same_after_a_trip_through_a_store():
    unsorted = {"z": 1, "a": {"y": 2, "b": 3}}
    turn = Message.assistant(
        Reasoning("", "here", {"details": [unsorted]}), ToolCall(ID, "a", "{}", "here", unsorted)
    )
    tool = ToolSchema("a", parameters={"properties": {"a": {"type": "object", "default": unsorted}}})
    stored = msgspec.json.encode((turn, tool), order="sorted")
    same_turn, same_tool = msgspec.json.decode(stored, type=tuple[Message, ToolSchema])
    assert body(request(turn, tools=(tool,))) == body(request(same_turn, tools=(same_tool,)))


@pytest.mark.parametrize("arguments", ["", " ", '{"id": "A', "[1]", "null", '{"a": NaN}', '{"a": "\\ud800"}'])
def test_blank_or_broken_arguments_are_sent_as_an_empty_object(arguments):
    (sent,) = messages(Message.assistant(ToolCall(ID, "refund", arguments)))
    assert sent["tool_calls"][0]["function"]["arguments"] == "{}"


@pytest.mark.parametrize(("name", "sent"), [("", "unnamed"), ("a.b c", "a_b_c"), ("x" * 99, "x" * 64)])
def test_a_name_that_the_model_made_up_is_made_valid(name, sent):
    assert messages(Message.assistant(ToolCall(ID, name)))[0]["tool_calls"][0]["function"]["name"] == sent


def test_nothing_empty_is_sent():
    sent = messages(
        Message.user(" "),
        Message.assistant(),
        Message.user(),
        Message.assistant("\n", ToolCall(ID, "a")),
        Message.user(ToolResult(ID, ""), ""),
    )
    assert [message["role"] for message in sent] == ["user", "assistant", "user", "assistant", "tool"]
    assert all(str(value).strip() and value for message in sent for value in message.values())


def test_a_failed_call_is_marked_in_its_text():
    assert (
        messages(Message.user(ToolResult(ID, "no such order", is_error=True)))[0]["content"]
        == "Error: no such order"
    )


def test_images_go_with_the_users_text():
    assert messages(Message.user("See?", PICTURE))[0]["content"] == [
        {"type": "text", "text": "See?"},
        PICTURE_SENT,
    ]


def test_a_tools_images_follow_all_the_results():
    sent = messages(Message.user(ToolResult("a", "", (PICTURE,)), ToolResult("b", "Done.")))
    assert [message["role"] for message in sent] == ["tool", "tool", "user"]
    assert sent[2]["content"][1] == PICTURE_SENT


def test_nul_and_lone_surrogates_can_be_sent():
    assert messages(Message.user("a\0b\ud83d"))[0]["content"] == "a\0b\\ud83d"


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
async def test_reasoning_goes_back_to_its_origin_only(server, model, field):
    signature = {"google": {"thought_signature": "c2ln"}}
    detail = {"type": "reasoning.text", "index": 0}
    server.script(
        stream(
            chunk(**{field: "Hm"}, reasoning_details=[{**detail, "text": "Hm", "signature": ""}]),
            chunk(**{field: "m."}, reasoning_details=[{**detail, "text": "m.", "signature": "abc"}]),
            chunk("stop", tool_calls=[{"id": "a", "function": {"name": "look"}, "extra_content": signature}]),
            DONE,
        )
    )
    turns = Message.user("Hi"), (await ask(model)).message, Message.user(ToolResult("a", "Seen."))
    await ask(model, *turns)
    back = server.requests[1].json["messages"][1]
    assert back[field] == "Hmm."
    assert back["reasoning_details"] == [{**detail, "text": "Hmm.", "signature": "abc"}]
    assert back["tool_calls"][0]["extra_content"] == signature

    with ModelServer("Hello.") as other:
        await ask(ChatCompletionsModel("small", base_url=other.url), *turns)
    await ask(ChatCompletionsModel("large", base_url=server.url), *turns)
    for sent in (other.requests[0], server.requests[2]):
        assert b"Hmm" not in sent.body
        assert b"c2ln" not in sent.body


async def test_a_server_that_refuses_max_tokens_gets_the_other_name_from_then_on(server, model):
    server.script(error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."))
    await ask(model, max_tokens=9)
    await ask(model, max_tokens=9)
    assert [sent.json.get("max_completion_tokens") for sent in server.requests] == [None, 9, 9]


async def test_a_limit_that_is_too_large_is_not_respelled(server, model):
    server.script(error(400, "max_tokens is too large: 9"))
    assert (await fault_of(model, max_tokens=9)).kind == "fatal"
    assert len(server.requests) == 1
