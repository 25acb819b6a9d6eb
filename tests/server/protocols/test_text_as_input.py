"""The command, the API and each protocol read a text as the same input."""

import json
from dataclasses import dataclass

import pytest

from stepwell import Agent, Message, RunRequest, Runtime, Workflow
from stepwell.kernel.features.typed_input.reading import with_text_as_input
from stepwell.kernel.format.messages import Image
from stepwell.server import Server
from stepwell.testing import FunctionModel
from tests.cli.helpers import stepwell
from tests.server.serving import TOKEN, run


@dataclass
class Order:
    cents: int


def echo(name, input_type=None):
    flow = Workflow(name, input_type=input_type)
    flow.returns({"got": flow.input})
    return flow


parrot = FunctionModel(lambda request: request.messages[-1].text)
agents = [
    echo("untyped"),
    echo("number", int),
    echo("text", str),
    echo("order", Order),
    Agent(parrot, name="typed", input_type=Order),
    Agent(parrot, name="plain"),
]
LONG = "word, " * 60_000
REFUSED = "invalid_input"
CASES = [
    ("untyped", "hello", {"got": "hello"}),
    ("untyped", "42", {"got": "42"}),
    ("untyped", "[not JSON", {"got": "[not JSON"}),
    ("untyped", ' {"a": [1]}', {"got": {"a": [1]}}),
    ("untyped", "[]", {"got": []}),
    ("untyped", LONG, {"got": LONG}),
    ("untyped", json.dumps([LONG]), {"got": [LONG]}),
    ("text", '{"a": 1}', {"got": '{"a": 1}'}),
    ("text", "42", {"got": "42"}),
    ("number", "42", {"got": 42}),
    ("number", "null", REFUSED),
    ("order", '{"cents": 5}', {"got": {"cents": 5}}),
    ("order", "five cents", REFUSED),
    ("typed", '{"cents": 5}', '{"cents":5}'),
    ("typed", '{"cents": "many"}', REFUSED),
    ("typed", "42", "42"),
    ("plain", '{"cents": 5}', '{"cents": 5}'),
]


def api(agent, text, id):
    return "/v1/runs", {"agent": agent, "thread": id, "input": text, "wait_seconds": 30}


def ag_ui(agent, text, id):
    message = {"id": id, "role": "user", "content": text}
    return f"/ag-ui/{agent}", {"threadId": id, "runId": id, "messages": [message]}


def ai_sdk(agent, text, id):
    message = {"id": id, "role": "user", "parts": [{"type": "text", "text": text}]}
    return f"/ai-sdk/{agent}", {"id": id, "messages": [message]}


def a2a(agent, text, id):
    message = {"messageId": id, "contextId": id, "role": "ROLE_USER", "parts": [{"text": text}]}
    return f"/a2a/{agent}", {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "SendMessage",
        "params": {"message": message},
    }


@pytest.fixture
def server():
    return Server(agents, store="store.db", token=TOKEN)


async def send(client, door, *case):
    path, body = door(*case)
    headers = {"a2a-version": "1.0", "content-type": "application/json"}
    return await client.post(path, content=json.dumps(body), headers=headers)


def outcome(result):
    return result["output"] if result["status"] == "completed" else result["reason"]


@pytest.mark.parametrize("door", [api, ag_ui, ai_sdk, a2a])
async def test_a_server_reads_it(client, door):
    for number, (agent, text, expected) in enumerate(CASES):
        for _ in range(1 if door is api else 2):  # A protocol's repeat finds the run that it started.
            assert (await send(client, door, agent, text, f"t{number}")).status_code == 200
        (listed,) = (await client.get(f"/v1/runs?thread=t{number}")).json()["items"]
        shown = (await client.get(f"/v1/runs/{listed['id']}")).json()
        assert outcome(shown["result"]) == expected, (agent, text[:40])


def test_the_command_reads_it():
    for agent, text, expected in CASES:
        done = stepwell("run", f"{__name__}:agents", text, "--agent", agent, "--json")
        assert outcome(done.json) == expected, (agent, text[:40])


async def test_a_workflow_reads_a_message_from_python_so_too():
    async with Runtime(agents, store="store.db") as runtime:
        for agent, text, expected in CASES:
            if agent not in ("typed", "plain") and len(text) < len(LONG):
                result = await runtime.run(text, agent=agent)
                assert (result.output if result.status == "completed" else result.reason) == expected
        assert (await runtime.run(RunRequest(input="[]"))).output == {"got": "[]"}


async def test_the_api_reads_it_for_an_agent_that_is_not_named(client):
    assert outcome((await run(client, "[1]"))["result"]) == {"got": [1]}
    await run(client, "hello", agent="typed", thread="t")
    assert outcome((await run(client, '{"cents": "many"}', thread="t"))["result"]) == REFUSED


async def test_a2a_has_it_as_text_in_a_history(client):
    task = (await send(client, a2a, "untyped", "hello", "t")).json()["result"]["task"]
    assert task["history"][0]["parts"] == [{"text": "hello"}]


@pytest.mark.parametrize("door", [api, ag_ui, ai_sdk, a2a])
async def test_a_blank_text_or_one_of_too_many_values_starts_nothing(client, door):
    for text, status in ((" ", 422), (json.dumps([0] * 50_001), 413)):
        response = await send(client, door, "untyped", text, "t")
        assert response.json()["error"]["code"] == -32602 if door is a2a else response.status_code == status
    assert (await client.get("/v1/runs")).json()["items"] == []


async def test_half_an_emoji_is_spelled_out_in_an_input(client):
    response = await send(client, api, "untyped", "cut \ud83d", "t")
    assert outcome(response.json()["result"]) == {"got": "cut \\ud83d"}


@pytest.mark.parametrize(
    "request_",
    [
        RunRequest(None, "[1]", continue_run_id="r"),
        RunRequest(None, [Message.user("[1]", Image("data:image/png;base64,YWJj"))]),
        RunRequest(None, "[1]", input=[2]),
        RunRequest(None, ["one", "two"]),
    ],
)
def test_messages_stay_where_an_input_would_lose_something(request_):
    assert with_text_as_input(request_, is_workflow=True, schema={}, is_wrapped=False) == request_
