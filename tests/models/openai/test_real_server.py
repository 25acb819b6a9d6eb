"""Both of OpenAI's formats against llama.cpp. Few calls, as each takes seconds."""

import json

import pytest

from stepwell.models import ChatCompletionsModel, Message, ModelError, ResponsesModel, ToolResult, ToolSchema
from tests.models.helpers import ask_and_listen

pytestmark = pytest.mark.timeout(1200)  # The first run downloads the model.

ORDER = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
OPTIONS = {
    "system": "You are a support agent for a shop.",
    "tools": (ToolSchema("refund_order", "Refund an order.", ORDER),),
    "temperature": 0,
}


async def ask(model, *turns, **options):
    try:
        return await ask_and_listen(model, *turns, **OPTIONS, **options)
    except ModelError as error:
        if error.fault.kind != "stale":  # llama.cpp drops connections, and the kernel would ask again.
            raise
        return await ask(model, *turns, **options)


@pytest.mark.parametrize("kind", [ChatCompletionsModel, ResponsesModel])
@pytest.mark.xdist_group("real_model")
async def test_a_call_its_answer_and_an_overflow(real_server, kind):
    model = kind("smollm2", base_url=real_server.url, api_key=real_server.api_key)
    question = Message.user("Can you refund my order A77?")
    asking = await ask(model, question, max_tokens=80)
    (call,) = asking.message.calls
    assert (asking.finish, call.name) == ("complete", "refund_order")
    assert json.loads(call.arguments) == {"order_id": "A77"}

    result = Message.user(ToolResult(call.id, "Refunded $42.00 for order A77."))
    for streamed in (True, False):
        answer = await ask(model, question, asking.message, result, stream=streamed, max_tokens=3)
        assert (answer.finish, bool(answer.message.text)) == ("truncated", True)
        assert answer.usage.cached_tokens >= asking.usage.input_tokens, "the prompt's prefix changed"

    with pytest.raises(ModelError) as caught:
        await ask(model, Message.user("word " * 20_000))
    assert caught.value.fault.kind == "overflow"
