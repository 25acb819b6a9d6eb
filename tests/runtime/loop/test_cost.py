"""Every model here is scripted."""

import math

import pytest

from stepwell import Agent, Approve, Limits, Overrides, StreamRule
from stepwell.events import ModelReplied
from stepwell.models import ModelError, ModelFault, Usage
from stepwell.testing import call
from tests.support.agents import records
from tests.support.model_server import ModelServer
from tests.support.streaming import Streamer, finished

USAGE = Usage(900, 100)


class Priced(Streamer):
    def price(self, usage):
        return usage.total_tokens / 1000


async def look(page: int):
    return page


def looking(steps):
    return [finished("complete", call("look", page=page), usage=USAGE) for page in range(steps)]


async def test_each_call_is_priced_in_the_journal_and_the_run_adds_them_up():
    model = Priced(*looking(2), finished("complete", "Done.", usage=Usage(400, 100)))
    result = await Agent(model, tools=[look]).run("Go.", thread="t")
    assert [reply.usage.cost for reply in await records("t", ModelReplied)] == [1, 1, 0.5]
    assert result.usage.cost == 2.5


async def test_a_listed_model_is_priced_from_the_table(monkeypatch):
    with ModelServer("Hello.") as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        result = await Agent("openai-chat:gpt-4o", limits=Limits(cost=1)).run("Hi.")
    assert result.usage.cost == pytest.approx((10 * 2.5 + 5 * 10) / 1e6)


async def test_the_limit_holds_and_a_higher_one_continues_the_run():
    model = Priced(*looking(3), "Done.")
    agent = Agent(model, tools=[look], limits=Limits(cost=1.5))
    result = await agent.run("Go.", thread="t")
    assert (result.reason, result.usage.cost) == ("cost_limit", 2)
    result = await agent.run(thread="t", continue_run_id=result.run_id)
    assert (result.reason, len(model.requests)) == ("cost_limit", 2)
    result = await agent.run(thread="t", continue_run_id=result.run_id, limits=Limits(cost=9))
    assert result.output == "Done."
    assert result.usage.cost > 3


@pytest.mark.parametrize(
    ("declared", "requested"),
    [
        ({"model": Streamer("Hi.", name="unknown"), "limits": Limits(cost=1)}, {}),
        ({"model": lambda ctx: Streamer("Hi.", name="unknown")}, {"limits": Limits(cost=1)}),
        ({"fallback_models": [Streamer("Hi.", name="unknown")], "limits": Limits(cost=1)}, {}),
        ({"limits": Limits(cost=1)}, {"overrides": Overrides(model="openai:unknown")}),
        ({}, {"overrides": Overrides(fallback_models=["openai:unknown"]), "limits": Limits(cost=1)}),
    ],
)
async def test_a_limit_on_an_unknown_price_is_an_error_before_any_call(declared, requested, monkeypatch):
    model = Priced("Hi.")
    with ModelServer() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        result = await Agent(**{"model": model} | declared).run("Go.", **requested)
    assert (result.reason, model.requests, server.requests) == ("agent_error", [], [])
    assert "unknown is not known" in result.error


async def test_with_no_limit_an_unknown_price_is_none_and_not_zero():
    assert (await Agent(Streamer("Hi.")).run("Go.")).usage.cost is None


async def test_a_fallback_is_priced_at_its_own_rate():
    first = Streamer(ModelError(ModelFault("fatal", "Down.")), name="local")
    agent = Agent(first, fallback_models=[Priced(finished("complete", "Hi.", usage=USAGE))])
    assert (await agent.run("Go.")).usage.cost == 1


async def test_missing_usage_is_not_free():
    result = await Agent(Priced("word " * 100)).run("Go.")
    assert result.usage.output_tokens >= 100
    assert result.usage.cost == result.usage.total_tokens / 1000


@pytest.mark.parametrize("amount", [math.nan, -1.0, None])
async def test_a_price_that_is_no_amount_is_not_free(amount):
    model = Priced(*looking(3), "Done.")
    model.price = lambda usage: amount
    result = await Agent(model, tools=[look], limits=Limits(cost=1)).run("Go.")
    assert (result.status, len(model.requests)) == ("failed", 1)


async def test_an_attempt_that_fails_after_it_has_streamed_is_not_free():
    model = Priced(["word " * 1000, ModelError(ModelFault("fatal", "Dropped."))], size=500)
    assert ((await Agent(model).run("Go.")).usage.cost or 0) >= 1


async def test_a_discarded_reply_counts_against_the_limit():
    model = Priced("word " * 1000 + "bad", size=500)
    agent = Agent(model, stream_rules=[StreamRule("bad", "retry", guidance="No.")], limits=Limits(cost=1))
    assert ((await agent.run("Go.")).reason, len(model.requests)) == ("cost_limit", 1)


async def test_a_paused_reply_is_counted_once():
    agent = Agent(Priced(finished("complete", "bad", usage=USAGE)), stream_rules=[StreamRule("bad", "pause")])
    waiting = await agent.run("Go.")
    assert waiting.usage.cost == (await agent.run(decisions=[Approve(waiting.pending[0].id)])).usage.cost == 1


async def test_a_continued_run_gives_its_caller_the_total_and_a_handler_only_its_own_share():
    billed, model = [], Priced(*looking(1), finished("complete", "Done.", usage=USAGE))
    agent = Agent(model, tools=[look], on_finished=lambda result: billed.append(result.usage.cost))
    stopped = await agent.run("Go.", thread="t", limits=Limits(cost=0.5))
    result = await agent.run(continue_run_id=stopped.run_id, limits=Limits(cost=5))
    assert (result.usage.cost, result.earlier_usage.cost, billed) == (2, 1, [1, 1])
    assert await agent.run(thread="t") == result
