import json

import msgspec
import pytest

from stepwell.models import Image, Message, Reasoning, ResponsesModel, ToolCall, ToolResult, ToolSchema
from stepwell.models.openai.presets import UNKNOWN_SERVER
from stepwell.models.openai.responses.request import encode_request
from stepwell.models.openai.writing import Target
from tests.models.helpers import ask, fault_of, request
from tests.support.model_server import call_item, error, message_item, response_stream
from tests.support.sdk_types.openai import check_responses

PICTURE = Image("data:image/png;base64,AAAA")
PICTURE_SENT = {"type": "input_image", "image_url": PICTURE.url, "detail": "auto"}
THOUGHT = {
    "type": "reasoning",
    "id": "rs_1",
    "summary": [{"type": "summary_text", "text": "Hm."}],
    "encrypted_content": "c2ln",
}


def body(*turns, **options):
    return encode_request(request(*turns, **options), "small", Target("here", UNKNOWN_SERVER))


def items(*turns):
    return json.loads(body(*turns))["input"]


async def written(server, model, *output, **fields):
    server.script(response_stream(*output, **fields))
    return (await ask(model)).message


async def sent_back(server, model, turn):
    await ask(model, turn)
    return server.requests[-1].json["input"]


async def test_a_whole_request(server, responses_model):
    await ask(
        responses_model,
        Message.user("Refund A77.", PICTURE),
        Message.assistant(
            "On ", "it.", ToolCall("c1", "refund", '{"id": "A77"}'), ToolCall("c2", "look", "")
        ),
        Message.user(ToolResult("c1", "no", is_error=True), ToolResult("c2", "Seen.", (PICTURE,)), "Thanks."),
        system="Be brief.",
        tools=(ToolSchema("refund"),),
        temperature=0,
        max_tokens=16,
        reasoning_effort="low",
    )
    (sent,) = server.requests
    seen = [{"type": "input_text", "text": "Seen."}, PICTURE_SENT]
    parameters = {"type": "object", "properties": {}}
    assert sent.path == "/v1/responses"
    assert sent.json == {
        "model": "small",
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "temperature": 0,
        "max_output_tokens": 16,
        "reasoning": {"effort": "low", "summary": "auto"},
        "instructions": "Be brief.",
        "tools": [{"type": "function", "name": "refund", "parameters": parameters, "strict": False}],
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Refund A77."}, PICTURE_SENT]},
            {"type": "message", "role": "assistant", "content": "On it."},
            call_item("refund", '{"id": "A77"}', call_id="c1"),
            call_item("look", call_id="c2"),
            {"type": "function_call_output", "call_id": "c1", "output": "Error: no"},
            {"type": "function_call_output", "call_id": "c2", "output": seen},
            {"role": "user", "content": "Thanks."},
        ],
    }
    check_responses(sent.json)


def test_what_is_not_set_is_not_sent():
    assert set(json.loads(body())) == {"model", "stream", "store", "include", "input"}


def test_each_body_extends_the_one_before_even_after_a_trip_through_a_store():
    turns = [Message.user("Go.")]
    for step in range(3):
        previous = body(*turns, system="Be brief.")
        turns = msgspec.json.decode(msgspec.json.encode(turns, order="sorted"), type=list[Message])
        thought = Reasoning("Hm.", "here", {"id": "rs", "encrypted_content": "c2ln"})
        call = ToolCall(f"c{step}", "look", "{}", "here", {"id": "fc"})
        turns += [Message.assistant(thought, call), Message.user(ToolResult(call.id, "é"))]
        assert body(*turns, system="Be brief.").startswith(previous.removesuffix(b"]}") + b",")


