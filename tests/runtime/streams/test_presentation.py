"""What the presentation stream shows of a run, and what it holds or takes back."""

from dataclasses import dataclass

import pytest

from stepwell import Agent, Answer, Approve, Message, Milestone, Pending, RunRequest, RunResult, Verifier
from stepwell.events import ChildEvent, TextDelta
from stepwell.kernel import records as r
from stepwell.kernel.format.graph import NodeOutcome
from stepwell.kernel.format.mail import Report
from stepwell.kernel.format.messages import Reasoning, ToolCall
from stepwell.kernel.format.model import ModelFault, Usage
from stepwell.kernel.format.run_result import Output, Reason
from stepwell.kernel.format.trees import Lineage
from stepwell.runtime.edge import EdgeRuntime
from stepwell.runtime.streams.presentation import updates as u
from stepwell.runtime.streams.presentation.accepted_text import AcceptedText
from stepwell.runtime.streams.presentation.children import SHOWN_ITEMS
from stepwell.runtime.streams.presentation.presenter import ITEMS_PER_COUNT, Presenter
from stepwell.testing import ScriptedModel, call

WAITING = RunResult(status="waiting", thread="t", run_id="r")
TEXT = u.TextDelta | u.Message | u.TextDiscarded


@dataclass
class Typed:
    words: str


def presenter():
    return Presenter(AcceptedText({}, None))


def shown(*events, kinds=object, by=None):
    by = by or presenter()
    return [update for event in events for update in by.updates(event) if isinstance(update, kinds)]


def reply(attempt, *parts, **options):
    return r.ModelReplied(attempt, Message.assistant(*parts), Usage(), **options)


def whole(attempt, text):
    return [TextDelta(text, attempt, 0), u.Message(attempt, text)]


def item(kind, **fields):
    ids = {"id": "i", "thread": "t", "root": "t", "run_id": "r", "call_id": "c"}
    return Pending(kind=kind, reason="", agent="", tool="pay", **ids, **fields)


async def run(agent):
    async with EdgeRuntime(agent, store=":memory:") as runtime:
        events = runtime.stream("Go.", children=True)
        return [update async for update in runtime.presenter(agent.name).stream(events)]


async def test_a_run_is_its_turns_calls_results_and_end():
    def add(a: int, b: int) -> int:
        return a + b

    updates = await run(Agent(ScriptedModel([call("add", a=1, b=2), "It is 3."]), tools=[add]))
    assert [type(x) for x in updates if not isinstance(x, TextDelta)] == [
        *(u.Request, u.RunBegan),
        *(u.TurnBegan, u.Message, u.CallBegan, u.CallResult),
        *(u.TurnBegan, u.Message, u.End),
    ]
    began, result = (x for x in updates if isinstance(x, u.CallBegan | u.CallResult))
    assert (began.tool, began.arguments, result.text) == ("add", {"a": 1, "b": 2}, "3")
    assert "".join(x.text for x in updates if isinstance(x, TextDelta)) == "It is 3."
    assert updates[-1].result.output == "It is 3." and updates[-1].cursor


@pytest.mark.parametrize(
    ("replies", "options"),
    [
        (
            ["WRONG", "RIGHT"],
            {"milestones": [Milestone("m", "M.", Verifier.function(lambda _, x: x == "RIGHT"))]},
        ),
        (["WRONG", '{"words": "RIGHT"}'], {"output_type": Typed}),
    ],
)
async def test_only_the_accepted_answer_is_shown_and_only_once(replies, options):
    updates = await run(Agent(ScriptedModel(replies), **options))
    assert [x for x in updates if isinstance(x, TextDelta | u.Message) and x.text] == whole(2, replies[1])


async def test_a_sub_agents_work_comes_between_its_call_and_the_result():
    clerk = Agent(ScriptedModel(["Found it."]), name="clerk", description="Looks.")
    lead = Agent(ScriptedModel([call("clerk", task="Look."), "Done."]), name="lead", subagents=[clerk])
    updates = await run(lead)
    (start,) = (n for n, x in enumerate(updates) if isinstance(x, u.CallDelegated) and x.agent == "clerk")
    (end,) = (n for n, x in enumerate(updates) if isinstance(x, u.CallResult))
    said = [(x.label, x.update) for x in updates[start:end] if isinstance(x, u.FromChild)]
    assert ("clerk", u.Message(1, "Found it.")) in said
    assert all(x.is_call for x in updates if isinstance(x, u.NodeChanged))


def test_an_answer_hook_releases_the_answer_that_it_passes_and_no_other():
    assert shown(
        reply(1, "WRONG", is_claim=True),
        r.HooksRan("after_model"),
        r.HooksRan("on_answer", is_rejected=True),
        reply(2, "RIGHT", is_claim=True),
        r.HooksRan("after_model"),
        TextDelta("RIGHT", 2, 0),
        r.HooksRan("on_answer", text_seqs=(9,)),
        r.RunEnded("r", Reason.ANSWER),
        kinds=TEXT,
    ) == [u.Message(1, ""), u.Message(2, ""), *whole(2, "RIGHT")]


