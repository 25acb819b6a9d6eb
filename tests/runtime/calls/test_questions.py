"""A tool that stops to ask: `NeedClarification` and `NeedApproval`."""

import pytest

from stepwell import (
    ActionResult,
    Agent,
    Answer,
    ApprovalRequest,
    Approve,
    Context,
    Deny,
    NeedClarification,
    Retry,
    tool,
)
from stepwell.errors import AlreadyDecided, UsageError
from stepwell.testing import call
from tests.support.agents import Script


def book(ctx: Context, city: str):
    if not ctx.answers:
        return NeedClarification("Which day?")
    return {"answers": ctx.answers}


async def asked(function=book):
    model = Script(call("book", city="Oslo"), "Done.")
    agent = Agent(model, tools=[tool(function, name="book")])
    (item,) = (await agent.run("Book", thread="t")).pending
    return agent, model, item


@pytest.mark.parametrize(
    ("value", "text"),
    [("Monday", '"Monday"'), (None, "null"), (False, "false"), ({"day": [1]}, '{"day":[1]}')],
)
async def test_the_tool_is_called_again_with_the_answer_and_the_model_sees_only_the_end(value, text):
    agent, model, item = await asked()
    assert (item.kind, item.reason, item.tool) == ("question", "Which day?", "book")
    assert item.arguments == {"city": "Oslo"}
    assert (await agent.run(decisions=[Answer(item.id, value)])).output == "Done."
    assert model.told == [f'{{"answers":[{text}]}}']


async def test_answers_add_up_under_one_key_and_use_no_retries():
    keys = set()

    def interview(ctx: Context, city: str):
        keys.add(ctx.idempotency_key)
        return ctx.answers if len(ctx.answers) == 5 else NeedClarification("More?")

    agent, model, item = await asked(interview)
    for number in range(5):
        result = await agent.run(decisions=[Answer(item.id, number)])
        item = next(iter(result.pending), None)
    assert (model.told, len(keys)) == (["[0,1,2,3,4]"], 1)


async def test_each_call_has_its_own_answers():
    model = Script([call("book", city="Oslo"), call("book", city="Rome")], "Done.")
    agent = Agent(model, tools=[tool(book, effect="read")])
    oslo, rome = sorted((await agent.run("Book")).pending, key=lambda item: item.arguments["city"])
    await agent.run(decisions=[Answer(rome.id, 2), Answer(oslo.id, 1)])
    assert model.told == ['{"answers":[1]}', '{"answers":[2]}']


async def test_a_question_that_is_denied_ends_its_call():
    agent, model, item = await asked()
    await agent.run(decisions=[Deny(item.id, "Not now.")])
    assert model.told == ["The tool's question was not answered. The reason given: Not now."]


@pytest.mark.parametrize("kind", [Approve, Retry])
async def test_a_question_takes_only_an_answer_or_a_denial(kind):
    agent, _, item = await asked()
    with pytest.raises(UsageError, match="Use Answer or Deny"):
        await agent.run(decisions=[kind(item.id)])


async def test_true_is_not_the_same_answer_as_one():
    agent, _, item = await asked()
    result = await agent.run(decisions=[Answer(item.id, 1)])
    assert await agent.run(decisions=[Answer(item.id, 1)]) == result
    with pytest.raises(AlreadyDecided):
        await agent.run(decisions=[Answer(item.id, True)])


async def test_an_approved_call_is_not_asked_about_again_after_its_question():
    agent, model, approval = await asked(tool(book, requires_approval=True))
    (question,) = (await agent.run(decisions=[Approve(approval.id)])).pending
    assert (await agent.run(decisions=[Answer(question.id, 1)])).output == "Done."
    assert model.told == ['{"answers":[1]}']


async def test_a_tool_asks_for_approvals_of_its_own_and_finds_them_in_its_context():
    wanted = [ApprovalRequest("It is full.", "overbook Oslo"), ApprovalRequest("It is dear.")]
    seen = []

    def careful(ctx: Context, city: str):
        seen.append(list(ctx.approved))
        for request in wanted:
            if request not in ctx.approved:
                return ActionResult.need_approval(request.reason, request.command)
        return "Booked."

    agent, model, first = await asked(tool(careful))
    assert (first.kind, first.reason, first.command) == ("approval", "It is full.", "overbook Oslo")
    (second,) = (await agent.run(decisions=[Approve(first.id)])).pending
    assert (second.reason, second.command) == ("It is dear.", None)
    await agent.run(decisions=[Approve(second.id)])
    assert (seen, model.told) == ([[], wanted[:1], wanted], ["Booked."])


async def test_a_tools_own_request_that_is_denied_is_not_called_again():
    attempts = []

    def careful(ctx: Context, city: str):
        attempts.append(ctx.attempt)
        return ActionResult.need_approval("It is full.")

    agent, model, item = await asked(careful)
    await agent.run(decisions=[Deny(item.id)])
    assert (attempts, model.told) == ([1], ["The call was denied."])


async def test_a_tools_own_command_is_shown_again_after_an_invalid_edit():
    def careful(ctx: Context, city: str):
        return "Booked." if ctx.approved else ActionResult.need_approval("It is full.", "overbook Oslo")

    agent, _, item = await asked(careful)
    (again,) = (await agent.run(decisions=[Approve(item.id, {"city": 5})])).pending
    assert again.command == "overbook Oslo"  # The person must still see what approving would do.


async def test_an_edit_does_not_carry_a_tools_approved_request_over_to_other_arguments():
    def careful(ctx: Context, city: str):
        return f"Booked {city}." if ctx.approved else ActionResult.need_approval(f"{city} is full.")

    agent, model, item = await asked(careful)
    (again,) = (await agent.run(decisions=[Approve(item.id, {"city": "Rome"})])).pending
    assert again.reason == "Rome is full."
    await agent.run(decisions=[Approve(again.id)])
    assert model.told[0].endswith("Booked Rome.")