def test_nothing_empty_or_broken_is_sent():
    call, result = ToolCall("a b" * 20, "a.b", '{"id": "A'), ToolResult("a b" * 20, "\ud83d")
    sent = items(
        Message.user(" "), Message.assistant(), Message.assistant(" ", call), Message.user(result, "")
    )
    assert [item.get("content") for item in sent] == ["(empty message)", "(no reply)", None, None]
    assert (sent[2]["name"], sent[2]["arguments"], sent[3]["output"]) == ("a_b", "{}", "\\ud83d")
    assert sent[2]["call_id"] == sent[3]["call_id"]
    assert len(sent[2]["call_id"]) <= 40


async def test_reasoning_goes_back_with_the_items_that_followed_it(server, responses_model):
    calls = [call_item("look", id=f"fc_{number}", call_id=f"c{number}") for number in range(2)]
    turn = await written(
        server, responses_model, THOUGHT, message_item("Wait.", id="m", phase="commentary"), *calls
    )
    content = [{"type": "output_text", "text": "Wait.", "annotations": []}]
    message = message_item(
        "", id="m", phase="commentary", role="assistant", status="completed", content=content
    )
    assert await sent_back(server, responses_model, turn) == [THOUGHT, message, *calls]

    other = ResponsesModel("large", base_url=server.url)
    assert await sent_back(server, other, turn) == [
        {"type": "message", "role": "assistant", "content": "Wait."},
        call_item("look", call_id="c0"),
        call_item("look", call_id="c1"),
    ]


@pytest.mark.parametrize("after", [(), (message_item(" ", id="m"),)])
async def test_reasoning_that_nothing_followed_is_left_out(server, responses_model, after):
    turn = await written(server, responses_model, THOUGHT, *after, status="incomplete")
    assert [item["type"] for item in await sent_back(server, responses_model, turn)] == ["message"]


async def test_an_item_goes_back_without_its_id_if_its_reasoning_cannot(server, responses_model):
    bare = {**THOUGHT, "encrypted_content": None}
    turn = await written(server, responses_model, bare, call_item("look", id="fc", call_id="c"))
    assert await sent_back(server, responses_model, turn) == [call_item("look", call_id="c")]


async def test_a_call_goes_back_without_its_id_if_its_reasoning_was_masked(server, responses_model):
    calls = [call_item("look", id=f"fc_{number}", call_id=f"c{number}") for number in range(2)]
    first, call, _, other = (
        await written(server, responses_model, THOUGHT, calls[0], {**THOUGHT, "id": "rs_2"}, calls[1])
    ).parts
    sent = await sent_back(server, responses_model, Message.assistant(first, call, Reasoning("***"), other))
    assert sent == [THOUGHT, calls[0], call_item("look", call_id="c1")]


async def test_an_open_models_reasoning_goes_back_as_text(server, responses_model):
    thought = {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]}
    turn = await written(server, responses_model, thought, call_item("look", call_id="c"))
    assert await sent_back(server, responses_model, turn) == [thought, call_item("look", call_id="c")]


async def test_reasoning_that_the_server_cannot_decrypt_is_left_out(server, responses_model):
    turn = await written(server, responses_model, THOUGHT, call_item("look", id="fc", call_id="c"))
    server.script(error(400, "The encrypted content gAAA could not be verified."))
    assert await sent_back(server, responses_model, turn) == [call_item("look", call_id="c")]


@pytest.mark.parametrize(
    ("words", "field"),
    [
        ("Encrypted content is not supported with this model.", b'"include"'),
        ("Your organization must be verified to generate reasoning summaries.", b'"summary"'),
    ],
)
async def test_an_extra_that_is_refused_is_not_asked_for_again(server, responses_model, words, field):
    server.script(error(400, words))
    for _ in range(2):
        await ask(responses_model, reasoning_effort="low")
    assert [field in sent.body for sent in server.requests] == [True, False, False]


async def test_a_server_that_keeps_refusing_is_not_asked_for_ever(server, responses_model):
    server.default = error(400, "Encrypted content could not be verified, and is not supported.")
    assert (await fault_of(responses_model)).kind == "fatal"
    assert len(server.requests) == 3
