"""Reasoning tokens, cached tokens and cost, in each server's own words."""

import pytest

from stepwell import Agent
from stepwell.models import ChatCompletionsModel, Usage
from tests.models.helpers import ask
from tests.support.model_server import DONE, chunk, message_item, response_stream, stream


def counted(**counts):
    counts = {"prompt_tokens": 90, "completion_tokens": 20, **counts}
    return stream(chunk("stop", content="Hi"), {"usage": counts}, DONE)


@pytest.mark.parametrize(
    ("counts", "read"),
    [
        ({"completion_tokens_details": {"reasoning_tokens": 8}}, Usage(90, 20, reasoning_tokens=8)),
        ({"completion_tokens_details": {"reasoning_tokens": 21}}, Usage(90, 20, reasoning_tokens=20)),
        ({"total_tokens": 140}, Usage(90, 50, reasoning_tokens=30)),
        ({"num_cached_tokens": 32}, Usage(90, 20, 32)),
        ({"cached_tokens": 32}, Usage(90, 20, 32)),
        ({"cost": 0.5, "cost_details": {"upstream_inference_cost": 0.5}}, Usage(90, 20, cost=0.5)),
        (
            {"cost": 0.5, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}},
            Usage(90, 20, cost=2.5),
        ),
        ({"cost": 0, "is_byok": True}, Usage(90, 20)),
        ({"cost": {"total_cost": 0.25}}, Usage(90, 20, cost=0.25)),
        *(({"cost": odd}, Usage(90, 20)) for odd in (-1, "free", True, float("nan"), float("inf"))),
    ],
)
async def test_chat_usage(server, model, counts, read):
    server.script(counted(**counts))
    assert (await ask(model)).usage == read


async def test_the_servers_cost_reaches_the_run_unless_the_model_has_a_price_of_its_own(server, model):
    class Negotiated(ChatCompletionsModel):
        def price(self, usage):
            return 0.125

    server.default = counted(cost=0.5)
    for each, cost in ((model, 0.5), (Negotiated("a", base_url=server.url), 0.125)):
        assert (await Agent(each).run("Hi", store=":memory:")).usage.cost == cost


async def test_xais_answer_is_complete_although_its_reasoning_passed_the_limit(server, responses_model):
    counts = {"input_tokens": 9, "output_tokens": 200, "output_tokens_details": {"reasoning_tokens": 190}}
    server.script(response_stream(message_item("Hi"), usage={**counts, "cost_in_usd_ticks": 5 * 10**9}))
    reply = await ask(responses_model, max_tokens=16)
    assert (reply.finish, reply.usage) == ("complete", Usage(9, 200, cost=0.5, reasoning_tokens=190))
