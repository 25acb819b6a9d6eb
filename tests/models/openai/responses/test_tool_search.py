"""At OpenAI, a tool that a search found is declared in the conversation, so the prefix does not change."""

import pytest
from msgspec.structs import replace

from stepwell import Agent, tool
from stepwell.models import Message, ResponsesModel, ToolCall, ToolResult, ToolSchema
from tests.models.helpers import request
from tests.support.model_server import call_item, error, message_item, response_stream
from tests.support.sdk_types.openai import check_responses

SEARCH, REFUND, SHIP = map(ToolSchema, ("search_tools", "refund", "ship"))
FOUND = (
    Message.user("Refund it."),
    Message.assistant(ToolCall("a", "search_tools"), ToolCall("b", "search_tools")),
    Message.user(
        ToolResult("a", "Found.", loaded=("refund", "gone")), ToolResult("b", "", loaded=("refund",))
    ),
    Message.assistant(ToolCall("c", "refund")),
    Message.user(ToolResult("c", "Done.")),
)


@pytest.fixture(autouse=True)
def hello(server):
    server.default = response_stream(message_item("Hello."))


async def placed(server, provider, **settings):
    """The tools at the head of the request, those declared in it, and the namespaces of its calls."""
    wanted = replace(request(*FOUND, tools=(SEARCH, SHIP, REFUND), **settings), searchable=(REFUND, SHIP))
    await ResponsesModel("a", provider=provider, base_url=server.url).respond(wanted, lambda _: None)
    check_responses(sent := server.requests[-1].json)
    return (
        [each["name"] for each in sent["tools"]],
        [each["name"] for item in sent["input"] for each in item.get("tools", ())],
        [item["namespace"] for item in sent["input"] if "namespace" in item],
    )


async def test_each_request_of_a_run_extends_the_one_before(server):
    @tool(effect="read")
    def refund() -> str:
        """Refund an order."""
        return "Refunded."

    server.script(
        response_stream(call_item("search_tools", '{"query": "refund"}', call_id="a")),
        response_stream(call_item("refund", call_id="b", namespace="theirs")),
    )
    model = ResponsesModel("a", provider="openai", base_url=server.url)
    await Agent(model, tools=[refund], tool_search=True).run("Refund it.", store=":memory:")
    first, second, third = server.requests
    assert second.body.startswith(first.body.removesuffix(b"]}"))
    assert third.body.startswith(second.body.removesuffix(b"]}"))
    check_responses(third.body)
    added, call, result = third.json["input"][3:]
    assert (added["type"], added["tools"][0]["name"]) == ("additional_tools", "refund")
    assert (call["namespace"], result["output"]) == ("theirs", "Refunded.")


async def test_a_tool_is_declared_once_and_at_the_head_if_its_search_has_left_the_window(server):
    assert await placed(server, "openai") == (["search_tools", "ship"], ["refund"], ["refund"])


@pytest.mark.parametrize(
    ("provider", "settings", "refusals"),
    [
        (None, {}, []),
        ("azure", {}, []),
        ("openai", {"tool_choice": "refund"}, []),
        ("openai", {}, [error(400, "Invalid value: 'additional_tools'.")]),
    ],
)
async def test_otherwise_every_loaded_tool_is_at_the_head(server, provider, settings, refusals):
    server.script(*refusals)
    assert await placed(server, provider, **settings) == (["search_tools", "ship", "refund"], [], [])
