"""The kernel's retries and fallbacks, the test models, and what a model server receives."""

import itertools
import json
import random

import pytest

from stepwell import Agent, Answer, Approve, Context, Image, Message, ModelSettings, NeedClarification, tool
from stepwell.errors import UsageError
from stepwell.events import ModelFailed
from stepwell.models import ChatCompletionsModel, ModelError, ModelFault, ModelReply, Usage
from stepwell.testing import FunctionModel, ScriptedModel, call
from tests.support import model_server as wire
from tests.support.agents import Script, records, snapshot, store_with_set_clock

BUSY = ModelFault("transient", "Busy.", retry_after=0.001)


class Attempts(FunctionModel):
    """A scripted model with a reply or a fault for each attempt, rather than each turn."""

    def __init__(self, *outcomes, name="main"):
        super().__init__(self.next, name)
        self.left, self.requests = list(outcomes), []

    def next(self, request):
        self.requests.append(request)
        outcome = self.left.pop(0)
        if isinstance(outcome, ModelFault):
            raise ModelError(outcome)
        return outcome


async def look():
    return "nothing"


@pytest.fixture
def server():
    with wire.ModelServer() as server:
        yield server


def model_at(server):
    return ChatCompletionsModel("small", base_url=server.url, api_key=wire.API_KEY)


# The test models.


async def test_a_scripted_model_goes_by_the_threads_turns_so_a_new_one_carries_on():
    def agent():
        return Agent(ScriptedModel([["Looking.", call("look")], "First.", "Second."], 0.001), tools=[look])

    outputs = [(await agent().run("Go", thread=thread)).output for thread in ("a", "b", "a")]
    assert outputs == ["First.", "First.", "Second."]


async def test_a_script_that_runs_out_fails_the_run_and_says_so():
    result = await Agent(ScriptedModel([call("look")]), tools=[look]).run("Go")
    assert (result.reason, "asked for one more" in result.error) == ("model_error", True)


@pytest.mark.parametrize("replies", ["Hello.", [5], [[call("look"), None]]])
def test_a_bad_script_is_refused_at_once(replies):
    with pytest.raises(UsageError, match="repl"):
        ScriptedModel(replies)


async def test_a_function_model_gets_the_whole_request():
    async def echo(request):
        return (
            f"{request.system} {request.messages[-1].text} {request.tools[0].name} {request.settings.top_p}"
        )

    agent = Agent(FunctionModel(echo), instructions="Echo.", tools=[look], settings=ModelSettings(top_p=0.5))
    assert (await agent.run("Hi")).output == "Echo. Hi look 0.5"


async def test_a_model_that_raises_fails_the_run_with_the_cause():
    result = await Agent(FunctionModel(lambda request: 1 / 0)).run("Go")
    assert (result.reason, "ZeroDivisionError" in result.error) == ("model_error", True)


async def test_a_model_that_returns_the_wrong_type_is_told_what_to_return():
    class Plain:
        name = "plain"

        async def respond(self, request, on_text):
            return "Hello."

    assert "ModelReply" in (await Agent(Plain()).run("Go")).error


# Retries and fallbacks.


async def test_each_step_has_three_retries_of_the_same_request():
    model = Attempts(*[BUSY] * 3, call("look"), *[BUSY] * 3, "Done.")
    assert (await Agent(model, tools=[look]).run("Go")).output == "Done."
    assert model.requests[:4] == [model.requests[0]] * 4


async def test_a_fourth_failure_ends_the_run_and_it_can_be_continued():
    model = Attempts(*[BUSY] * 4, "Done.")
    agent = Agent(model)
    failed = await agent.run("Go")
    assert (failed.status, failed.reason, len(model.requests)) == ("failed", "model_error", 4)
    assert "Busy." in failed.error
    assert (await agent.run(continue_run_id=failed.run_id)).output == "Done."
    assert model.requests[-1] == model.requests[0]


