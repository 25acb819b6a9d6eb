"""`replay` and `crash_test` with votes, grants, untrusted marks, guards and undos."""

import pytest

from stepwell import Agent, Approve, Retry, Rule, Runtime, ToolError, Workflow, tool
from stepwell.guards import Ask, Guard, Rewrite
from stepwell.testing import ScriptedModel, call, crash_test, replay
from tests.support.desk import Desk

WIRE = call("wire", euros=5)


async def changes(agent):
    async with Runtime() as runtime:
        lines = [line async for line in runtime.export("t")]
    return [(x.kind, x.before, x.after) for x in replay(agent, lines).differences]


def under(*rules):
    return Desk(rules=rules).agent


async def test_a_grant_covers_the_calls_that_it_did_unless_a_rule_now_wants_more():
    desk = Desk(WIRE, [call("balance"), WIRE, WIRE], WIRE, "Done.", rules=[Rule.ask("wire")])
    assert (await desk.approve(await desk.say(), by="ada", always=True)).status == "completed"
    assert await changes(desk.agent) == []
    found = await changes(under(Rule.ask("wire", who=["bob"])))
    assert [before for _, before, _ in found] == ["it needs the approval of anyone", *["it runs"] * 3]


async def test_votes_replay_and_another_number_of_approvers_is_one_difference():
    desk = Desk(rules=[Rule.ask("wire", approvers=2)])
    await desk.approve(await desk.approve(await desk.say(), by="ada"), by="bob")
    assert await changes(desk.agent) == []
    [(kind, before, after)] = await changes(under(Rule.ask("wire", approvers=3)))
    assert (kind, '"count": 2' in before, '"count": 3' in after) == ("call", True, True)


async def test_a_mark_asks_as_it_did_and_an_exemption_or_a_lost_mark_shows():
    desk = Desk(call("read_mail"), WIRE, WIRE, "Done.")
    assert (await desk.approve(await desk.say(), always=True)).status == "completed"
    assert await changes(desk.agent) == []
    [(kind, _, after)] = await changes(under(Rule.allow("wire", despite_untrusted=True)))
    assert (kind, after) == ("call", "it runs")
    trusting = Desk(tools=[*desk.tools[:2], tool(desk.read_mail, effect="read")]).agent
    assert await changes(trusting) == [("effect", "its result is untrusted", "its result is trusted")]


@pytest.mark.parametrize("verdict", [Rewrite({"euros": 1}), Ask("Sure?")])
async def test_what_a_guard_did_to_a_call_is_no_difference_and_hides_no_new_rule(verdict):
    desk = Desk(capabilities=[Guard(lambda arguments: verdict, on="tool_call")])
    if (result := await desk.say()).pending:
        await desk.approve(result)
    assert len(desk.log) == 1 and await changes(desk.agent) == []
    [(_, before, after)] = await changes(under(Rule.deny("wire", when=lambda _, x: x["euros"] == 5)))
    assert before == "it runs" and after.startswith("it is denied")


async def test_a_rewritten_answer_is_not_taken_for_the_models():
    guard = Guard(lambda answer: Rewrite(0), on="answer")
    agent = Agent(ScriptedModel([call("final_answer", answer=7)]), output_type=int, capabilities=[guard])
    assert (await agent.run("Count", thread="t")).output == 0
    assert await changes(agent) == []


async def test_an_undo_that_failed_and_was_retried_replays_and_a_new_rule_on_it_shows():
    faults = [ToolError("Closed.")]

    def reserve():
        return "room"

    def release():
        if faults:
            raise faults.pop()

    def pay():
        raise ToolError("No funds.")

    def build(*rules):
        flow = Workflow("trip", rules=rules)
        flow.tool(pay, after=flow.tool(reserve, undo=release))
        return flow

    (item,) = (await build().run({}, thread="t")).pending
    assert "These were undone" in (await build().run(decisions=[Retry(item.id)])).error
    assert await changes(build()) == []
    assert {before for _, before, _ in await changes(build(Rule.deny("release")))} == {"it runs"}


def crash(*rules, check, **options):
    desk = Desk()

    def build():
        return Agent(
            ScriptedModel([WIRE, "Done."]), tools=[tool(desk.wire, effect="idempotent")], rules=rules
        )

    crash_test(build, "Pay", check=check, owner="ada", **options)


def test_by_default_a_crash_test_finds_as_many_approvers_as_every_rule_needs():
    rules = Rule.ask("wire", approvers=2), Rule.ask("wire", who=["ada", "cy"], exclude_requester=True)
    crash(*rules, check=lambda result: result.status == "completed")


def test_an_item_is_left_waiting_if_nobody_new_can_or_will_vote():
    alone = Rule.ask("wire", who=["ada"], exclude_requester=True)
    crash(alone, check=lambda result: result.pending[0].votes == (), only="no crash")
    crash(
        Rule.ask("wire", approvers=2),
        decide=lambda item: Approve(item.id, by="bob"),
        check=lambda result: result.pending[0].votes == ("bob",),
        only="no crash",
    )
