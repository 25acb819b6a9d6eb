"""A guard that is deployed during a wait sees the call, and what one refused is not remembered."""

import pytest

from stepwell import ActionResult, Agent, Context, LongTermMemory, Runtime
from stepwell.guards import Ask, Guard, Refuse
from stepwell.testing import FunctionModel, call
from tests.support.runs import approve
from tests.support.teams import Ledger, scripted

PAY = call("pay", order="A77")


def saying(verdict):
    return lambda arguments: verdict


@pytest.mark.parametrize("is_deployed", [False, True])
async def test_a_call_that_waited_is_shown_to_a_new_guard_and_not_again_to_the_old(path, is_deployed):
    paid, seen = [], []

    def pay(ctx: Context, order: str):
        return paid.append(order) if ctx.approved else ActionResult.need_approval("Sure?")

    def is_noted(arguments):
        return not seen.append(arguments)

    def release(*checks):
        return scripted(
            "desk", PAY, "Done.", tools=[pay], capabilities=[Guard(x, on="tool_call") for x in checks]
        )

    waiting = await release(is_noted).run("Pay.", store=path)
    await release(is_noted, *[lambda arguments: False] * is_deployed).run(
        decisions=approve(waiting), store=path
    )
    assert (paid, len(seen)) == ([] if is_deployed else ["A77"], 1)


async def test_a_new_guard_does_not_get_the_pass_of_its_namesake(path):
    def release(*verdicts):
        guards = [Guard(saying(x), on="tool_call") for x in verdicts]
        return scripted("desk", PAY, "Done.", tools=[ledger.pay], capabilities=guards)

    ledger = Ledger()
    waiting = await release(Ask("Large.")).run("Pay.", store=path)
    result = await release(Refuse("Sanctioned."), Ask("Large.")).run(decisions=approve(waiting), store=path)
    assert (result.status, ledger.paid) == ("completed", [])


async def test_a_refused_answer_is_not_copied_to_long_term_memory(path):
    def reply(request):
        first = ["The code is ZEBRA.", "The code is secret."]
        return "Summary." if request.purpose == "summary" else (first[request.turn :] or ["filler " * 300])[0]

    guard = Guard(lambda text: "ZEBRA" not in text, on="answer")
    agent = Agent(
        FunctionModel(reply), capabilities=[guard], context_window=4000, memory=LongTermMemory("ann")
    )
    async with Runtime(agent, store=path) as runtime:
        for number in range(13):
            await runtime.run(f"Question {number}.", thread="t")
        assert [x.content for x in await runtime.memory("ann").recall("code zebra")] == [
            "The code is secret."
        ]
