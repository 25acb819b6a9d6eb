"""Rules that need several people, or certain ones."""

import asyncio

import pytest

from stepwell import (
    Agent,
    Answer,
    Approve,
    Context,
    Deny,
    NeedApproval,
    Retry,
    Rule,
    RunRequest,
    Runtime,
    open_inbox,
    tool,
)
from stepwell.errors import AlreadyDecided, UsageError
from stepwell.events import Voted
from stepwell.testing import call, crash_test
from tests.support.agents import Script, records
from tests.support.desk import Desk
from tests.support.runs import until

pytestmark = [pytest.mark.each_store, pytest.mark.usefixtures("journals_verify")]
TWO = [Rule.ask("wire", approvers=2)]


async def test_a_call_runs_only_when_two_different_people_have_approved():
    desk = Desk(rules=TWO)
    first = await desk.approve(await desk.say(), by="ada")
    again = await desk.approve(first, by="ada")
    assert (again.status, again.pending[0].votes, desk.log) == ("waiting", ("ada",), [])
    assert ((await desk.approve(again, by="ben")).output, desk.log) == ("Done.", [(5, "bob")])
    assert [vote.by for vote in await records("t", Voted)] == ["ada"]


@pytest.mark.parametrize("by", [None, ""])
async def test_a_vote_with_no_name_is_refused(by):
    desk = Desk(rules=TWO)
    with pytest.raises(UsageError, match="needs a `by`"):
        await desk.approve(await desk.say(), by=by)


async def test_one_denial_ends_it():
    desk = Desk(rules=TWO)
    (item,) = (await desk.approve(await desk.say(), by="ada")).pending
    assert (await desk.decide(Deny(item.id, by="ben"))).output == "Done."
    with pytest.raises(AlreadyDecided):
        await desk.decide(Approve(item.id, by="cem"))
    assert desk.log == []


async def test_an_edit_clears_the_earlier_votes():
    desk = Desk(rules=TWO)
    edited = await desk.approve(await desk.approve(await desk.say(), by="ada"), {"euros": 9}, by="ben")
    (item,) = edited.pending
    assert (item.arguments["euros"], item.votes, desk.log) == (9, ("ben",), [])
    assert (await desk.approve(edited, by="ben")).status == "waiting"
    await desk.approve(edited, by="ada")
    assert desk.log == [(9, "bob")]


async def test_an_invalid_edit_leaves_the_need_for_two():
    desk = Desk(rules=TWO)
    result = await desk.approve(await desk.say(), {"euros": "many"}, by="ada")
    result = await desk.approve(result, by="ada")
    assert (result.pending[0].votes, desk.log) == (("ada",), [])


async def test_one_person_cannot_edit_a_call_past_the_amount_that_needs_two():
    large = Rule.ask("wire", when=lambda ctx, arguments: arguments["euros"] > 100, approvers=2)
    desk = Desk(rules=[Rule.ask("wire"), large])
    result = await desk.approve(await desk.say(), {"euros": 900}, by="ada")
    assert (result.pending[0].votes, desk.log) == (("ada",), [])


async def test_a_rule_whose_test_fails_still_needs_its_two():
    desk = Desk(rules=[Rule.ask("wire", when=lambda ctx, arguments: 1 / 0, approvers=2)])
    assert (await desk.approve(await desk.say(), by="ada")).status == "waiting"


async def test_a_deploy_that_asks_for_more_people_holds_for_an_item_that_is_open():
    waiting = await Desk(rules=[Rule.ask("wire")]).say()
    desk = Desk(rules=TWO)
    result = await desk.approve(waiting, by="ada")
    assert (result.pending[0].votes, desk.log) == (("ada",), [])


async def test_each_rule_gets_its_own_people():
    desk = Desk(rules=[Rule.ask("wire", who=["ada", "ben"]), Rule.ask("wire", who=["cem"])])
    waiting = await desk.say()
    with pytest.raises(UsageError, match="not among those"):
        await desk.approve(waiting, by="eve")
    for name in ("ada", "ben"):
        assert (await desk.approve(waiting, by=name)).status == "waiting"
    assert (await desk.approve(waiting, by="cem")).output == "Done."


@pytest.mark.parametrize("asked", [{"owner": "ann"}, {"_senders": ("ann",)}])
async def test_whoever_asked_cannot_approve_even_in_a_child(asked):
    desk = Desk()
    rules = [Rule.ask("wire", exclude_requester=True)]
    lead = Agent(Script(call("desk", task="Pay"), "Ok."), name="lead", subagents=[desk.agent], rules=rules)
    (item,) = (await lead.run(RunRequest("t", "Pay", **asked))).pending
    with pytest.raises(UsageError, match="someone else must"):
        await lead.run(decisions=[Approve(item.id, by="ann")])
    assert (await lead.run(decisions=[Approve(item.id, by="ada")])).output == "Ok."


