"""Grants, votes, asides and guards, in an editor."""

import asyncio

from stepwell import Agent, Approve, Rule
from stepwell.guards import Ask, Guard
from stepwell.testing import FunctionModel, ScriptedModel, call
from tests.acp.editor import editing
from tests.support.desk import Desk

ALWAYS = "Always allow this tool in this session"


def facts(request):
    return request.call.content[0].content.text


async def test_always_stops_the_asking_and_an_untrusted_source_is_named(tmp_path):
    replies = call("read_mail"), call("wire", euros=1), call("wire", euros=2), "Done."
    desk = Desk(*replies, rules=[Rule.ask("wire")])
    async with editing(desk.agent, tmp_path) as editor:
        turn = editor.send("Pay.")
        request = await editor.requests.get()
        assert "Untrusted sources: `read_mail`" in facts(request)
        request.choose(ALWAYS)
        assert (await turn, len(desk.log)) == ("end_turn", 2)
        (grant,) = await editor.runtime.grants()
        assert grant.by == "ada" and f"stepwell revoke {grant.id}" in editor.said


async def test_after_a_vote_messages_are_asides_until_the_others_decide(tmp_path):
    replies = iter([call("wire", euros=5), "It is the rent.", "Paid."])
    model = FunctionModel(lambda request: next(replies))
    agent = Agent(model, name="desk", tools=(desk := Desk()).tools, rules=[Rule.ask("wire", approvers=2)])
    async with editing(agent, tmp_path) as editor:
        turn = editor.send("Pay.")
        request = await editor.requests.get()
        assert [x.kind for x in request.options] == ["allow_once", "reject_once"]
        request.choose("Allow once")
        assert await turn == "end_turn" and "1 more approval, from anyone but ada" in editor.said
        assert await editor.ask("Why?") == "It is the rent."
        (item,) = await editor.runtime.pending()
        await editor.runtime.run(decisions=[Approve(item.id, by="bob")])
        assert "Paid." in await editor.ask("/continue")
        assert (desk.log, editor.requests.empty(), editor.said.count("rent")) == ([(5, "bob")], True, 1)
        await editor.begin(editor.session)
        assert [x.text for x in editor.chunks("user_message")] == ["Pay.", "Why?"] and "rent" in editor.said


async def test_the_requester_is_not_asked_and_stopping_an_aside_leaves_the_item(tmp_path):
    is_answering = asyncio.Event()

    async def reply(request):
        if "Why?" not in request.messages[-1].text:
            return call("wire", euros=5)
        is_answering.set()
        return await asyncio.Event().wait()

    rules = [Rule.ask("wire", exclude_requester=True)]
    async with editing(
        Agent(FunctionModel(reply), name="a", tools=Desk().tools, rules=rules), tmp_path
    ) as editor:
        assert "waits for someone else" in await editor.ask("Pay.")
        turn = editor.send("Why?")
        await is_answering.wait()
        await editor.connection.cancel(editor.session)
        assert (await turn, len(await editor.runtime.pending())) == ("cancelled", 1)


async def test_an_answer_that_a_guard_holds_is_only_in_the_request(tmp_path):
    guard = Guard(lambda answer: Ask("It promises."), "answer")
    async with editing(
        Agent(ScriptedModel(["A refund."]), name="a", capabilities=[guard]), tmp_path
    ) as editor:
        turn = editor.send("Well?")
        request = await editor.requests.get()
        assert "Answer:\n\n```\nA refund.\n```" in facts(request) and editor.said == ""
        assert ALWAYS not in [x.name for x in request.options]
        request.choose("Allow once")
        assert (await turn, editor.said) == ("end_turn", "A refund.")
