"""Bad input gets an error with a cause and a remedy, and loses nothing."""

import socket

import pytest

from stepwell import Agent, Answer, Approve, Context, Error, NeedClarification, Runtime, Success, tool
from stepwell.errors import NotFound, StoreError, UsageError
from stepwell.models import ChatCompletionsModel, ToolCall
from stepwell.testing import call
from tests.support.agents import Script, snapshot
from tests.support.model_server import ModelServer, calls

ODD, SPELLED = "a\0b\ud83dc", "a\0b\\ud83dc"


def pay(amount: float):
    return "Paid."


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("refund", "{}", "no tool named 'refund'. The tools are: pay"),
        ("", "{}", "no tool named ''"),
        (ODD, "{}", "no tool named"),
        ("pay", '{"amount": ', "Send it again with valid JSON"),
        ("pay", "[5]", "not a JSON object"),
        ("pay", "null", "not a JSON object"),
        ("pay", '{"amount": NaN}', "not a JSON object"),
        ("pay", '{"amount": ' + "[" * 5000 + "]" * 5000 + "}", "not run"),
        ("pay", "", "amount: Field required"),
        ("pay", '{"amount": "lots"}', "amount: Input should be a valid number"),
        ("pay", '{"amount": "inf"}', "amount: must be a finite number"),
        ("pay", '{"amount": 1, "tip": 1}', "tip: unknown argument"),
    ],
    ids=lambda value: ascii(value)[:24],
)
async def test_a_bad_call_goes_back_to_the_model_and_never_to_a_person(name, arguments, words):
    model = Script(ToolCall("", name, arguments), "Sorry.")
    result = await Agent(model, tools=[tool(pay, requires_approval=True)]).run("Pay")
    assert result.output == "Sorry."
    assert model.results[0].is_error
    assert words in model.told[0]


def circular():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (object(), "type object"),
        (b"\xff", "base64"),
        (iter([1]), "make it a list"),
        (circular(), "contains itself"),
        (Success({"handle": object()}, "Paid."), "type object"),
    ],
    ids=["object", "bytes", "iterator", "circular", "export"],
)
async def test_a_result_that_is_not_json_is_reported_as_a_call_that_did_run(value, words, caplog):
    ran = []

    @tool(reconcile=lambda: ran.append("reconcile"))
    def act():
        ran.append("act")
        return value

    model = Script(call("act"), "Done.")
    assert (await Agent(model, tools=[act]).run("Go")).output == "Done."
    assert "act ran to its end, but its result is not JSON" in model.told[0]
    assert words in model.told[0]
    assert "Return JSON" in caplog.text
    assert ran == ["act"]


async def test_nul_is_kept_and_a_lone_surrogate_is_spelled_out_in_what_is_said():
    model = Script(ODD)
    agent = Agent(model, instructions=ODD, tools=[tool(pay, description=ODD)])
    assert (await agent.run(ODD, thread="t")).output == SPELLED
    (request,) = model.requests
    assert (request.system, request.tools[0].description) == (SPELLED, SPELLED)
    assert [turn.text for turn in (await snapshot("t")).messages] == [SPELLED, SPELLED]
    assert (await agent.run(thread="t")).output == SPELLED


async def test_the_same_holds_for_whatever_a_tool_says_all_the_way_to_a_server():
    def say(ctx: Context, how: str):
        if how == "raise":
            raise OSError(ODD)
        if how == "ask" and not ctx.answers:
            return NeedClarification(ODD)
        return {"error": Error(ODD), "export": Success({ODD: ODD}, ODD)}.get(how, ODD)

    ways = ["plain", "error", "export", "raise", "ask"]
    with ModelServer(calls(*(("say", {"how": how}) for how in ways)), "Done.") as server:
        agent = Agent(ChatCompletionsModel("small", base_url=server.url), tools=[say])
        (item,) = (await agent.run("Go", thread="t")).pending
        assert item.reason == SPELLED
        assert (await agent.run(decisions=[Answer(item.id, "a\0b")])).output == "Done."
    sent = [turn["content"] for turn in server.requests[1].json["messages"] if turn["role"] == "tool"]
    assert [SPELLED in text for text in sent] == [True] * len(ways)
    assert (await snapshot("t")).working_set == {SPELLED: SPELLED}


async def test_nul_in_arguments_reaches_the_tool_and_a_lone_surrogate_goes_back_to_the_model():
    def echo(text: str):
        return text

    texts = [r'{"text": "a\u0000b"}', r'{"text": "\ud83d"}']
    model = Script([ToolCall("", "echo", text) for text in texts], "Done.")
    await Agent(model, tools=[echo]).run("Go")
    assert (model.told[0], model.results[1].is_error) == ("a\0b", True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"thread": "a\0b"}, "no control character"),
        ({"thread": "\ud83d"}, "lone surrogate"),
        ({"thread": ""}, "1 to 200 characters"),
        ({"thread": 7}, "must be text"),
        ({"metadata": {"name": "\ud83d"}}, r"metadata\['name'\].*lone surrogate"),
        ({"metadata": {"db": object()}}, r"metadata\['db'\].*not JSON"),
        ({"decisions": [Answer("id", "\ud83d")]}, "lone surrogate"),
        ({"decisions": [Approve("id", {"text": "\ud83d"})]}, "lone surrogate"),
        ({"input": " "}, "message is empty"),
        ({"input": 5}, "not text or a Message"),
        ({"input": None}, "nothing to run"),
        ({"treads": "t"}, "no option 'treads'"),
    ],
)
async def test_a_bad_request_is_refused_and_stores_nothing(options, words):
    async with Runtime(Agent(Script("Hello."))) as runtime:
        with pytest.raises(UsageError, match=words):
            await runtime.run(**{"input": "Hi", **options})
        assert await runtime.threads() == []


@pytest.mark.parametrize(
    "options", [{"thread": "nope"}, {"continue_run_id": "nope"}, {"decisions": [Approve("nope")]}]
)
async def test_an_unknown_id_is_named(options):
    await Agent(Script("Hello.")).run("Hello.")
    with pytest.raises(NotFound, match="nope"):
        await Agent(Script()).run(**options)


async def test_a_missing_key_fails_the_run_which_goes_on_once_it_is_set(monkeypatch):
    agent = Agent("openai:small")
    failed = await agent.run("Hi")
    assert (failed.reason, "Set OPENAI_API_KEY" in failed.error) == ("model_error", True)
    with ModelServer("Hello.") as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        assert (await agent.run(continue_run_id=failed.run_id)).output == "Hello."
    assert server.requests[0].json["messages"] == [{"role": "user", "content": "Hi"}]


async def test_a_dead_endpoint_fails_the_run_names_the_address_and_keeps_the_message():
    with socket.socket() as reserved:  # Bound, so that it is ours, but not listening.
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        failed = await Agent(ChatCompletionsModel("small", base_url=f"http://{address}/v1")).run("Hi")
    assert (failed.reason, address in failed.error) == ("model_error", True)
    assert (await Agent(Script("Hello.")).run(continue_run_id=failed.run_id)).output == "Hello."


@pytest.mark.sqlite_only
async def test_a_folder_is_not_a_store(tmp_path):
    with pytest.raises(StoreError, match=tmp_path.name):
        await Agent(Script("Hello.")).run("Hi", store=tmp_path)