def test_a_check_that_passes_shows_nothing_while_another_is_to_come():
    assert shown(
        reply(1, "WRONG", is_claim=True),
        r.MilestoneJudged("m", True),
        r.HooksRan("on_answer", is_rejected=True),
        r.RunEnded("r", Reason.STOPPED),
        kinds=TEXT,
    ) == [u.Message(1, "")]


def test_the_parts_of_an_answer_that_was_cut_off_are_released_together():
    updates = shown(
        reply(1, "One ", is_claim=True, finish="truncated"),
        reply(2, "answer.", is_claim=True),
        r.HooksRan("on_answer", text_seqs=(4, 6)),
    )
    assert updates[2:] == [
        *(TextDelta("One ", 1, 0), TextDelta("answer.", 2, 0)),
        *(u.Message(1, "One "), u.Message(2, "answer.")),
    ]


def test_a_stream_that_began_after_the_reply_keeps_the_accepted_answer():
    verdict = r.HooksRan("on_answer", text_seqs=(4,))
    assert shown(TextDelta("RIGHT", 1, 0), verdict, WAITING, kinds=TEXT) == whole(1, "RIGHT")


@pytest.mark.parametrize(
    ("event", "is_discarded"),
    [
        (r.ModelFailed(1, ModelFault("overloaded", "Busy.")), True),
        (r.ModelRequested(2), True),
        (r.StreamRuleFired(1, r.StreamMatch("x", "retry")), True),
        (r.StreamRuleFired(1, r.StreamMatch("x", "stop")), True),
        (WAITING, True),
        (r.StreamRuleFired(1, r.StreamMatch("x", "report")), False),
    ],
)
def test_the_text_of_an_attempt_that_gave_no_reply_is_discarded(event, is_discarded):
    updates = shown(r.ModelRequested(1), TextDelta("Half", 1, 0), event, kinds=u.TextDiscarded)
    assert updates == [u.TextDiscarded(1)] * is_discarded


def test_text_that_an_interruption_keeps_is_not_discarded():
    stop = r.RunInterrupted(Reason.CANCELLED, "Stopped.", text="Half")
    assert shown(r.ModelRequested(1), TextDelta("Half", 1, 0), stop, WAITING, kinds=u.TextDiscarded) == []


def test_reasoning_is_apart_from_the_message_and_the_final_call_is_left_out():
    look = ToolCall("c1", "look")
    updates = shown(reply(1, Reasoning("Hm."), "Looking.", look, ToolCall("c2", "final_answer")))
    assert updates == [u.Reasoning(1, "Hm."), u.Message(1, "Looking.", (look,))]


def test_a_decided_call_shows_the_arguments_that_were_approved():
    by = presenter()
    by.expect(item("approval", arguments={"cents": 500}), Approve("i", {"cents": 5}))
    assert shown(r.CallStarted("c", "pay"), by=by) == [u.CallBegan("c", "pay", {"cents": 5})]


def test_a_clients_result_keeps_its_json():
    (result,) = shown(
        r.PendingOpened(item("frontend_tool")),
        r.PendingClosed("i", "decided", Answer("i", 7)),
        r.CallEnded("c", "pay", "7"),
        kinds=u.CallResult,
    )
    assert (result.is_from_client, result.output) == (True, Output(7))


def test_a_tool_run_shows_its_input_and_its_output():
    request = RunRequest(input={"cents": 5}, _lineage=Lineage(root="t", tool="pay"))
    events = [
        *(r.RequestAccepted("r", request), r.ErrandBegun("c", "pay"), r.CallStarted("c", "pay")),
        *(r.OutputAccepted(Output("paid")), r.CallEnded("c", "pay", "")),
    ]
    _, began, result = (x.update for x in shown(*(ChildEvent("k", "pay", event) for event in events)))
    assert (began.arguments, result.output) == ({"cents": 5}, Output("paid"))


def test_only_the_first_few_items_of_a_node_are_shown_and_the_rest_are_counted():
    threads = [f"k-map-{n}" for n in range(SHOWN_ITEMS + ITEMS_PER_COUNT)]
    updates = shown(
        r.ChildrenSpawned(tuple(r.Child(x, "r", "reader", "map", n) for n, x in enumerate(threads))),
        *(ChildEvent(x, "reader", reply(1, "Read.")) for x in threads),
        *(r.ChildEnded(Report(x, "r", NodeOutcome("completed"))) for x in threads),
    )
    assert [x.label for x in updates[:-1]] == [f"reader[{n}]" for n in range(SHOWN_ITEMS)]
    assert updates[-1] == u.Remark(f"{ITEMS_PER_COUNT} further items have ended")
