"""`Approve(always=True)`."""

import pytest

from stepwell import Agent, Answer, Approve, Deny, Rule, Runtime, ToolError, Workflow, tool
from stepwell.errors import NotFound, UsageError
from stepwell.events import GrantUsed
from stepwell.testing import call
from tests.support.agents import Script, records, store_with_set_clock
from tests.support.desk import Desk

pytestmark = [pytest.mark.each_store, pytest.mark.usefixtures("journals_verify")]
ASK = [Rule.ask("wire")]


def twice(second=None, **options):
    replies = call("wire", euros=5), "Done.", second or call("wire", euros=6), "Done."
    return Desk(*replies, **{"rules": ASK, **options})


async def test_it_stops_the_asking_in_its_thread_only_and_is_journaled():
    desk = twice()
    await desk.approve(waiting := await desk.say(), by="ada", always=True)
    assert ((await desk.say()).output, desk.log) == ("Done.", [(5, "bob"), (6, "bob")])
    assert [(x.grant_id, x.by) for x in await records("t", GrantUsed)] == [(waiting.pending[0].id, "ada")]
    assert (await desk.say(thread="other")).status == "waiting"
    async with desk.runtime() as runtime:
        assert await runtime.grants(await runtime.fork("t")) == []


async def test_it_answers_the_trees_other_open_items_and_later_children():
    desk = Desk()
    script = Script([call("desk", task="A"), call("desk", task="B")], call("desk", task="C"), "Ok.")
    lead = Agent(script, name="lead", subagents=[desk.agent], rules=ASK)
    first, _ = (await lead.run("Pay", thread="t")).pending
    assert (await lead.run(decisions=[Approve(first.id, always=True)])).output == "Ok."
    assert len(desk.log) == 3


async def test_a_denial_in_the_same_request_stands():
    desk = Desk([call("wire", euros=1), call("wire", euros=2)], "Done.", rules=ASK)
    first, second = (await desk.say()).pending
    await desk.decide(Approve(first.id, always=True), Deny(second.id))
    assert desk.log == [(1, "bob")]


@pytest.mark.parametrize(("to", "status"), [("bob", "completed"), ("eve", "waiting")])
async def test_it_can_be_narrowed_to_values(to, status):
    desk = twice(call("wire", euros=6, to=to))
    await desk.approve(await desk.say(), always=True, matching={"to": "bob"})
    assert (await desk.say()).status == status


async def test_it_can_be_widened_to_the_owner_outlives_its_thread_and_is_erased():
    desk = Desk(rules=ASK)
    await desk.approve(await desk.say(owner="ann"), always=True, scope="owner")
    async with desk.runtime() as runtime:
        await runtime.delete("t")
        assert (await runtime.run("Pay", thread="u", owner="ann")).status == "completed"
        assert (await runtime.run("Pay", thread="v", owner="ben")).status == "waiting"
        assert (await Desk(name="other", rules=ASK).say(thread="w", owner="ann")).status == "waiting"
        assert [(x.root, x.owner) for x in await runtime.grants("u")] == [(None, "ann")]
        await runtime.erase(owner="ann")
        assert await runtime.grants() == []


async def test_it_goes_with_its_thread_and_does_not_pass_to_a_new_one_of_that_name():
    desk = Desk(rules=ASK)
    await desk.approve(await desk.say(), always=True)
    async with desk.runtime() as runtime:
        await runtime.delete("t")
    assert (await desk.say()).status == "waiting"


@pytest.mark.sqlite_only
async def test_it_expires():
    desk, store = twice(), store_with_set_clock()
    (item,) = (await desk.say(store=store)).pending
    await desk.decide(Approve(item.id, always=True, expires_in=60), store=store)
    store.clock.seconds += 60
    assert (await desk.say(store=store)).status == "waiting"


