import asyncio
import json

import pytest

from stepwell import Agent, Answer, Deny
from stepwell.testing import call
from stepwell.toolsets.mcp.calls import calling
from stepwell.toolsets.mcp.calls.forms import Form
from tests.support.agents import Script, until
from tests.toolsets.mcp.helpers import offer


def form(**kinds):
    fields = {name: {"type": kind} for name, kind in kinds.items()}
    return {"type": "object", "properties": fields, "required": list(kinds)}


class Interview:
    def __init__(self, server, *forms, **arguments):
        self.model = Script(call("ask", forms=forms, **arguments), "done")
        self.agent = Agent(self.model, tools=[server])

    async def say(self, *answer):
        """Starts the run, or answers its question. Returns the next question."""
        if answer:
            result = await self.agent.run(thread="t", decisions=[Answer(self.item.id, *answer)])
        else:
            result = await self.agent.run("go", thread="t")
        self.item = result.pending[0] if result.pending else None
        return self.item and self.item.reason

    def say_in_a_new_loop(self, *answer):
        """Which has a new child, and nothing held, as a new process would."""
        return asyncio.run(self.say(*answer))


@pytest.mark.parametrize("kind", ["http", "stdio old", "http old"])
async def test_questions_are_asked_until_their_answers_are_valid(site, kind):
    interview = Interview(site.server(kind, name="desk"), form(seats="integer"), form(name="string"))
    assert await interview.say() == "MCP server 'desk' asks: Question 0?"
    assert (interview.item.kind, interview.item.schema) == ("question", form(seats="integer"))
    assert "'many' is not of type 'integer'" in await interview.say("many")
    assert "Question 1?" in await interview.say("2")
    assert await interview.say({"name": "Ada"}) is None
    assert json.loads(interview.model.told[0]) == [{"seats": 2}, {"name": "Ada"}]
    assert site.ledger.count("began") == 1


def test_a_question_outlives_the_client_and_the_server(site):
    interview = Interview(site.server(), form(name="string"))
    interview.say_in_a_new_loop()
    assert interview.say_in_a_new_loop("Ada") is None
    assert json.loads(interview.model.told[0]) == [{"name": "Ada"}]
    assert len(site.process_ids) == 2 and site.ledger.count("began") == 1


@pytest.mark.parametrize("kind", ["stdio", "stdio old"])
def test_a_lost_write_starts_over_only_if_a_person_says_so(site, kind):
    interview = Interview(site.server(kind), form(name="string"), sealed=True)
    interview.say_in_a_new_loop()

    async def later():
        assert "Start the call again" in await interview.say("Ada")
        assert "say yes or no" in await interview.say("Ada")
        assert site.ledger.count("began") == 1
        assert await interview.say("yes") is None

    asyncio.run(later())
    assert json.loads(interview.model.told[0]) == [{"name": "Ada"}]
    assert (site.ledger.count("began"), site.ledger.count("finished")) == (2, 1)


def test_a_lost_read_starts_over_by_itself(site):
    site.offer(offer("ask", readOnlyHint=True))
    interview = Interview(site.server("stdio old", trusted=True), form(name="string"))
    interview.say_in_a_new_loop()
    assert interview.say_in_a_new_loop("Ada") is None
    assert json.loads(interview.model.told[0]) == [{"name": "Ada"}]


async def test_a_hold_ends_in_time_and_the_outcome_then_stays_unknown(site, monkeypatch):
    monkeypatch.setattr(calling, "HOLD_SECONDS", 0.01)
    interview = Interview(site.server("stdio old"), form(name="string"))
    await interview.say()
    await until(lambda: "gave up" in site.ledger)
    await interview.say("Ada")
    assert await interview.say("no") is None
    assert "outcome is unknown" in interview.model.told[0] and site.ledger.count("began") == 1


async def test_a_call_that_ends_without_its_answer_is_not_made_again(site):
    interview = Interview(site.server("stdio old"), form(name="string"), impatient=True)
    await interview.say()
    (site.folder / "hurry").touch()
    await until(calling._held[next(reversed(calling._held))].task.done)
    assert await interview.say("Ada") is None
    assert interview.model.told[0].endswith("did not get the answer.]\nI used the default.")
    assert site.ledger.count("began") == 1


async def test_a_question_that_may_belong_to_another_call_is_not_shown(site):
    server = site.server("stdio old")
    hanging = asyncio.create_task(Agent(Script(call("hang")), tools=[server]).run("go"))
    await until(lambda: "called hang" in site.ledger)
    interview = Interview(server, form(name="string"))
    assert await interview.say() is None
    assert "cannot tell which call" in interview.model.told[0] and not hanging.done()
    hanging.cancel()


async def test_a_denied_question_sends_nothing_more(site):
    interview = Interview(site.server(), form(name="string"))
    await interview.say()
    await interview.agent.run(thread="t", decisions=[Deny(interview.item.id)])
    assert "not answered" in interview.model.told[0] and "finished" not in site.ledger
    assert "may or may not have taken effect" in interview.model.told[0]


async def test_a_denied_question_of_a_read_leaves_no_doubt(site):
    site.offer(offer("ask", readOnlyHint=True))
    interview = Interview(site.server(trusted=True), form(name="string"))
    await interview.say()
    await interview.agent.run(thread="t", decisions=[Deny(interview.item.id)])
    assert interview.model.told == ["The tool's question was not answered."]


@pytest.mark.parametrize(
    ("schema", "answer", "content"),
    [
        (form(a="string"), "12", {"a": "12"}),
        (form(a="string"), 12, {"a": "12"}),
        (form(a="boolean"), "No", {"a": False}),
        (form(a="number"), "1.5", {"a": 1.5}),
        (form(a="array"), "x, y", {"a": ["x", "y"]}),
        (form(a="string", b="integer"), '{"a": "x", "b": 1}', {"a": "x", "b": 1}),
        (form(), "yes", {}),
        (form(), "no", None),
    ],
)
def test_plain_answers_fill_a_form(schema, answer, content):
    response = Form("?", schema).respond(answer)
    assert (response["action"], response.get("content")) == (
        "decline" if content is None else "accept",
        content,
    )


@pytest.mark.parametrize(
    ("schema", "answer", "words"),
    [
        (form(a="string", b="string"), "x", "the fields a, b"),
        (form(a="string"), {"a": "x", "b": 1}, "no field 'b'"),
        (form(a="array"), [{}], "list of texts"),
        (form(a="string"), None, "not of type"),
    ],
)
def test_a_wrong_answer_is_explained(schema, answer, words):
    with pytest.raises(ValueError, match=words):
        Form("?", schema).respond(answer)
