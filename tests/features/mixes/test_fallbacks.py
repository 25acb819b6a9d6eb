"""Stream rules, when the model fails and another takes its place."""

from dataclasses import dataclass

import pytest

from stepwell import Agent, Runtime, StreamRule, tool
from stepwell.events import StreamRuleFired, TextDelta
from stepwell.kernel.format.model import ModelFault
from stepwell.models import ModelError
from stepwell.testing import FunctionModel, call
from tests.support.runs import approve, collect, records
from tests.support.windows import said

pytestmark = pytest.mark.each_store
MASK = StreamRule("sk-4f9a", "mask")


class Breaks:
    """Streams its words, and then fails for good."""

    name = "primary"

    def __init__(self, words):
        self.words = words

    def supports_output(self, schema):
        return True

    async def respond(self, request, on_delta):
        on_delta(self.words)
        raise ModelError(ModelFault("fatal", "The provider is gone."))


async def test_what_was_held_back_goes_with_the_failed_model_and_the_fallback_is_masked():
    fallback = FunctionModel(lambda request: "9a is no key, but sk-4f9a is.")
    agent = Agent(Breaks("The key is sk-4f"), fallback_models=[fallback], stream_rules=[MASK])
    async with Runtime(agent) as runtime:
        *events, result = await collect(runtime.stream("Which key?", thread="t"))
        stored = "".join(await collect(runtime.export("t")))
    deltas = [event for event in events if isinstance(event, TextDelta)]
    assert result.output == "9a is no key, but [masked] is."
    assert "".join(delta.text for delta in deltas if delta.attempt == 2) == result.output
    assert "sk-" not in stored + "".join(delta.text for delta in deltas)


async def test_a_pause_of_the_failed_reply_does_not_hold_the_fallbacks():
    agent = Agent(
        Breaks("You get a refund, and"),
        fallback_models=[FunctionModel(lambda request: "It has shipped.")],
        stream_rules=[StreamRule("refund", "pause")],
    )
    async with Runtime(agent) as runtime:
        assert (await runtime.run("Where is it?", thread="t")).output == "It has shipped."
        assert [fired.attempt for fired in await records(runtime, "t", StreamRuleFired)] == [1]


async def test_a_fallback_is_retried_and_paused_and_its_held_call_runs_once_after_a_restart():
    @dataclass
    class Receipt:
        key: str

    paid = []

    @tool
    def pay(memo: str) -> str:
        paid.append(memo)
        return "Paid."

    def reply(request):
        if request.messages[-1].results:
            return call("final_answer", key="sk-4f9a")
        if "Promise nothing." in said(request):
            return call("pay", memo="refund to sk-4f9a")
        return ["I guarantee it.", call("pay", memo="unchecked")]

    rules = [
        MASK,
        StreamRule("guarantee", "retry", guidance="Promise nothing."),
        StreamRule("refund", "pause"),
    ]
    options = {"tools": [pay], "stream_rules": rules, "output_type": Receipt}
    agent = Agent(Breaks(""), fallback_models=[FunctionModel(reply)], **options)
    waiting = await agent.run("Pay me back.", thread="t")
    assert (waiting.status, paid) == ("waiting", [])
    result = await agent.run(thread="t", decisions=approve(waiting))
    assert (result.output, paid) == (Receipt("[masked]"), ["refund to [masked]"])


async def test_a_stop_is_not_a_fault_that_a_fallback_may_get_around():
    asked = []
    agent = Agent(
        Breaks("DROP TABLE orders"),
        fallback_models=[FunctionModel(lambda request: asked.append(request) or "Done.")],
        stream_rules=[StreamRule("DROP TABLE", "stop")],
    )
    assert ((await agent.run("Clean up.")).reason, asked) == ("stream_rule", [])
