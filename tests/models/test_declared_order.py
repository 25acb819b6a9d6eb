"""A model fills in properties in the order in which it reads them, so every format keeps the declared one."""

import json
from decimal import Decimal
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field

from stepwell import Agent, ModelSettings
from stepwell.models import AnthropicModel, ChatCompletionsModel, ResponsesModel
from stepwell.models.anthropic.schemas import output_schema
from stepwell.models.wire.encoding import encode_json, schema_json
from stepwell.models.wire.schemas import object_schema
from tests.support.model_server import API_KEY, Reply, message_item, response_stream, whole

ANSWER = '{"steps": [], "answer": 42}'


class Step(BaseModel):
    why: str = ""
    action: str


class Solution(BaseModel):
    thought: str = ""
    steps: list[Step]
    answer: int


def submit(thought: str = "", *, steps: list[Step], answer: int) -> None: ...


def orders(value):
    if isinstance(value, list):
        return [order for item in value for order in orders(item)]
    if not isinstance(value, dict):
        return []
    return [*([list(value["properties"])] if "properties" in value else []), *orders(list(value.values()))]


def connect(server, kind, is_native):
    options = {"base_url": server.url, "api_key": API_KEY}
    if kind == "anthropic":
        server.default = whole({"content": [{"type": "text", "text": ANSWER}], "stop_reason": "end_turn"})
        model = AnthropicModel("claude-opus-5", **options)
        model.supports_output = lambda schema: is_native
        return model
    if kind == "responses":
        server.default = response_stream(message_item(ANSWER))
        return ResponsesModel("small", native_output=is_native, **options)
    server.default = ANSWER
    return ChatCompletionsModel("small", provider=kind, native_output=is_native, **options)


@pytest.mark.parametrize("asked_as", ["tool", "final_answer", "native"])
@pytest.mark.parametrize("kind", ["openai", "gemini", "responses", "anthropic"])
async def test_properties_are_sent_in_the_declared_order_also_from_the_journal(server, kind, asked_as):
    declared = {"tools": [submit]} if asked_as == "tool" else {"output_type": Solution}
    for _ in range(2):
        agent = Agent(connect(server, kind, asked_as == "native"), **declared)
        assert (await agent.run("Solve it.", thread="t")).status == "completed"
    assert len(server.requests) == 2
    for request in server.requests:
        assert sorted(orders(request.json)) == [["thought", "steps", "answer"], ["why", "action"]]


def test_the_order_of_other_keys_does_not_change_the_bytes():
    def schema(order):
        field = order({"type": "object", "default": {"properties": order({"b": 1, "a": 2})}})
        definitions = order({"properties": field, "A": field})
        return order({"properties": {"z": field, "default": field}, "$defs": definitions, "type": "object"})

    one, other = (schema(order) for order in (dict, lambda keys: dict(reversed(keys.items()))))
    assert encode_json(schema_json(one)) == encode_json(schema_json(other))
    assert json.loads(encode_json(schema_json(one))) == one


def test_a_union_at_the_root_keeps_the_order():
    merged = object_schema({"allOf": [Solution.model_json_schema(), Step.model_json_schema()]})
    assert list(merged["properties"]) == ["thought", "steps", "answer", "why", "action"]
    assert merged["required"] == ["steps", "answer", "action"]


def test_claude_must_fill_in_what_comes_before_a_required_property():
    class Noted(Solution):
        id: UUID = Field(default_factory=uuid4)
        sure: bool
        note: str = ""

    assert output_schema(Noted.model_json_schema())["required"] == ["thought", "steps", "answer", "sure"]


async def test_a_whole_reply_from_anthropic_keeps_the_digits_of_a_call(server):
    paid = []

    def pay(amounts: list[Decimal]):
        paid.extend(map(str, amounts))

    amounts = b"[19.90, 1.123456789012345678]"
    block = b'{"type": "tool_use", "id": "a", "name": "pay", "input": {"amounts": %s}}' % amounts
    body = b'{"content": [%s], "stop_reason": "tool_use"}' % block
    model = connect(server, "anthropic", False)
    server.script(Reply((body,), headers={"Content-Type": "application/json"}))
    await Agent(model, tools=[pay], settings=ModelSettings(stream=False)).run("Pay.")
    assert paid == ["19.90", "1.123456789012345678"]
