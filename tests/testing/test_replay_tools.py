"""`replay` with a provider's tools, tool search, files and rewinds."""

import pytest

from stepwell import Agent, File, Message, ProviderTool, Retry, tool
from stepwell.runtime.edge import EdgeRuntime
from stepwell.testing import ScriptedModel, call, replay

SEARCH = ProviderTool("web_search", {"max_uses": 2})
PAYS = [call("search_tools", query="pay"), call("pay"), "Paid."]


def agent(provider_tool=SEARCH, tool_search=True, unused="It is never found."):
    tools = [
        tool(lambda: File(b"A receipt.", name="receipt.txt"), name="pay", description="Pay."),
        tool(lambda: "Done.", name="unused", description=unused),
    ]
    model = ScriptedModel(PAYS * 2)
    return Agent(model, name="shop", tools=[*tools, *filter(None, [provider_tool])], tool_search=tool_search)


@pytest.fixture
async def export():
    message = Message.user("Pay this.", File(b"An invoice.", name="invoice.txt"))
    async with EdgeRuntime(agent()) as runtime:
        await runtime.rewind("t", (await runtime.run(message, thread="t")).run_id)
        (item,) = (await runtime.run(message, thread="t")).pending
        assert (await runtime.run(decisions=[Retry(item.id)])).output == "Paid."
        return [line async for line in runtime.export("t")]


@pytest.mark.parametrize(
    ("changes", "subjects"),
    [
        ({}, []),
        ({"provider_tool": None}, ["the provider's tool web_search"]),
        ({"provider_tool": ProviderTool("web_search")}, ["the provider's tool web_search"]),
        ({"unused": "It has changed."}, ["the schema of unused"]),
        ({"tool_search": ["pay"]}, ["the schema of search_tools", "the tools that are searched for"]),
    ],
)
def test_each_change_is_one_difference(export, changes, subjects):
    assert [x.subject for x in replay(agent(**changes), export).differences] == subjects
