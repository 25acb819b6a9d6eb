"""Rules decide whether a provider's tool is offered, and what it found is kept."""

import pytest

from stepwell import (
    Agent,
    Capability,
    Message,
    Milestone,
    ProviderTool,
    Rule,
    Runtime,
    Stop,
    StreamRule,
    Workflow,
)
from stepwell.errors import UsageError
from stepwell.models import Citation, ModelReply, ProviderBlock, Text
from stepwell.testing import call
from tests.support.agents import Script
from tests.support.runs import collect

SEARCH = ProviderTool("web_search", {"max_uses": 2})
SOURCE = Citation(url="https://a.example/", title="A", quote="It is code 4111.", origin="x", opaque={"i": 1})
BLOCK = ProviderBlock("web_search", "found code 4111", "x", {"page": "code 4111"})
FOUND = ModelReply(Message.assistant(BLOCK, Text("It is so.", citations=(SOURCE, SOURCE))))


async def offered(**options):
    model = Script("Done.")
    result = await Agent(model, tools=[SEARCH], **options).run("Go.")
    return model.requests[0].provider_tools if model.requests else result.error


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (SEARCH,)),
        ({"rules": [Rule.deny("web_*")]}, ()),
        ({"default_rule": "deny"}, ()),
        ({"default_rule": "ask", "rules": [Rule.allow("web_search")]}, (SEARCH,)),
        ({"rules": [Rule.ask("pay", when=lambda ctx, arguments: True)]}, (SEARCH,)),
    ],
)
async def test_rules_decide_whether_it_is_offered(options, expected):
    assert await offered(**options) == expected


@pytest.mark.parametrize(
    "options",
    [{"rules": [Rule.ask("web_search")]}, {"default_rule": "ask"}, {"rules": [Rule.deny(lambda *_: True)]}],
)
async def test_a_gate_that_cannot_be_applied_fails_the_run_before_any_request(options):
    assert "cannot be gated" in await offered(**options)


async def test_a_parents_rule_and_a_milestones_lock_hold():
    below = Script("Done.")
    child = Agent(below, name="child", tools=[SEARCH])
    await Agent(
        Script(call("child", task="Go."), "Done."), subagents=[child], rules=[Rule.deny("web_search")]
    ).run("Go.")
    assert below.requests[0].provider_tools == ()
    model = Script("Planned.", "Done.")
    phases = [
        Milestone("plan", "A.", lambda *_: True, unlocks=["web_*"]),
        Milestone("do", "B.", lambda *_: True),
    ]
    await Agent(model, tools=lambda ctx: [SEARCH], milestones=phases).run("Go.")
    assert [request.provider_tools for request in model.requests] == [(), (SEARCH,)]


async def test_a_model_without_it_says_so():
    class Plain:
        name = "plain"

        async def respond(self, request, on_delta): ...

    assert "does not have the provider's tool" in (await Agent(Plain(), tools=[SEARCH]).run("Go.")).error
    with pytest.raises(UsageError, match="web_search, web_fetch"):
        ProviderTool("websearch")
    with pytest.raises(UsageError, match="has no model"):
        Workflow("flow", tools=[SEARCH])


@pytest.mark.each_store
async def test_its_blocks_are_sent_back_and_its_citations_are_the_runs():
    model = Script(FOUND, "Sure.")
    agent = Agent(model, tools=[SEARCH])
    result = await agent.run("Is it?", thread="t")
    assert result.citations == (Citation(url="https://a.example/", title="A", quote="It is code 4111."),)
    assert (await agent.run(thread="t")).citations == result.citations
    assert (await agent.run("Sure?", thread="t")).citations == ()
    assert model.requests[1].messages[1] == FOUND.message


async def test_a_mask_reaches_what_it_found():
    async with Runtime(
        Agent(Script(FOUND), tools=[SEARCH], stream_rules=[StreamRule("4111", "mask")])
    ) as runtime:
        assert (await runtime.run("Is it?", thread="t")).output == "It is so."
        assert "code 4111" not in "".join(await collect(runtime.export("t")))


async def test_an_answer_that_a_hook_stops_leaves_no_citations():
    class Refuse(Capability):
        def on_answer(self, ctx, answer):
            return Stop("No.")

    result = await Agent(Script(FOUND), capabilities=[Refuse()]).run("Go.")
    assert (result.text, result.citations) == ("", ())
