import asyncio
import io
import json
import re
import typing
from types import SimpleNamespace

import pytest

from stepwell import Agent, Approve, LoopState, Message, Pending, RetryableError, RunRequest, Runtime, Success
from stepwell.cli.display.record_lines import Reader
from stepwell.cli.display.terminal import Stream
from stepwell.cli.display.timeline import Timeline
from stepwell.kernel import inputs as i
from stepwell.kernel import records as r
from stepwell.kernel.format.config import Profile
from stepwell.kernel.format.graph import Node, NodeOutcome
from stepwell.kernel.format.mail import Cut, Halt
from stepwell.kernel.format.messages import (
    Citation,
    File,
    Image,
    ProviderBlock,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from stepwell.kernel.format.model import ModelFault, Usage
from stepwell.kernel.format.results import Fault, StateChange
from stepwell.kernel.format.run_result import Output, Reason
from stepwell.kernel.format.trees import Budget, BudgetRequest, Want
from stepwell.kernel.format.versions import FileChange, Versions
from stepwell.runtime.queries.tree import Node as TreeNode
from stepwell.runtime.queries.tree import Tree
from stepwell.stores.protocol import ThreadInfo
from tests.cli.helpers import HOSTILE, assert_harmless, stepwell, waiting, words


def submit(*requests):
    async def send():
        async with Runtime(Agent(name="shop")) as runtime:
            return [await runtime.submit(request) for request in requests]

    return asyncio.run(send())


def test_show_tells_the_story_within_80_columns():
    stepwell("approve", waiting(), "--by", "ann", "--app", "shop.py")
    shown = stepwell("show", "t").out
    story = [
        "Thread t: completed",
        "ContextAssembly > ProviderProjection > ModelStreaming",
        'call refund #1 {"order": "A77"}',
        "state Approval",
        "refund #1 approved by ann",
        "result refund #1: refunded A77 5",
        "assistant Done: refunded A77 5",
        "state Completed",
        "In all: 2 steps",
    ]
    assert re.search(".*".join(map(re.escape, story)), words(shown))
    assert max(map(len, shown.split("\n"))) <= 80


def test_long_text_and_tracebacks_are_shortened_unless_full():
    stepwell("run", "shop.py", "word " * 500 + "last", "--thread", "t")
    stepwell("run", "shop.py", 'fail {"text": "oh no"}', "--thread", "t")
    short, full = (words(stepwell("show", "t", *form).out) for form in ([], ["--full"]))
    assert "word last" not in short and "see --full" in short and "in fail raise ValueError(text)" in short
    assert "word last" in full and "see --full" not in full and "Traceback" in full


def test_show_says_what_is_unread_and_runs_nothing():
    stepwell("approve", waiting(), "--by", "ann")
    submit(RunRequest("t", "any news?"))
    done = stepwell("show", "t")
    unread = words(done.out.partition("Still unread in the mailbox")[2])
    assert "refund #1 approved by ann" in unread and "any news?" in unread
    assert done.hint("run") == ["run", "APP", "--thread", "t"]
    document = stepwell("show", "t", "--json").json
    assert [item["type"] for item in document["mailbox"]] == ["decided", "requested"]
    assert document["events"][0]["kind"] == "thread_created"


def test_every_kind_of_record_and_mail_is_shown_as_harmless_text():
    x = HOSTILE
    fault, request = Fault("raised", x, x), RunRequest(None, x, session_id=x, metadata={x: x}, start_at=1e18)
    said = Message.assistant(x, Reasoning(x), Image(x), ToolCall("c", x, x))
    item = Pending(id=x, kind="approval", reason=x, thread=x, root=x, agent=x, run_id=x, call_id="c", tool=x)
    plea, budget, node = BudgetRequest(typing.get_args(Want)), Budget(1, 2, 3, 4, 5), Node(x, "map", x)
    report = i.Report(
        x, x, NodeOutcome("failed", error=x), usage=Usage(1), doubts=(i.UnknownOutcome(x, x, "write", ()),)
    )
    doubt = i.UnknownOutcome(x, x, "write", (x,))
    mail = [
        *(
            i.Requested(x, request),
            i.Amended(x, request),
            i.Decided(Approve(x, {x: x}, x)),
            i.Cancel(x, x, x),
        ),
        *(i.Notice(x, x), i.AddMessages((said,)), i.ToolReturned(x, Success(output=x)), i.Tick()),
        *(i.Signalled(x, x), i.ChildReported(report), i.ChildPleaded(x, x, plea), i.Granted(x, budget)),
        i.Rewind(x, cut := Cut((x,), 0, acted=(x,))),
        i.FilesUploaded(x, change := FileChange(x, x, x)),
        *(i.AsideEnded(x, x, x), i.Restored((x,)), i.Abandoned(x), i.OutcomesShared(x, x, (doubt,), (x,))),
    ]
    records = [
        *(r.ThreadCreated(x, x), r.ThreadForked(x, x, {x: x}), r.Noted(x, x), r.Refused(mail[3], x)),
        *(r.StreamRuleFired(1, i.StreamMatch(x, "retry", "text", x, x)), r.ReplyHeld(said, Usage())),
        *(r.ReplyDiscarded(), r.OutputAccepted(Output({x: x})), r.TextSpooled(x, 1), r.InboxRead()),
        *(r.Recalled(x, x, (x,), x, x), r.Recalled(x), r.Trimmed("trim", ()), r.Compacted("drop", 3, x, x)),
        *(r.FilesChanged(change), r.FilesSet(Versions(x, x))),
        r.MessagesAdded((said, Message.user(ToolResult("c", x)))),
        *(r.HandlerRan(x, x, 5), r.RequestAccepted(x, request), r.RequestJoined(x, x), r.RunStarted(x, x)),
        *(r.RunAmended(x, request), r.Configured(x, Profile(instructions=x, models=(x, x)))),
        *(r.Moved(states=(LoopState.WAITING_FOR_RESUME,)), r.Recovered((x,), True), r.Stalled(x, 5)),
        *(r.RunInterrupted(Reason.CANCELLED, x, x, x), r.RunEnded(x, Reason.MODEL_ERROR, x), r.ParentTold(x)),
        *(
            r.ModelRequested(1, 1),
            r.ModelReplied(1, said, Usage()),
            r.ModelFailed(1, ModelFault("fatal", x), 5),
        ),
        *(r.CallStarted("c", x, "write", {x: x}), r.CallDeferred("c", "tool", RetryableError(x), 5)),
        *(r.CallFaulted("c", fault), r.ReconcileStarted("c"), r.ReconcileFailed("c", fault)),
        *(r.CallEnded("c", x, x, "unknown", (Image(x),), {x: x}), r.LateResult("c", x)),
        *(r.PendingOpened(item), r.PendingClosed(x, "expired")),
        *(r.InputAccepted(x), r.HandedOver(x, x), r.WorkflowBegun(x), r.ErrandBegun(x, x)),
        *(r.NodesAdded((node,), {x: (1, 2)}, cautions={x: x}), r.NodeStarted(x, 5), r.ItemFailed(x, 0, x)),
        *(r.NodeEnded(x, "failed", x), r.EventReceived(x, x), r.ChildrenPreempted((x,), x)),
        *(r.ChildrenSpawned((r.Child(x, x, x, x),), budget), r.ChildEnded(report), r.ChildAsked(x, plea)),
        *(r.BudgetGranted(x, budget), r.BudgetAsked(plea), r.BudgetReceived(budget)),
        *(r.PhaseBegun(x, x), r.MilestoneJudged(x, False, x), r.VerdictUnclear(x), r.ChoiceUnclear(x)),
        *(
            r.ThreadRestored((x,)),
            r.IdsRenewed(x),
            r.TimeSpent(1.5),
            r.RunAbandoned(x),
            r.RunAbandoned(x, is_over=True),
        ),
        *(r.HooksRan("before_tool", "c"), r.StateChanged({x: StateChange({x: x}, (x,))})),
        *(r.Rewound(cut), r.HookHalted(Halt(Reason.STOPPED, x)), r.HooksForked((0, 0))),
        r.MessagesAdded((Message.assistant(ProviderBlock(x, x), File(name=x, media_type=x, url=x)),)),
        r.MessagesAdded(
            (Message.assistant(Text(x, citations=(Citation(url=x, title=x), Citation(quote=x)))),)
        ),
        *(r.Voted(x, x), r.GrantUsed("c", x, x), r.MarkedUntrusted((x,)), r.Reminded(x, 1)),
        *(r.AsideHeard(x, x, x), r.AsidesRead(), r.CallRewritten(x, {x: x}), r.AnswerRewritten(1, x)),
        *(r.ResultScreened(x, i.Screening(question=x)), r.UndoBegun(Reason.CANCELLED, x), r.UndoDropped()),
        *(r.UndoStepAdded(x, 0, node, x), r.UndoStepEnded(x, 0, x)),
        *(r.AttemptHeard(x), r.AttemptHeard(x, x, True)),
        *(r.UnknownOutcomesTold((x,), (x,)), r.UnknownOutcomesHeard(x, x, (doubt,), (x,))),
    ]
    assert {*map(type, records)} == {*typing.get_args(r.Record)}
    assert {*map(type, mail)} == {*typing.get_args(i.MailItem)}
    assert all(list(Reader().read(record)) for record in records)
    out, view = io.StringIO(), SimpleNamespace(info=ThreadInfo(id=x, owner=x, parent=x), hold="free", head=30)
    timeline = Timeline(Stream(out), view, full=False)
    for record in records:
        timeline.add(record)
    timeline.end(mail, Tree(x, x, "failed", error=x, nodes=[TreeNode(x, "map", "", "failed", (x,), x)]))
    assert_harmless(out.getvalue())
    assert "[bold red]x[/]" in out.getvalue() and "WaitingForResume" in out.getvalue()


def test_runs_are_found_by_trace_ids_and_lineage():
    (parent,) = submit(RunRequest("parent", "hi"))
    traced = RunRequest(
        "child", "hi", dispatch_id="d1", session_id="s1", transport_request_id="r1", parent_run_id=parent
    )
    (child,) = submit(traced)
    for where in (
        *("--thread=child", "--dispatch-id=d1", "--session-id=s1", "--transport-request-id=r1"),
        *(f"--parent={parent}", "--parent-thread=parent"),
    ):
        assert [run["id"] for run in stepwell("runs", where, "--json").json["runs"]] == [child]
    assert len(stepwell("runs", "--status", "queued", "--agent", "shop", "--json").json["runs"]) == 2
    assert "no runs that match" in stepwell("runs", "--status", "failed").err
    for shown in (stepwell("runs").out, stepwell("show", "child").out):
        for fact in ("dispatch d1", "session s1", "transport request r1", f"parent run {parent}"):
            assert fact in words(shown)


def test_the_next_page_of_a_parents_runs_has_the_same_filters():
    (parent,) = submit(RunRequest("parent", "hi"))
    children = submit(*(RunRequest(name, "hi", parent_run_id=parent) for name in ("one", "two")))
    first = stepwell("runs", "--parent", parent, "--parent-thread", "parent", "--limit", "1")
    (rest,) = stepwell(*first.hint("runs"), "--json").json["runs"]
    assert rest["id"] in children and rest["id"] not in first.out


@pytest.mark.parametrize("verb", ["threads", "runs", "pending"])
def test_a_listing_that_is_cut_says_how_to_get_the_rest(verb):
    for thread in ("one", "-two", "it's three"):
        waiting(thread=thread)
    ids = [row["id"] for row in stepwell(verb, "--json").json[verb]]
    first = stepwell(verb, "--limit", "2")
    rest = stepwell(*first.hint(verb))
    assert [(id in first.out, id in rest.out) for id in ids] == [(True, False), (True, False), (False, True)]
    assert "cut" not in rest.err + stepwell(verb, "--limit", "3").err
    after = stepwell(verb, "--limit", "2", "--json").json["next"]
    assert stepwell("delete", "--yes", "--", "-two").status == 0
    assert [row["id"] for row in stepwell(verb, "--after", after, "--json").json[verb]] == ids[2:]


def test_pending_items_are_filtered_by_agent_and_tool_and_no_filter_is_dropped():
    item = waiting()
    agent = stepwell("pending", "--json").json["pending"][0]["agent"]
    assert item in stepwell("pending", "--agent", agent, "--tool", "refund").out
    assert stepwell("pending", "--agent", "other").out == stepwell("pending", "--tool", "other").out == ""
    for verb in ("pending", "threads", "runs"):
        twice, empty = stepwell(verb, "--owner", "ann", "--owner=bob"), stepwell(verb, "--owner", "")
        assert (twice.status, empty.status) == (2, 2) and "--owner is given 2 times" in twice.err


def test_threads_are_filtered_and_an_id_hides_nothing():
    waiting(thread="a\u202eb")
    stepwell("run", "shop.py", "hi", "--thread", "other", "--owner", "ann")
    shown = stepwell("threads", "--status", "waiting").out
    assert "a\\u202eb" in shown and "other" not in shown
    assert json.loads(stepwell("threads", "--owner", "ann", "--json").out)["threads"][0]["id"] == "other"
    shown = stepwell("threads", "--search", "HI", "--since", "1h", "--order", "activity").out
    assert "other" in shown and "u202e" not in shown
    assert [line.split()[-1] for line in shown.splitlines()] == ["SAID", "hi"]
    assert "no threads that match" in stepwell("threads", "--until", "2020-01-01").err
