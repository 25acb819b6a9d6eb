"""A client sees its own name for a tool that the model must know by another."""

import pytest

from stepwell import Agent
from stepwell.kernel.format.model import TOOL_NAME
from stepwell.server import Server
from stepwell.testing import FunctionModel, call
from tests.server.protocols import test_ag_ui, test_ai_sdk
from tests.server.protocols.test_ai_sdk import newest
from tests.server.serving import TOKEN, run

TOOLS = [{"name": "cart.add", "description": "Add to the cart.", "parameters": {"type": "object"}}]


def reply(request):
    (offered,) = request.tools
    assert TOOL_NAME.fullmatch(offered.name)
    return request.messages[-1].results[0].text if request.turn else call(offered.name)


@pytest.fixture
def server():
    return Server(Agent(FunctionModel(reply), name="shop"), store="store.db", token=TOKEN)


async def test_through_ag_ui(script, client):
    chat = await test_ag_ui.Chat(script, client.base_url).run("Add it.", tools=TOOLS)
    answer = {
        "id": "a",
        "role": "tool",
        "toolCallId": chat.outcome["pendingToolCallIds"][0],
        "content": "1 item",
    }
    await chat.run(add=[answer], tools=TOOLS)
    assert chat.said == ["Add it.", "cart.add()", "1 item", "1 item"]


@newest
async def test_through_the_ai_sdk(sdk, client):
    chat = test_ai_sdk.Chat(sdk, client.base_url)
    await chat.open(body={"frontendTools": TOOLS})
    await chat.say("Add it.")
    output = {"tool": "cart.add", "toolCallId": chat.parts("tool-")[0]["toolCallId"], "output": "1 item"}
    assert (await chat.do("addToolOutput", output), chat.toolCalls) == ("1 item", ["cart.add"])


async def test_through_the_api_which_names_a_tool_that_it_refuses(client):
    (item,) = (await run(client, "Add it.", frontend_tools=TOOLS))["result"]["pending"]
    assert item["tool"] == "cart.add"
    refused = await client.post("/v1/runs", json={"input": "Add it.", "frontend_tools": TOOLS * 2})
    assert (refused.status_code, "'cart.add'" in refused.json()["detail"]) == (422, True)
