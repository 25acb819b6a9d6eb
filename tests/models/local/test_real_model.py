import http.client
import json
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from stepwell.models import Message, ToolResult, ToolSchema, resolve
from stepwell.models.local.weights import DEFAULT_REPOSITORY
from tests.models.helpers import ask, fault_of

pytest.importorskip("xllamacpp", reason="needs the local extra")

ORDER = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
OPTIONS = {
    "system": "You are a support agent for a shop.",
    "tools": (ToolSchema("refund_order", "Refund an order.", ORDER),),
    "temperature": 0,
    "max_tokens": 80,
}


@pytest.mark.xdist_group("real_model")
@pytest.mark.timeout(1200)  # The first run downloads the model.
async def test_smollm2_refunds_two_orders_on_one_thread():
    model = resolve(f"local:{DEFAULT_REPOSITORY}")
    turns = []
    for order, amount in (("A77", "$42.00"), ("B12", "$18.50")):
        turns.append(Message.user(f"Can you refund my order {order}?"))
        asking = await ask(model, *turns, **OPTIONS)
        (call,) = asking.message.calls
        assert (call.name, json.loads(call.arguments)) == ("refund_order", {"order_id": order})
        turns += [asking.message, Message.user(ToolResult(call.id, f"Refunded {amount} for order {order}."))]
        answer = await ask(model, *turns, **OPTIONS)
        assert (answer.finish, answer.message.calls) == ("complete", [])
        assert order in answer.message.text
        assert amount in answer.message.text
        assert answer.usage.cached_tokens >= asking.usage.input_tokens, "the prompt's prefix changed"
        turns.append(answer.message)

    assert (await fault_of(model, Message.user("word " * 20_000))).kind == "overflow"

    address = urlsplit((await model._endpoint()).url)
    with closing(http.client.HTTPConnection(address.hostname, address.port)) as keyless:
        keyless.request("POST", "/v1/chat/completions", "{}")
        assert keyless.getresponse().status == 401