async def test_it_is_listed_and_revoked():
    desk = twice()
    await desk.approve(await desk.say(), by="ada", always=True)
    async with Runtime() as runtime:
        (grant,) = await runtime.grants("t")
        assert (grant.tool, grant.by, grant.root) == ("wire", "ada", "t")
        await runtime.revoke(grant.id)
        with pytest.raises(NotFound):
            await runtime.revoke(grant.id)
    assert (await desk.say()).status == "waiting"


def is_large(ctx, arguments):
    return arguments["euros"] > 5


@pytest.mark.parametrize(
    "rule",
    [
        Rule.deny("wire", when=is_large),
        Rule.ask("wire", when=is_large, approvers=2),
        Rule.ask("wire", when=is_large, who=["cem"]),
    ],
)
async def test_it_lifts_no_denial_and_no_need_for_other_people(rule):
    desk = twice(rules=[*ASK, rule])
    await desk.approve(await desk.say(), by="ada", always=True)
    await desk.say()
    assert desk.log == [(5, "bob")]


async def test_it_lifts_no_uncertain_item():
    def wire(euros: int):
        raise ConnectionError

    desk = twice(call("wire", euros=5), tools=[tool(wire)])
    await desk.approve(await desk.say(), always=True)
    assert [item.kind for item in (await desk.say()).pending] == ["uncertain"]


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("rules", "options", "words"),
    [
        ([Rule.ask("wire", approvers=2)], {"always": True}, "needs several"),
        (ASK, {"always": True, "scope": "owner"}, "has no owner"),
        (ASK, {"always": True, "matching": {"too": "bob"}}, "does not have the values"),
        (ASK, {"always": True, "expires_in": -1}, "positive"),
        (ASK, {"matching": {"to": "bob"}}, "Add `always=True`"),
    ],
)
async def test_a_grant_that_cannot_be_given_decides_nothing(rules, options, words):
    desk = Desk(rules=rules)
    waiting = await desk.say()
    with pytest.raises(UsageError, match=words):
        await desk.approve(waiting, by="ada", **options)
    assert (await desk.agent.run(thread="t")).pending == waiting.pending


async def test_grants_move_with_the_store(tmp_path):
    desk = Desk(rules=ASK)
    await desk.approve(await desk.say(), always=True)
    await desk.approve(await desk.say(thread="u", owner="ann"), always=True, scope="owner")
    async with Runtime() as old, Runtime(store=tmp_path / "new.db") as new:
        await new.import_(backup := [line async for line in old.export()])
        assert await new.grants() == []  # They may have been revoked since the backup.
        await new.delete("t")
        await new.import_(backup, moved=True)
        assert {x.id for x in await new.grants()} == {x.id for x in await old.grants()}
        assert len(await new.grants()) == 2


@pytest.mark.sqlite_only
async def test_it_does_not_answer_an_open_item_that_warns_of_a_repeat():
    desk, flow, faults = Desk(), Workflow("flow", rules=ASK), [ToolError("No.")]

    def check():
        if faults:
            raise faults.pop()

    checked = flow.tool(check)
    wires = [flow.tool(desk.wire, {"euros": euros}, after=checked) for euros in (5, 6)]
    flow.returns([*wires, flow.tool(tool(lambda: "Done by hand.", name="mend"), after=checked, partial=True)])
    await flow.run({}, thread="t")
    waiting = await flow.run(thread="t", retry_failed=True)
    waiting = await flow.run(decisions=[Answer(waiting.pending[0].id, None)])
    first, second = waiting.pending
    assert "acted on the failure" in second.reason
    assert (await flow.run(decisions=[Approve(first.id, always=True)])).pending == (second,)


@pytest.mark.sqlite_only
async def test_it_is_refused_where_two_rules_need_different_people():
    desk = Desk(rules=[Rule.ask("wire", who=["ada"]), Rule.ask("wire", who=["ben"])])
    with pytest.raises(UsageError, match="needs several approvers"):
        await desk.approve(await desk.say(), by="ada", always=True)
