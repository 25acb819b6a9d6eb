"""`on_busy="aside"`."""

import pytest

from stepwell import Agent, Approve, Context, Rule, Runtime, Workflow, tool
from stepwell.errors import UsageError
from stepwell.events import TextDelta
from stepwell.guards import Ask, Guard
from stepwell.kernel.format.codec import plain
from stepwell.kernel.records import AsideHeard
from stepwell.testing import FunctionModel, call
from tests.support.agents import Script, records
from tests.support.desk import Desk

pytestmark = [pytest.mark.each_store(one_in=4), pytest.mark.usefixtures("journals_verify")]


class Office(Desk):
    """Its model makes the given calls in an aside, and then says what they gave."""

    def __init__(self, *calls, **options):
        super().__init__()
        self.calls, self.requests = calls, []
        options = {"name": "desk", "tools": self.tools, "rules": [Rule.ask("wire")], **options}
        self.agent = Agent(FunctionModel(self.respond), **options)

    def respond(self, request):
        self.requests.append(request)
        last = request.messages[-1]
        if last.text.endswith("Why?"):
            return list(self.calls) or "Because."
        if last.results:
            return f"It said: {last.results[0].text}"
        return call("wire", euros=5)

    async def aside(self, **options):
        return await self.say("Why?", on_busy="aside", **options)


async def test_it_is_answered_while_the_approval_stays_open_and_the_model_hears_of_it_later():
    office = Office(call("balance"))
    waiting = await office.say()
    aside = await office.aside()
    assert (aside.output, aside.thread) == ("It said: 70 euros", "t")
    assert '"euros":5' in office.requests[1].messages[-1].text
    assert await office.agent.run(thread="t") == waiting
    assert (await office.approve(waiting)).run_id == waiting.run_id
    told = office.requests[-1].messages[-1].text
    assert "Why?" in told and "70 euros" in told and office.log == [(5, "bob")]


async def test_it_is_not_told_why_a_result_is_held_back():
    office = Office(rules=[], capabilities=[Guard(lambda result: Ask(f"It says {result}"), "tool_result")])
    await office.say()
    assert (await office.aside()).output == "Because." and "Sent." not in repr(office.requests[-1])


async def test_it_is_not_shown_an_answer_that_waits_for_a_person():
    model = Script("The secret plan.", "Because.", "Because.")
    agent = Agent(
        model, capabilities=[Guard(lambda text: Ask("Look.") if "secret" in text else None, "answer")]
    )
    await agent.run("Plan it.", thread="t")
    await agent.run("Why?", thread="t", on_busy="aside")
    assert len(model.requests) > 1 and "secret" not in repr(list(model.requests[1].messages))


async def test_whoever_asks_on_the_side_cannot_approve_what_the_run_does_next():
    def respond(request):
        return (
            "Because." if request.messages[-1].text.endswith("Why?") else call("wire", euros=request.turn + 1)
        )

    agent = Agent(
        FunctionModel(respond), tools=Desk().tools, rules=[Rule.ask("wire", exclude_requester=True)]
    )
    [first] = (await agent.run("Pay.", thread="t", owner="ann")).pending
    await agent.run("Why?", thread="t", on_busy="aside", _senders=("bob",))
    [second] = (await agent.run(decisions=[Approve(first.id, by="cy")])).pending
    with pytest.raises(UsageError, match="someone else must"):
        await agent.run(decisions=[Approve(second.id, by="bob")])


def test_its_record_keeps_the_answer_as_json():
    assert plain(AsideHeard("run", "Why?", "Because."))["answer"] == "Because."


async def test_it_is_offered_only_reads_and_can_call_nothing_else():
    office = Office(
        call("wire", euros=900),
        rules=[Rule.ask("wire", when=lambda ctx, x: x["euros"] == 5)],
        subagents=[Desk(name="child").agent],
    )
    await office.say()
    assert "no tool named 'wire'" in (await office.aside()).output
    assert [x.name for x in office.requests[-1].tools] == ["balance", "read_mail"] and office.log == []


