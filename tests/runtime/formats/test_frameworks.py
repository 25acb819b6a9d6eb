"""Conversations that other frameworks saved, each from an agent with real tools and a scripted model.

pydantic_ai.json     `result.all_messages_json()`, pydantic-ai-slim 2.82.0
openai_agents.json   `await SQLiteSession(...).get_items()`, openai-agents 0.28.0
langgraph.json       `convert_to_openai_messages` of a checkpoint, langgraph 1.3.6 and langchain-core 1.9.6
"""

import json
from pathlib import Path

import pytest

from stepwell import Agent, Context, Image, Message, Runtime, tool
from stepwell.errors import UsageError
from stepwell.models import Reasoning, ToolResult
from stepwell.runtime.formats import read_messages
from stepwell.testing import ScriptedModel, call, crash_test_async

SAMPLES = Path(__file__).parents[2] / "fixtures" / "conversations"
PNG = Image("data:image/png;base64,iVBOR/v//g==")
CALLS = {
    "pydantic_ai": ["find_order", "find_order", "find_order", "photo", "refund", "final_result"],
    "openai_agents": ["find_order", "find_order", "transfer_to_billing", "refund"],
    "langgraph": ["find_order", "find_order", "refund", "find_order", "find_order"],
}


def sample(name):
    return json.loads((SAMPLES / f"{name}.json").read_text("utf-8"))


def request(*parts):
    return {"kind": "request", "parts": list(parts)}


def returned(content, kind="tool-return"):
    return {"part_kind": kind, "tool_name": "look", "tool_call_id": "c1", "content": content}


async def brought(name):
    async with Runtime(store=":memory:") as runtime:
        assert await runtime.add_messages("old", sample(name))
        assert await runtime.add_messages("old", sample(name)) == 0
        return (await runtime.snapshot("old")).messages


@pytest.mark.parametrize("name", CALLS)
async def test_every_call_is_brought_once_with_its_result(name):
    turns = await brought(name)
    calls = [made for turn in turns for made in turn.calls]
    results = [result for turn in turns for result in turn.results]
    assert [turn.text for turn in turns[:2]] == ["Where is order A77?", "Let me look."]
    assert [made.name for made in calls] == CALLS[name]
    assert json.loads(calls[1].arguments) == {"order": 78}
    assert [result.call_id for result in results] == [made.id for made in calls]
    assert not any("may not have run" in result.text for result in results)


@pytest.mark.parametrize("name", CALLS)
async def test_a_conversation_goes_on_through_any_crash_and_no_old_call_runs(name):
    turns, paid = await brought(name), {}

    @tool(effect="idempotent")
    def refund(ctx: Context, order_id: str) -> None:
        paid[ctx.idempotency_key] = order_id

    def check(result):
        assert (result.output, list(paid.values())) == ("Done.", ["B12"])

    past = ["" for turn in turns if turn.role == "assistant"]
    agent = Agent(ScriptedModel([*past, call("refund", order_id="B12"), "Done."]), tools=[refund])
    async with Runtime(agent, store=":memory:") as runtime:
        await runtime.add_messages("old", sample(name))
        check(await runtime.run("Refund B12.", thread="old"))
    await crash_test_async(agent, [*turns, "Refund B12."], setup=paid.clear, check=check)


async def test_a_scripted_model_says_that_added_turns_count():
    async with Runtime(Agent(ScriptedModel(["Hello."])), store=":memory:") as runtime:
        await runtime.add_messages("old", sample("openai_agents"))
        result = await runtime.run("Hi.", thread="old")
    assert "Give it 6: one for each model turn of the thread, added history included" in result.error


async def test_pydantic_ai_keeps_its_thinking_images_and_failures(caplog):
    turns = await brought("pydantic_ai")
    results = [result for turn in turns for result in turn.results]
    assert turns[1].parts[0] == Reasoning("Look it up.")
    assert turns[6].parts[1:] == (Image("https://example.com/box.png"), PNG)
    assert [result.is_error for result in results] == [True, True, False, False, True, False]
    assert json.loads(results[2].text) == {"status": "shipped", "euros": 90}
    assert (results[3].text, results[3].images) == ("As packed:", (PNG,))
    assert "Left out 1 system" in caplog.text


@pytest.mark.parametrize(
    ("part", "read"),
    [
        (returned("Again.", "retry-prompt"), [ToolResult("c1", "Again.", is_error=True)]),
        ({**returned("Again.", "retry-prompt"), "tool_name": None}, ["Again."]),
        (returned(["a", {"kind": "book"}]), [ToolResult("c1", '["a",{"kind":"book"}]')]),
        ({"part_kind": "user-prompt", "content": ["Hi", {"kind": "cache-point"}]}, ["Hi"]),
        ({"part_kind": "user-prompt", "content": [{"kind": "text-content", "content": "Hi"}]}, ["Hi"]),
        ({"part_kind": "tool-availability-delta"}, []),
    ],
)
def test_other_parts_of_pydantic_ai(part, read):
    assert read_messages([request(part)]) == [Message.user(one) for one in read]


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        (request({"part_kind": "builtin-tool-call"}), "not 'builtin-tool-call'"),
        (request({"part_kind": "user-prompt", "content": [{"kind": "audio-url"}]}), "not 'audio-url'"),
        (request(returned({"kind": "uploaded-file", "file_id": "f"})), "not 'uploaded-file'"),
        ({"type": "human", "content": "Hi"}, "convert_to_openai_messages"),
        ({"lc": 1, "type": "constructor", "kwargs": {}}, "convert_to_openai_messages"),
        ({"role": "assistant", "content": [{"type": "tool_call"}]}, "not 'tool_call'"),
    ],
)
def test_what_cannot_be_brought_is_refused_by_the_index_of_its_message(item, cause):
    with pytest.raises(UsageError, match=f"index 1 .*{cause}"):
        read_messages([sample("pydantic_ai")[1], item])
