"""What each action does. Every model here is scripted."""

import asyncio
import re

import pytest

from stepwell import Agent, Approve, Deny, Limits, LoopState, Runtime, StreamRule, tool
from stepwell.errors import UsageError
from stepwell.events import StreamRuleFired, TextDelta
from stepwell.models import ModelError, ModelFault, Reasoning
from stepwell.testing import call
from tests.support.agents import promptly, records, snapshot, store_with_set_clock
from tests.support.runs import collect
from tests.support.streaming import Streamer, of_kind

sizes = pytest.mark.parametrize("size", [1, None])
PAUSE = StreamRule("refund", "pause", name="promises")


def shown(events):
    return "".join(delta.text for delta in of_kind(events, TextDelta))


async def test_stop_cuts_the_call_off_and_shows_nothing_from_the_match_on():
    model = Streamer(["Well, drop table users", asyncio.Event().wait])
    agent = Agent(model, stream_rules=[StreamRule("drop table", "stop", name="sql")])
    events = await promptly(collect(agent.stream("Go.", thread="t")))
    result, (fired,) = events[-1], of_kind(events, StreamRuleFired)
    assert (result.status, result.reason, shown(events)) == ("failed", "stream_rule", "Well, ")
    assert "'sql'" in result.error
    assert LoopState.STREAM_INTERVENTION in fired.states
    assert result.usage.output_tokens > 0
    assert [message.role for message in (await snapshot("t")).messages] == ["user"]


@sizes
@pytest.mark.parametrize("channel", ["text", "reasoning", "arguments"])
async def test_a_rule_reads_only_its_channels(channel, size):
    ran = []

    async def send(text: str):
        ran.append(text)

    parts = {"reasoning": Reasoning("bad"), "text": "bad", "arguments": call("send", text="bad")}
    for on in parts:
        model = Streamer([parts[channel], call("send", text="fine")], "Done.", size=size)
        ran.clear()
        result = await Agent(model, tools=[send], stream_rules=[StreamRule("bad", "stop", on=on)]).run("Go.")
        assert (result.status, bool(ran)) == (("failed", False) if on == channel else ("completed", True))


@sizes
async def test_retry_discards_the_reply_and_gives_the_guidance(size):
    model = Streamer("I guarantee it.", "I hope so.", size=size)
    rule = StreamRule("guarantee", "retry", guidance="Promise nothing.")
    assert (await Agent(model, stream_rules=[rule]).run("Go.")).output == "I hope so."
    (turn,) = model.requests[1].messages
    assert turn.text.endswith("Promise nothing.")
    assert "guarantee" not in turn.text


async def test_retries_are_bounded():
    model = Streamer("bad")
    result = await Agent(model, stream_rules=[StreamRule("bad", "retry", guidance="No.")]).run("Go.")
    assert (result.reason, len(model.requests)) == ("stream_rule", 4)


@sizes
async def test_report_changes_nothing_and_each_match_fires_once(size):
    text = f"TODO one, {'filler ' * 10}TODO two"
    rules = [StreamRule("TODO", "report"), StreamRule(re.compile(r"TODO \w+"), "report", window=12)]
    events = await collect(Agent(Streamer(text, size=size), stream_rules=rules).stream("Go."))
    assert shown(events) == events[-1].output == text
    excerpts = [fired.match.excerpt for fired in of_kind(events, StreamRuleFired)]
    assert excerpts == ["TODO", "TODO one", "TODO", "TODO two"]


async def test_a_flood_of_matches_is_all_masked_but_not_all_journaled():
    rules = [StreamRule("x", "mask", replacement="-"), PAUSE]
    result = await Agent(Streamer("x" * 300 + "refund"), stream_rules=rules).run("Go.", thread="t")
    assert result.pending[0].arguments["text"] == "-" * 300 + "refund"
    assert len(await records("t", StreamRuleFired)) == 101