async def test_a_read_that_needs_approval_is_denied_at_once():
    told = []
    office = Office(call("balance"), rules=[Rule.ask()], on_pending=told.append)
    waiting = await office.say()
    assert "Nobody can be asked" in (await office.aside()).output
    assert tuple(told) == waiting.pending


async def test_a_second_aside_knows_of_the_first_and_streams():
    office = Office()
    await office.say()
    await office.aside()
    events = [x async for x in office.agent.stream("Why?", thread="t", on_busy="aside")]
    assert "".join(x.text for x in events if isinstance(x, TextDelta)) == events[-1].output == "Because."
    assert "Because." in office.requests[-1].messages[-1].text


async def test_on_a_thread_that_is_not_busy_it_is_an_ordinary_run():
    office = Office()
    assert (await office.say(on_busy="aside")).status == "waiting"


async def test_sent_again_it_is_answered_once_and_is_deleted_with_its_thread():
    office = Office()
    await office.say()
    assert await office.aside(run_id_hint="a") == await office.aside(run_id_hint="a")
    assert len(office.requests) == 2
    async with office.runtime() as runtime:
        assert [x.id for x in await runtime.threads()] == ["t"]
        await runtime.delete("t")
        assert await runtime.runs() == []


async def test_its_tools_see_the_threads_own_id_and_its_untrusted_reads_mark_that():
    @tool(effect="read", untrusted=True)
    def look(ctx: Context):
        return ctx.thread

    office = Office(call("look"))
    office = Office(call("look"), tools=[office.wire, look])
    await office.say()
    assert (await office.aside()).output == "It said: t"
    await office.agent.run(thread="t")
    assert any(getattr(x, "sources", ()) == ("look",) for x in await records("t"))


async def test_it_is_answered_for_a_typed_agent_whose_child_waits():
    child = Desk(name="child", rules=[Rule.ask("wire")])
    model = Script(call("child", task="Pay"), "7")
    lead = Agent(model, name="lead", subagents=[child.agent], output_type=int)
    (item,) = (await lead.run("Pay", thread="t")).pending
    assert (await lead.run("Why?", thread="t", on_busy="aside")).output == "7"
    assert "wire" in model.requests[-1].messages[-1].text
    assert (await lead.run(decisions=[Approve(item.id)])).output == 7


async def test_a_workflow_has_nobody_to_answer():
    flow = Workflow("flow")
    flow.ask("Which day?")
    await flow.run({}, thread="t")
    with pytest.raises(UsageError, match="no model"):
        await flow.run("Why?", thread="t", on_busy="aside")


async def test_nor_can_a_workflow_answer_on_an_agents_thread():
    office, flow = Office(), Workflow("flow")
    flow.ask("Which day?")
    await office.say()
    async with Runtime([office.agent, flow]) as runtime, Runtime() as bare:
        with pytest.raises(UsageError, match="no model to answer an aside"):
            await runtime.run("Why?", thread="t", agent="flow", on_busy="aside")
        run_id = await bare.submit("Why?", thread="t", agent="flow", on_busy="aside")
        assert "no model to answer an aside" in (await runtime.result(run_id)).error


@pytest.mark.sqlite_only
async def test_the_grants_of_its_thread_hold_for_it():
    desk = Desk(call("balance"), call("wire", euros=5), rules=[Rule.ask()])
    await desk.approve(await desk.say(), always=True)
    assert (await Office(call("balance"), rules=[Rule.ask()]).aside()).output == "It said: 70 euros"


async def test_no_handler_hears_of_one_even_if_its_agent_cannot_be_loaded():
    heard = []

    def instructions(ctx: Context):
        if office.requests:
            raise ConnectionError
        return "Help."

    office = Office(instructions=instructions, on_finished=heard.append)
    await office.say()
    assert ((await office.aside()).reason, heard) == ("agent_error", [])


async def test_a_result_that_a_guard_wants_a_person_to_see_is_withheld_from_it():
    guard = Guard(lambda result: False, on="tool_result", on_fail="ask")
    office = Office(call("balance"), call("balance"), capabilities=[guard])
    await office.say()
    aside = await office.aside()
    assert aside.status == "completed"
    assert "Nobody can be asked" in aside.text and "70 euros" not in str(office.requests[-1].messages)