async def test_whoever_asked_cannot_approve_after_a_wake():
    wire, (sender, receiver) = tool(lambda: "Sent.", name="wire"), open_inbox()
    rules = [Rule.ask("wire", exclude_requester=True)]
    async with Runtime(
        Agent(Script("Once it is ready.", call("wire")), tools=[wire], rules=rules)
    ) as runtime:
        await runtime.run(RunRequest("t", "Pay", _senders=("ann",), run_inbox=receiver))
        await sender.send("It is ready.")
        (item,) = await until(runtime.pending)
        with pytest.raises(UsageError, match="someone else must"):
            await runtime.run(decisions=[Approve(item.id, by="ann")])


async def test_a_rule_that_excludes_an_unknown_requester_denies():
    desk = Desk(rules=[Rule.ask("wire", exclude_requester=True)])
    assert (await desk.say()).pending == ()
    assert desk.log == [] and "Give the run an `owner`" in desk.model.told[0]
    assert (await desk.say(thread="nightly", run_mode="scheduled")).status == "waiting"


async def test_votes_that_race_are_all_counted_and_the_call_runs_once():
    desk = Desk(rules=[Rule.ask("wire", approvers=4)])
    (item,) = (await desk.say()).pending

    async def vote(name):
        async with Runtime() as runtime:
            await runtime.submit(decisions=[Approve(item.id, by=name)])
            assert await runtime.verify("t") == []

    await asyncio.gather(*map(vote, "abcd"))
    assert ((await desk.agent.run(thread="t")).output, desk.log) == ("Done.", [(5, "bob")])


async def test_one_request_may_bring_both_votes():
    desk = Desk(rules=TWO)
    (item,) = (await desk.say()).pending
    assert (await desk.decide(Approve(item.id, by="ada"), Approve(item.id, by="ben"))).output == "Done."


async def test_a_tools_own_question_does_not_cost_the_votes():
    def wire(ctx: Context, euros: int):
        return "Sent." if ctx.approved else NeedApproval("It is a holiday.")

    desk = Desk(rules=TWO, tools=[wire])
    result = await desk.approve(await desk.approve(await desk.say(), by="ada"), by="ben")
    assert result.pending[0].asked_by == "tool"
    assert (await desk.approve(result)).output == "Done."


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    "options",
    [{"approvers": 0}, {"approvers": True}, {"who": "ada"}, {"who": []}, {"approvers": 2, "who": ["ada"]}],
)
def test_a_rule_that_nobody_could_meet_is_refused(options):
    with pytest.raises(UsageError):
        Rule.ask("wire", **options)


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("voters", "log"), [(["ada", "ben"], [(5, "bob")]), (["ada", "ada"], [])])
def test_a_crash_test_asks_for_each_vote_and_stops_at_one_that_is_repeated(voters, log):
    desk = Desk(rules=TWO)

    def decide(item):
        if item.kind == "approval":
            return Approve(item.id, by=voters[len(item.votes)])
        return Answer(item.id, "Sent.") if desk.log else Retry(item.id)

    crash_test(desk.agent, "Pay", check=lambda result: desk.log == log, setup=desk.log.clear, decide=decide)


@pytest.mark.parametrize(("by", "votes"), [("ada", ("ada",)), ("eve", ()), (None, ())])
async def test_one_person_cannot_repeat_a_call_that_needed_two(by, votes):
    entered = []

    @tool(timeout=0.01)
    async def wire() -> str:
        entered.append(True)
        await asyncio.sleep(60 if len(entered) == 1 else 0)
        return "Sent."

    rules = [Rule.ask("wire", approvers=2, who=["ada", "ben"])]
    agent = Agent(Script(call("wire"), "Done."), tools=[wire], rules=rules)
    (item,) = (await agent.run("Pay.")).pending
    await agent.run(decisions=[Approve(item.id, by="ada")])
    (item,) = (await agent.run(decisions=[Approve(item.id, by="ben")])).pending
    (item,) = (await agent.run(decisions=[Retry(item.id, by=by)])).pending
    assert (item.kind, item.votes, len(entered)) == ("approval", votes, 1)
    assert item.reason.startswith("This repeats a call that may have taken effect.")
    await agent.run(decisions=[Approve(item.id, by="ada")])
    assert (await agent.run(decisions=[Approve(item.id, by="ben")])).output == "Done."
    assert len(entered) == 2


@pytest.mark.parametrize("options", [{"exclude_requester": True}, {"approvers": 2, "who": ["ada", "token"]}])
async def test_a_servers_token_approves_where_one_is_enough_or_it_is_named(options):
    desk = Desk(rules=[Rule.ask("wire", **options)])
    result = await desk.approve(await desk.say(owner="cem"), by="token")
    if "who" in options:
        await desk.approve(result, by="ada")
    assert desk.log == [(5, "bob")]
