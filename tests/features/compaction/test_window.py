"""Where the window's size comes from, and that no request is over it."""

import random

import pytest

from stepwell import Agent, Message, Runtime
from stepwell.kernel.format.messages import Image
from stepwell.kernel.format.model import ModelReply, ModelSettings, Usage
from stepwell.kernel.records import Compacted, Trimmed
from stepwell.testing import call
from tests.support.agents import records
from tests.support.windows import TASK, Windowed, agent_on, chatter, fetch, fetches, prose, said, tokens


@pytest.mark.parametrize(
    ("own", "given", "size"), [(3000, None, 3000), (3000, 6000, 6000), (None, 2000, 2000)]
)
async def test_the_agents_window_comes_before_the_models(own, given, size):
    model = Windowed(*chatter(40), "done")
    model.context_window = own
    await agent_on(model, given).run(TASK)
    assert 0.7 * size < max(map(tokens, model.turns)) <= size * 7 / 8


async def test_a_model_of_which_nothing_is_known_gets_128000_tokens():
    model = Windowed(*chatter(16, 5000), "done")
    await agent_on(model, None).run(TASK)
    assert 100_000 < max(map(tokens, model.turns)) <= 112_000


async def test_room_is_left_for_the_longest_reply():
    model = Windowed(*chatter(30), "done")
    await agent_on(model, settings=ModelSettings(max_tokens=1500)).run(TASK)
    assert max(map(tokens, model.turns)) <= 2500


@pytest.mark.parametrize("density", [0.5, 2.0])
async def test_the_providers_count_corrects_the_estimate(density):
    model = Windowed(*chatter(60), "done", window=8000, density=density)
    await agent_on(model, 8000).run(TASK)
    assert (max(map(tokens, model.turns)) * density > 6000, model.refused) == (True, [])


async def test_turns_that_the_provider_never_counted_get_no_discount_in_a_compaction():
    """This provider counts the instructions at a fraction of the estimate, and the turns in full."""
    instructions, sizes = "1" * 2000, []
    steps = [*chatter(3, 300), *chatter(1, 2600), "done"]

    class Uneven(Windowed):
        async def respond(self, request, on_delta):
            reply = await super().respond(request, on_delta)
            sizes.append(size := tokens(request) - 1800 * (instructions in request.system))
            return ModelReply(reply.message, Usage(size, 10))

    result = await agent_on(Uneven(*steps), 4000, instructions=instructions).run(TASK)
    assert result.output == "done"
    assert max(sizes) <= 3500


async def test_a_window_that_an_overflow_names_is_kept_for_later_runs():
    model = Windowed(*chatter(30), "first", *chatter(30), "second", window=3000)
    for answer in ("first", "second"):
        assert (await agent_on(model, 100_000).run(TASK, thread="t")).output == answer
    assert len(model.refused) == 1


async def test_an_overflow_that_names_no_window_is_met_by_a_guess():
    model = Windowed(*chatter(60), "done", window=3000, names_window=False)
    assert (await agent_on(model, 100_000).run(TASK)).output == "done"
    assert len(model.refused) == 1


@pytest.mark.parametrize("names_window", [True, False])
async def test_one_result_far_over_the_real_window_is_cut_to_fit(names_window):
    model = Windowed(*fetches(1, 7000), "done", window=3000, names_window=names_window)
    assert (await agent_on(model, 100_000).run(TASK)).output == "done"


async def test_a_server_that_refuses_everything_ends_the_run():
    model = Windowed("done", window=0, names_window=False)
    assert (await agent_on(model, 100_000).run(prose(5000))).status == "failed"
    assert len(model.refused) <= 10


async def test_instructions_that_fill_the_window_are_a_clear_error_and_no_call():
    model = Windowed("done")
    result = await agent_on(model, instructions=prose(3000)).run(TASK, thread="t")
    assert (result.reason.value, model.turns) == ("context_limit", [])
    assert "instructions, tools" in result.error
    assert "window of 4,000" in result.error
    assert (await agent_on(model).run("Again.", thread="t")).output == "done"


async def test_instructions_over_a_window_that_only_the_server_knows_are_the_same_error():
    result = await agent_on(Windowed("done", window=3000), None, instructions=prose(3000)).run(TASK)
    assert (result.reason.value, "instructions, tools" in result.error) == ("context_limit", True)


async def test_the_smallest_window_that_an_agent_takes_can_be_compacted():
    model = Windowed(*fetches(1, 500), *chatter(30, 20), "done", window=1000)
    assert (await agent_on(model, 1000).run(TASK)).output == "done"


async def test_a_fallback_with_a_smaller_window_is_sent_less():
    first, spare = Windowed(*chatter(30), lambda request: 1 / 0), Windowed("done", window=3000)
    spare.name, spare.context_window = "spare", 3000
    assert (await Agent(first, tools=[fetch], fallback_models=[spare]).run(TASK)).output == "done"
    assert spare.refused == []


def random_reply(dice, window):
    size = dice.choice([5, 40, 40, window // 20, window // 5])
    match dice.randrange(10):
        case 0:
            return prose(size)
        case 1:
            return ModelReply(Message.assistant(prose(size)), finish="truncated")
        case 2:
            return fetches(dice.randint(2, window // 400), size)
        case 3:
            return fetches(1, window * 2)
        case 4:
            return call("search_this_thread", **dice.choice([{"query": "river"}, {"turn": 1}]))
        case 5:
            return call("no_such_tool", text="字" * size)
    return [prose(size), *fetches(1, dice.choice([5, size]))]


@pytest.mark.parametrize("seed", range(20))
async def test_whatever_happens_every_request_is_valid_and_fits(seed):
    dice = random.Random(seed)
    window = dice.choice([2000, 4000, 8000])
    model = Windowed(
        lambda request: random_reply(dice, window) if request.turn < 70 else "done",
        window=window,
        density=dice.choice([0.6, 1.0]),
        summary=lambda request: dice.choice(["", "Fine.", prose(window)]),
    )
    number = 0
    while len(model.turns) < 70:  # A new runtime for each run, so each is restored from the store.
        number += 1
        task, before = f"Task{number}x is to count.", len(model.turns)
        extra = dice.choice([[], [], [prose(window)], [prose(10_000)], [Image("data:image/png;base64,AAAA")]])
        result = await agent_on(model, window).run(Message.user(task, *extra), thread="t")
        assert result.status == "completed" or result.reason.value == "truncated", result.error
        assert all(task in said(request) for request in model.turns[before:])
    assert model.refused == []
    assert await records("t", Compacted | Trimmed)
    async with Runtime() as runtime:
        assert await runtime.verify() == []