async def test_rules_apply_to_a_fallback_model_which_starts_clean():
    first = Streamer(["A refund, sec", ModelError(ModelFault("fatal", "Down."))], name="first")
    rules = [StreamRule("secret", "mask"), PAUSE]
    agent = Agent(first, fallback_models=[Streamer("ret secret")], stream_rules=rules)
    assert (await agent.run("Go.")).output == "ret [masked]"


class TestPause:
    """Each `agent.run` is a runtime of its own, on one file."""

    def agent(self, size=1, gated=False, **options):
        self.paid = []

        @tool(requires_approval=gated)
        async def pay(cents: int):
            self.paid.append(cents)

        self.model = Streamer(["I will refund you.", call("pay", cents=5)], "Done.", size=size)
        return Agent(self.model, tools=[pay], stream_rules=[PAUSE], **options)

    @sizes
    async def test_approval_releases_the_reply_without_asking_the_model_again(self, size):
        agent = self.agent(size)
        events = await collect(agent.stream("Go.", thread="t"))
        (item,) = events[-1].pending
        assert (shown(events), self.paid) == ("I will " if size else "", [])
        assert item.arguments == {
            "text": "I will refund you.",
            "calls": [{"tool": "pay", "arguments": '{"cents":5}'}],
        }
        events = await collect(agent.stream(decisions=[Approve(item.id)]))
        assert shown(events) == "I will refund you.Done."
        assert (self.paid, len(self.model.requests)) == ([5], 2)

    async def test_approving_the_reply_does_not_approve_its_gated_call(self):
        agent = self.agent(gated=True)
        result = await agent.run(decisions=[Approve((await agent.run("Go.")).pending[0].id)])
        assert ([item.tool for item in result.pending], self.paid) == (["pay"], [])

    async def test_it_cannot_be_edited(self):
        agent = self.agent()
        with pytest.raises(UsageError, match="cannot be edited"):
            await agent.run(decisions=[Approve((await agent.run("Go.")).pending[0].id, {"text": "No."})])

    async def test_denial_discards_it_and_tells_the_model_why(self):
        agent = self.agent()
        result = await agent.run(decisions=[Deny((await agent.run("Go.")).pending[0].id, "Not ours.")])
        (turn,) = self.model.requests[1].messages
        assert (result.output, self.paid) == ("Done.", [])
        assert turn.text.endswith("Not ours.")

    async def test_expiry_is_a_denial(self):
        agent, store = self.agent(limits=Limits(pending_seconds=600)), store_with_set_clock()
        assert (await agent.run("Go.", thread="t", store=store)).pending
        store.clock.seconds += 601
        assert ((await agent.run(thread="t", store=store)).output, self.paid) == ("Done.", [])
        assert "expired" in self.model.requests[1].messages[-1].text

    async def test_cancel_withdraws_it_and_the_thread_goes_on_without_it(self):
        agent = self.agent()
        await agent.run("Go.", thread="t")
        async with Runtime() as runtime:
            assert (await runtime.cancel("t")).status == "cancelled"
            assert await runtime.pending() == await runtime.verify() == []
        assert ((await agent.run("Again.", thread="t")).output, self.paid) == ("Done.", [])
        assert [turn.role for turn in self.model.requests[1].messages] == ["user"]


@pytest.mark.parametrize(
    ("match", "options", "words"),
    [
        ("", {}, "matches some text"),
        (7, {}, "matches some text"),
        (asyncio.sleep, {}, "sync function"),
        (re.compile("a*"), {}, "empty string"),
        (re.compile(b"a"), {}, "must be text"),
        ("a", {"action": "hide"}, "Use one of"),
        ("a", {"on": "thoughts"}, "Use any of"),
        ("a", {"on": None}, "Use any of"),
        ("a", {"window": 0}, "out of range"),
        ("a", {"action": "retry"}, "needs `guidance`"),
        ("a", {"replacement": None}, "must be text"),
    ],
)
def test_a_bad_rule_is_refused_when_it_is_declared(match, options, words):
    with pytest.raises(UsageError, match=words):
        StreamRule(match, **{"action": "mask"} | options)