@pytest.mark.parametrize("kind", ["fatal", "overflow"])
async def test_a_fault_that_would_recur_is_not_retried(kind):
    model = Attempts(ModelFault(kind, "No."), "Unused.")
    assert ((await Agent(model).run("Go")).reason, model.left) == ("model_error", ["Unused."])


async def test_without_a_retry_after_the_kernel_backs_off():
    await Agent(Attempts(ModelFault("transient", "Busy."), "Done.")).run("Go", thread="t")
    (failed,) = await records("t", ModelFailed)
    assert 0.37 <= failed.retry_at - failed.at <= 0.51


async def test_fallbacks_are_tried_in_order_and_serve_the_rest_of_the_run_only():
    main = Attempts(*[BUSY] * 4, "From main.")
    second = Attempts(ModelFault("fatal", "No credit."), name="second")
    third = Attempts(BUSY, call("look"), "From third.", name="third")
    agent = Agent(main, fallback_models=[second, third], tools=[look])
    assert (await agent.run("Go", thread="t")).output == "From third."
    assert (await agent.run("Again", thread="t")).output == "From main."


async def test_a_fallback_is_preferred_to_a_long_wait():
    main = Attempts(ModelFault("transient", "Slow down.", retry_after=3600))
    agent = Agent(main, fallback_models=[Attempts("From the spare.", name="spare")])
    assert (await agent.run("Go")).output == "From the spare."


# Replies that are not whole.


async def test_a_truncated_answer_is_continued_and_joined(server):
    server.script(wire.text("Once upon", finish_reason="length"), " a time.")
    agent = Agent(model_at(server))
    result = await agent.run("Tell a story")
    assert result.output == "Once upon a time."
    assert await agent.run(thread=result.thread) == result
    assert [turn["role"] for turn in server.requests[1].json["messages"]] == ["user", "assistant", "user"]


async def test_the_calls_of_a_truncated_reply_never_run_even_if_they_parse():
    model = Script(ModelReply(Message.assistant(call("look")), finish="truncated"), "Done.")
    assert (await Agent(model, tools=[look]).run("Go")).output == "Done."
    assert "not run: your reply was truncated" in model.told[0]


async def test_a_refusal_fails_the_run_runs_no_call_and_tries_no_fallback():
    model = Script(ModelReply(Message.assistant("I will not.", call("look")), finish="refused"), "Hello.")
    agent = Agent(model, tools=[look], fallback_models=[Attempts("Sure.")])
    failed = await agent.run("Go", thread="t")
    assert (failed.status, failed.reason, failed.text) == ("failed", "refusal", "I will not.")
    assert (await agent.run("Hi", thread="t")).output == "Hello."
    assert [result.is_error for result in model.results] == [True]


async def test_an_empty_reply_is_an_empty_answer_and_leaves_the_thread_valid():
    model = Script("", "Hello.")
    assert (await Agent(model).run("One", thread="t")).output == ""
    assert (await Agent(model).run("Two", thread="t")).output == "Hello."
    assert [(turn.role, turn.text) for turn in model.requests[1].messages] == [("user", "One\n\nTwo")]


# Against a server.


async def test_a_spec_and_the_environment_run_a_tool_loop(server, monkeypatch):
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    server.script(wire.calls(("look", {})), wire.text("Found ", "nothing."))
    result = await Agent("openai-chat:small", tools=[look]).run("Go")
    assert (result.output, result.usage) == ("Found nothing.", Usage(20, 10))
    *_, asked, answered = server.requests[1].json["messages"]
    assert (answered["tool_call_id"], answered["content"]) == (asked["tool_calls"][0]["id"], "nothing")


async def test_only_the_kernel_retries_so_a_server_sees_four_equal_requests(server):
    server.default = wire.error(503, "overloaded", {"Retry-After": "0.001"})
    result = await Agent(model_at(server)).run("Go", thread="t")
    assert (result.reason, "overloaded" in result.error) == ("model_error", True)
    assert [request.body for request in server.requests] == [server.requests[0].body] * 4
    assert len(await records("t", ModelFailed)) == 4


