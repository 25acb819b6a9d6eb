"""With many tools the model searches, and what it finds stays loaded."""

import pytest

from stepwell import Agent, Rule, Runtime, Toolset, tool
from stepwell.kernel.features.tool_search import feature
from stepwell.testing import call
from tests.support.agents import Script

NOUNS = [
    "invoice",
    "order",
    "ticket",
    "parcel",
    "customer",
    "refund",
    "coupon",
    "review",
    "warehouse",
    "supplier",
]
VERBS = [
    "get",
    "list",
    "create",
    "update",
    "delete",
    "archive",
    "export",
    "import",
    "merge",
    "split",
    "tag",
    "rate",
    "copy",
    "lock",
    "print",
]


def made(verb, noun):
    return tool(lambda: f"{verb} done", name=f"{verb}_{noun}", description=f"{verb.title()} a {noun}.")


MANY = [made(verb, noun) for verb in VERBS for noun in NOUNS]


class Server(Toolset):
    async def tools(self):
        return MANY


def shown(request):
    return [schema.name for schema in request.tools]


@pytest.mark.each_store
async def test_what_is_found_is_added_at_the_end_and_stays_through_runs_and_forks():
    search = call("search_tools", query="merge two customers")
    model = Script(search, call("merge_customer"), "One.", call("search_tools", query="get_order"), "Two.")
    async with Runtime(Agent(model, tools=[made("greet", "user"), Server()])) as runtime:
        await runtime.run("Go.", thread="t")
        await runtime.run("Go on.", thread=await runtime.fork("t"))
    first, second, *_, last = map(shown, model.requests)
    assert (first, second[:3], len(second)) == (["greet_user", "search_tools"], [*first, "merge_customer"], 7)
    assert last == [*second, "get_order"]
    assert model.told[1] == "merge done"
    assert model.results[-1].loaded == ("get_order",)
    assert {len(request.searchable) for request in model.requests} == {150}


@pytest.mark.parametrize(
    ("count", "wanted", "expected"),
    [(90, None, 90), (150, None, 1), (150, False, 150), (10, True, 1), (20, ["list_*"], 11)],
)
async def test_it_begins_past_a_threshold_or_on_request(count, wanted, expected):
    model = Script("Done.")
    await Agent(model, tools=MANY[:count], tool_search=wanted).run("Go.")
    assert len(model.requests[0].tools) == expected


async def test_rules_apply_to_a_tool_whether_or_not_it_was_found():
    model = Script(call("search_tools", query="delete_order"), [call("delete_order"), call("delete_ticket")])
    result = await Agent(model, tools=MANY, default_rule="ask", rules=[Rule.allow("get_*")]).run("Go.")
    assert [item.tool for item in result.pending] == ["delete_order", "delete_ticket"]


async def test_the_tool_that_was_found_longest_ago_is_put_away(monkeypatch):
    monkeypatch.setattr(feature, "MAX_LOADED", 2)
    model = Script(*[call("search_tools", query=f"get_{noun}") for noun in NOUNS[:3]], "Done.")
    await Agent(model, tools=MANY).run("Go.")
    assert shown(model.requests[-1]) == ["search_tools", "get_order", "get_ticket"]
