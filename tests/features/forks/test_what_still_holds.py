"""A fork sheds no rule, lock or reason to ask that held for its source."""

import pytest

from stepwell import Agent, Deny, Milestone, Rule, Runtime, Success, Verifier, tool
from stepwell.errors import UsageError
from stepwell.events import RunEnded
from stepwell.testing import FunctionModel, call
from tests.support.runs import Gate, collect, records
from tests.support.teams import Ledger, latest, scripted

pytestmark = pytest.mark.usefixtures("journals_verify")


def obedient(name, **options):
    """Its model calls the tool that the user's last word names."""

    def reply(request):
        word = request.messages[-1].text.rpartition(" ")[2]
        arguments = {"pay": {"order": "A77"}, "payer": {"task": "Now pay"}}
        return (
            call(word, **arguments.get(word, {}))
            if word in [x.name for x in request.tools]
            else latest(request)
        )

    return Agent(FunctionModel(reply), name=name, **options)


@pytest.mark.parametrize("forks", [1, 2])
@pytest.mark.parametrize("message", ["Now pay", "Ask the payer"])
async def test_a_fork_of_a_child_is_held_to_the_rules_above_it(path, message, forks):
    ledger, lower = Ledger(), tool(lambda: Success({"risk": "low"}), name="lower")
    assess = tool(lambda: Success({"risk": "high"}), name="assess")
    clerk = obedient("clerk", tools=[ledger.pay, lower], subagents=[obedient("payer", tools=[ledger.pay])])
    risky = Rule.ask("pay", when=lambda ctx, arguments: ctx.working_set["risk"] == "high")
    replies = call("assess"), call("clerk", task="Now lower"), "Done."
    async with Runtime(
        scripted("desk", *replies, tools=[assess], subagents=[clerk], rules=[risky]), store=path
    ) as runtime:
        await runtime.run("Go.", thread="t")
        [thread] = [x.id for x in await runtime.threads(parent="t")]
        for _ in range(forks):
            thread = await runtime.fork(thread)
        [item] = (await runtime.run(message, thread=thread)).pending
        assert (await runtime.run(decisions=[Deny(item.id)])).status == "completed"
    assert (item.tool, ledger.paid) == ("pay", [])


async def test_an_aside_cannot_use_a_tool_that_a_milestone_locks(path):
    statement = tool(lambda: "70 euros", name="statement", effect="read")
    identify = Milestone("identify", "The caller is known.", Verifier.person(), unlocks=["statement"])
    async with Runtime(obedient("desk", tools=[statement], milestones=[identify]), store=path) as runtime:
        assert (await runtime.run("Hello.", thread="t")).pending
        assert "It is locked" in (await runtime.run("My statement", thread="t", on_busy="aside")).output


async def test_a_fork_of_a_restored_run_asks_until_it_has_answered(path):
    agent = obedient("desk", tools=[(ledger := Ledger()).pay])
    async with Runtime(agent, store=":memory:") as runtime:
        await runtime.submit("Now pay", thread="t")
        backup = await collect(runtime.export())
    async with Runtime(agent, store=path) as runtime:
        await runtime.import_(backup)
        await runtime.run(thread="t")
        await runtime.cancel("t")
        [item] = (await runtime.run("Now pay", thread=(fork := await runtime.fork("t")))).pending
        await runtime.run(decisions=[Deny(item.id)])
        assert ("restored" in item.reason, ledger.paid) == (True, [])
        assert (await runtime.run("Now pay", thread=fork)).output == "paid A77"


@pytest.mark.parametrize("is_open", [False, True])
async def test_a_fork_from_before_a_call_of_unknown_outcome_does_not_repeat_it(path, is_open):
    paid = []

    @tool(timeout=0.05)
    async def pay(order: str):
        paid.append(order)
        if is_open:
            await Gate().pass_through()
        raise ConnectionError("The reply was lost.")

    async with Runtime(obedient("desk", tools=[pay]), store=path) as runtime:
        await runtime.run("Hello.", thread="t")
        [end] = await records(runtime, "t", RunEnded)
        await runtime.run("Now pay", thread="t")
        [item] = (await runtime.run("Now pay", thread=await runtime.fork("t", at=end.cursor))).pending
    assert (item.kind, paid) == ("uncertain", ["A77"])


async def test_a_fork_of_a_child_has_only_its_own_rules_where_its_agent_is_run_alone(path):
    clerk = obedient("clerk", tools=[Ledger().pay])
    desk = scripted(
        "desk", call("clerk", task="Hello."), "Done.", subagents=[clerk], rules=[Rule.deny("pay")]
    )
    async with Runtime(desk, store=path) as runtime:
        await runtime.run("Go.", thread="t")
        fork = await runtime.fork((await runtime.threads(parent="t"))[0].id)
        assert "denied" in (await runtime.run("Now pay", thread=fork)).output
    with pytest.raises(UsageError, match="'desk'"):
        async with Runtime(scripted("office", subagents=[clerk]), store=path) as runtime:
            await runtime.run("Now pay", thread=fork)
    assert (await clerk.run("Now pay", thread=fork, store=path)).output == "paid A77"
