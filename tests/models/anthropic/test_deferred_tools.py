from itertools import pairwise

import pytest

from stepwell import Agent
from stepwell.models import Message, ToolCall, ToolResult, ToolSchema
from stepwell.models.anthropic.model import AnthropicModel
from tests.models.anthropic import wire
from tests.models.anthropic.helpers import BREAKPOINT, HI, content, respond, sent

SEARCH, LOOK, PAY = ToolSchema("search_tools"), ToolSchema("look"), ToolSchema("pay")
LOADED = {"tools": (SEARCH, LOOK), "searchable": (LOOK, PAY)}


def look() -> str:
    """Look around."""
    return "A door."


def pay() -> str:
    """Pay the bill."""
    return "Paid."


def searched(*names):
    found = ToolResult("c1", "Found.", loaded=names)
    return [HI, Message.assistant(ToolCall("c1", SEARCH.name)), Message.user(found)]


def deferred(server):
    return {tool["name"]: "defer_loading" in tool for tool in sent(server)["tools"]}


async def test_loading_a_tool_leaves_the_prefix_as_it_was(server, model):
    server.script(wire.streamed(wire.use("search_tools", query="look")), wire.streamed(wire.use("look")))
    await Agent(model, tools=[look, pay], tool_search=True).run("Hi", store=":memory:")
    bodies = [each.body.replace(BREAKPOINT, b"") for each in server.requests]
    assert len(bodies) == 3 and all(later.startswith(earlier[:-2]) for earlier, later in pairwise(bodies))
    assert deferred(server) == {"search_tools": False, "look": True, "pay": True}
    assert content(server, 2)[0]["content"] == [{"type": "tool_reference", "tool_name": "look"}]
    assert content(server)[0]["content"] == [wire.said("A door.")]


async def test_a_tool_is_shown_if_its_reference_has_left_the_window_or_it_is_forced(server, model):
    await respond(model, **LOADED)
    assert deferred(server) == {"search_tools": False, "look": False, "pay": True}
    await respond(model, *searched("look"), settings={"tool_choice": "pay"}, **LOADED)
    assert deferred(server) == {"search_tools": False, "pay": False, "look": True}


async def test_no_reference_names_a_tool_that_the_agent_has_lost(server, model):
    await respond(model, *searched("gone", "look"), **LOADED)
    assert content(server)[0]["content"] == [{"type": "tool_reference", "tool_name": "look"}]
    await respond(model, *searched("gone"), **LOADED)
    assert content(server)[0]["content"] == [wire.said("Found.")]


@pytest.mark.parametrize("why", ["an old model", "another server", "a refusal"])
async def test_without_deferring_the_loaded_tools_are_sent(server, other_server, named, model, why):
    if why == "an old model":
        model = named("claude-sonnet-4-0")
    elif why == "another server":
        server, model = other_server, AnthropicModel("claude-opus-5-5", base_url=other_server.url)
    else:
        server.script(wire.error(400, "tools.1.defer_loading: Extra inputs are not permitted"))
    await respond(model, *searched("look"), **LOADED)
    assert deferred(server) == {"search_tools": False, "look": False}
    assert content(server)[0]["content"] == [wire.said("Found.")]