async def test_a_long_retry_after_parks_the_run_until_then(server):
    server.script(wire.error(429, "slow down", {"Retry-After": "3600"}), "Done.")
    agent, store = Agent(model_at(server)), store_with_set_clock()
    waiting = await agent.run("Go", thread="t", store=store)
    assert (waiting.status, waiting.resume_at) == ("waiting", store.clock.now() + 3600)
    store.clock.seconds += 3500
    assert ((await agent.run(thread="t", store=store)).status, len(server.requests)) == ("waiting", 1)
    store.clock.seconds += 100
    assert (await agent.run(thread="t", store=store)).output == "Done."


async def test_a_stream_that_breaks_off_leaves_nothing_in_the_thread(server):
    server.script(wire.stream(wire.chunk(content="Half a "), wire.DISCONNECT), "Whole.")
    assert (await Agent(model_at(server)).run("Go", thread="t")).output == "Whole."
    assert [turn.text for turn in (await snapshot("t")).messages] == ["Go", "Whole."]


async def test_a_bad_key_falls_back_at_once_to_the_same_model_elsewhere(server):
    server.script(wire.error(401, "bad key"))
    with wire.ModelServer("From the spare.") as spare:
        result = await Agent(model_at(server), fallback_models=[model_at(spare)]).run("Go")
    assert (result.output, len(server.requests)) == ("From the spare.", 1)


@pytest.mark.parametrize(
    "reply",
    [
        wire.stream(wire.chunk(refusal="I will not."), wire.chunk("stop"), wire.DONE),
        wire.text("I was about", finish_reason="content_filter"),
    ],
)
async def test_a_servers_refusal_is_a_refusal(server, reply):
    server.script(reply)
    assert (await Agent(model_at(server)).run("Go")).reason == "refusal"


def split_at_the_end_of_messages(request):
    """A body's bytes up to the end of its last message, and the rest."""
    text = request.body.decode()
    start = text.index("[", text.index('"messages"'))
    _, end = json.JSONDecoder().raw_decode(text, start)
    return text[: end - 1], text[end - 1 :]


async def test_each_request_extends_the_bytes_of_the_last_across_restarts(server):
    """Promise 7. Each run has a new agent, model and runtime, and lists its tools in another order."""
    restarts = itertools.count()

    def pay(amount: float, tags: frozenset[str] = frozenset("zyx")):
        return {"z": amount, "a": "é\ud83d\0"}

    def draw(ctx: Context):
        return Image("data:image/png;base64,AA==") if ctx.answers else NeedClarification("Colour?")

    def agent():
        tools = [tool(pay, requires_approval=True), draw, look]
        random.Random(next(restarts)).shuffle(tools)
        return Agent(model_at(server), tools=tools, instructions=lambda ctx: f"Start {next(restarts)}.")

    server.script(
        wire.calls(("look", ""), ("pay", '{ "amount":  1.50 }'), ("pay", "{broken"), ("missing", {})),
        wire.error(503, headers={"Retry-After": "0.001"}),
        wire.calls(("draw", {})),
        *[wire.calls(("look", {}))] * 3,
        "Done.",
    )
    result = await agent().run("Go ☃", thread="t")
    result = await agent().run(decisions=[Approve(result.pending[0].id, {"amount": 2})])
    result = await agent().run(decisions=[Answer(result.pending[0].id, "red")])
    assert result.output == "Done."
    server.script("Welcome.")
    same = Agent(model_at(server), tools=[look, draw, pay], instructions="Start 1.")
    assert (await same.run("Thanks", thread="t")).output == "Welcome."

    bodies = [split_at_the_end_of_messages(request) for request in server.requests]
    assert len(bodies) == 8
    for (before, rest_before), (after, rest_after) in itertools.pairwise(bodies):
        assert after.startswith(before)
        assert rest_after == rest_before
