import asyncio

import pytest
from acp import RequestError
from acp import schema as s

from stepwell import Agent, Approve, Context, NeedClarification, tool
from stepwell.events import PendingClosed
from stepwell.testing import ScriptedModel, call
from tests.acp.editor import editing, texts


@pytest.fixture
def paid():
    return []


@pytest.fixture
def clerk(paid):
    @tool(requires_approval=True)
    def pay(to: str, euros: int = 5) -> None:
        paid.append(to)

    return Agent(ScriptedModel([call("pay", to="ann\u202e"), "Settled.", "Next."]), name="clerk", tools=[pay])


def booker(schema=None):
    def book(ctx: Context) -> str | NeedClarification:
        return f"Booked {ctx.answers[0]!r}." if ctx.answers else NeedClarification("How many?", schema)

    return Agent(ScriptedModel([call("book"), "Done."]), name="booker", tools=[book])


@pytest.mark.parametrize(
    ("choice", "status", "times"), [("Allow once", "completed", 1), ("Reject", "failed", 0)]
)
async def test_an_approval_is_a_permission_request(tmp_path, clerk, paid, choice, status, times):
    async with editing(clerk, tmp_path) as editor:
        turn = editor.send("Pay.")
        request = await editor.requests.get()
        assert [x.kind for x in request.options] == ["allow_once", "allow_always", "reject_once"]
        assert request.call.raw_input == {"to": "ann\u202e", "euros": 5}
        assert '"to": "ann\\u202e"' in request.call.content[0].content.text
        assert paid == []
        request.choose(choice)
        assert (await turn, editor.statuses, len(paid)) == ("end_turn", [status], times)
        assert editor.cards[0]["toolCallId"] == request.call.tool_call_id
        events = [x async for x in editor.runtime.events(editor.session, follow=False)]
        assert [x.decision.by for x in events if isinstance(x, PendingClosed)] == ["ada"]


@pytest.mark.parametrize("is_answered_first", [False, True])
async def test_a_cancel_withdraws_the_approval(tmp_path, clerk, paid, is_answered_first):
    async with editing(clerk, tmp_path) as editor:
        turn = editor.send("Pay.")
        request = await editor.requests.get()
        if is_answered_first:
            request.cancel()
            await turn
        await editor.connection.cancel(editor.session)
        assert await turn == "cancelled"
        assert (await editor.ask("And now?")).endswith("Settled.")
        assert (paid, editor.statuses, list(await editor.runtime.pending())) == ([], ["failed"], [])


async def test_an_answer_that_is_no_option_decides_nothing(tmp_path, clerk, paid):
    unknown = s.RequestPermissionResponse(outcome=s.AllowedOutcome(outcome="selected", option_id="never"))
    async with editing(clerk, tmp_path) as editor:
        turn = editor.send("Pay.")
        (await editor.requests.get()).response.set_result(unknown)
        await turn
        turn = editor.send("/continue")
        (await editor.requests.get()).response.set_exception(RequestError.internal_error())
        await turn
        assert (paid, editor.said.count("still waits")) == ([], 2)
        turn = editor.send("/continue")
        (await editor.requests.get()).choose("Allow once")
        assert (await turn, len(paid)) == ("end_turn", 1)


async def test_a_decision_from_elsewhere_withdraws_the_request(tmp_path, clerk, paid):
    async with editing(clerk, tmp_path) as editor:
        turn = editor.send("Pay.")
        request = await editor.requests.get()
        (item,) = await editor.runtime.pending()
        await editor.runtime.submit(thread=editor.session, decisions=[Approve(item.id)])
        assert (await turn, editor.said, len(paid)) == ("end_turn", "Settled.", 1)
        assert request.response.cancelled()


async def test_a_childs_approval_names_the_child(tmp_path, clerk, paid):
    desk = Agent(ScriptedModel([call("clerk", task="Pay."), "Done."]), name="desk", subagents=[clerk])
    async with editing(desk, tmp_path) as editor:
        turn = editor.send("Pay.")
        request = await editor.requests.get()
        assert request.call.title == "`clerk`: `pay`"
        request.choose("Allow once")
        assert (await turn, editor.said, len(paid)) == ("end_turn", "Done.", 1)
        assert editor.statuses == ["completed"] * 2
        await editor.begin(editor.session)
        assert (editor.said, editor.statuses) == ("Done.", ["completed"] * 2)


@pytest.mark.parametrize(
    ("choice", "times"), [("Leave it unknown", 1), ("It took effect", 1), ("Run it again", 2)]
)
async def test_no_option_of_an_uncertain_call_is_one_that_allows(tmp_path, paid, choice, times):
    @tool(timeout=0.01)
    async def wire() -> None:
        paid.append("ann")
        if len(paid) == 1:
            await asyncio.Event().wait()

    async with editing(Agent(ScriptedModel([call("wire"), "Done."]), tools=[wire]), tmp_path) as editor:
        turn = editor.send("Pay.")
        request = await editor.requests.get()
        assert {x.kind for x in request.options} == {"reject_once"}
        request.choose(choice)
        assert (await turn, len(paid)) == ("end_turn", times)
        assert ("may or may not have taken effect" in editor.said) == (choice == "Leave it unknown")


async def test_a_question_is_a_form_if_the_editor_has_those(tmp_path):
    async with editing(booker({"type": "integer"}), tmp_path, has_forms=True) as editor:
        turn = editor.send("Book.")
        request = await editor.requests.get()
        assert (request.message, request.form.properties["answer"].type) == (
            "book asks: How many?",
            "integer",
        )
        request.response.set_result(s.AcceptElicitationResponse(action="accept", content={"answer": 3}))
        assert await turn == "end_turn" and "Booked 3." in texts(editor.cards[0])


@pytest.mark.parametrize(
    ("schema", "words", "result"),
    [(None, "3", "Booked '3'."), ({"type": "integer"}, "3", "Booked 3."), (None, "/decline", "answer")],
)
async def test_else_the_next_message_answers_a_question(tmp_path, schema, words, result):
    async with editing(booker(schema), tmp_path) as editor:
        assert "How many?" in await editor.ask("Book.")
        assert await editor.ask(words) == "Done."
        assert result in texts(editor.cards[0])
        assert editor.statuses == ["failed" if words == "/decline" else "completed"]


async def test_an_answer_right_after_loading_is_not_taken_for_a_new_message(tmp_path):
    desk = Agent(ScriptedModel([call("booker", task="Book."), "Done."]), name="desk", subagents=[booker()])
    async with editing(desk, tmp_path) as editor:
        await editor.ask("Book.")
    async with editing(desk, tmp_path, editor.session) as editor:
        await editor.ask("Monday")
        assert editor.said.count("How many?") == 1
        assert "Booked 'Monday'." in texts(editor.cards[1])
