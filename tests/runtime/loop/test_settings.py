"""The settings that the kernel itself acts on."""

import pytest

from stepwell import Agent, ModelSettings, Overrides, Runtime
from stepwell.models import ModelError, ModelFault, Usage
from stepwell.testing import FunctionModel, call
from tests.support.agents import Script, store_with_set_clock
from tests.support.windows import Windowed, agent_on, chatter, fetch


@pytest.mark.parametrize("choice", ["required", "fetch"])
async def test_a_forced_choice_holds_until_the_run_has_made_a_call(choice):
    model = Script(*[call("fetch", number=1, words=1), "Done."] * 2)
    agent = Agent(model, tools=[fetch], settings=ModelSettings(tool_choice=choice))
    for _ in range(2):
        await agent.run("Go.", thread="t")
    assert [request.settings.tool_choice for request in model.requests] == [choice, None] * 2


async def test_a_choice_of_no_tool_fails_the_run():
    result = await Agent(Script(), tools=[fetch]).run("Go.", overrides=Overrides(tool_choice="fetsh"))
    assert "names no tool" in result.error


async def test_a_summary_is_not_forced_to_call_or_stopped_early():
    model = Windowed(*chatter(30), "Done.")
    await agent_on(model, 2000, settings=ModelSettings(tool_choice="required", stop="END", seed=1)).run("Go.")
    settings = model.summaries[0].settings
    assert (model.turns[0].settings.stop, settings.tool_choice, settings.stop, settings.seed) == (
        ("END",),
        None,
        None,
        1,
    )


def test_reasoning_tokens_add_up():
    assert (Usage(reasoning_tokens=2) + Usage(reasoning_tokens=3)).reasoning_tokens == 5


async def test_a_rate_limit_with_no_hint_is_waited_out_for_over_a_minute():
    store = store_with_set_clock()
    opens_at, asked = store.clock.seconds + 75, []

    def reply(request):
        asked.append(store.clock.seconds)
        if store.clock.seconds < opens_at:
            raise ModelError(ModelFault("throttled", "Too many requests."))
        return "Done."

    async with Runtime(Agent(FunctionModel(reply), name="a"), store=store) as runtime:
        run_id = await runtime.submit("Go.", thread="t")
        while not (await runtime.runs(id=run_id))[0].ended_seq:
            await runtime.work(until_idle=True)
            store.clock.seconds += 1
        assert (await runtime.result(run_id)).output == "Done."
    assert len(asked) <= 7
