import asyncio
import json
from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import Field

from stepwell import (
    Answer,
    Approve,
    Context,
    Deny,
    Error,
    Limits,
    NeedApproval,
    NeedClarification,
    Retry,
    RetryableError,
    Rule,
    RunRequest,
    Runtime,
    Success,
    ToolError,
    Workflow,
    open_inbox,
    tool,
)
from stepwell.api.capability import Toolset
from stepwell.errors import UsageError
from stepwell.testing import call
from tests.support.runs import Gate, approve
from tests.support.teams import Ledger, relay, scripted

pytestmark = pytest.mark.each_store(one_in=4)


@dataclass
class Job:
    topic: str
    count: int = 2


async def same(value):
    return value


async def fail():
    raise ToolError("It broke.")


async def statuses(path, thread):
    async with Runtime(store=path) as runtime:
        return {name: node.status for name, node in (await runtime.snapshot(thread)).nodes.items()}


async def test_bindings_keep_their_json_types_and_exports_enter_the_working_set(path):
    async def look_up(topic: str):
        return Success({"ids": [1, 2.5, None, True], "by": {"name": topic}}, "shown")

    flow = Workflow("flow", input_type=Job)
    found = flow.tool(look_up, {"topic": flow.input.topic})
    given = {
        "all": found["ids"],
        "one": found["ids"][1],
        "text": f"{found} by {found.by.name} ${{x}}",
        "n": flow.input.count,
    }
    flow.tool(same, {"value": given})
    async with Runtime(flow, store=path) as runtime:
        result = await runtime.run(Job("${input}"))
        assert result.output == {
            "all": [1, 2.5, None, True],
            "one": 2.5,
            "text": "shown by ${input} ${x}",
            "n": 2,
        }
        assert (await runtime.snapshot(result.thread)).working_set["by"] == {"name": "${input}"}


async def test_input_and_output_are_typed(path):
    flow = Workflow("flow", input_type=Job, output_type=Job)
    flow.returns({"topic": flow.agent(relay("echo"), f"on {flow.input.topic}"), "count": flow.input.count})
    assert (await flow.run({"topic": "x"}, store=path)).output == Job("on x", 2)
    assert (await flow.run('{"topic": "y", "count": 3}', store=path)).output == Job("on y", 3)
    bad = await flow.run({"count": "many"}, store=path)
    assert (bad.reason, "topic: Field required" in bad.error) == ("invalid_input", True)


async def test_a_result_that_does_not_fit_fails_the_run(path):
    flow = Workflow("flow", output_type=Job)
    flow.tool(same, {"value": flow.input})
    assert (await flow.run("text", store=path)).reason == "invalid_output"


async def test_a_node_starts_the_moment_that_its_own_dependencies_end(path):
    gate = Gate()

    async def slow():
        await gate.pass_through()

    async def release(value: int):
        gate.open()

    flow = Workflow("flow")
    flow.tool(slow)
    flow.tool(release, {"value": flow.tool(same, {"value": flow.tool(same, {"value": 1})})})
    assert (await flow.run("go", store=path)).status == "completed"


async def test_a_long_map_holds_up_no_other_node(path):
    order = []

    async def note(value):
        order.append(value)

    flow = Workflow("flow", limits=Limits(concurrency=2))
    flow.map(range(30), note)
    flow.tool(note, {"value": "late"}, after=[flow.tool(same, {"value": 1})])
    await flow.run("go", store=path)
    assert order.index("late") < 15


async def test_a_failure_skips_what_needs_it_unless_that_accepts_partial_results(path):
    flow = Workflow("flow")
    broken, fine = flow.tool(fail), flow.tool(same, {"value": 1}, name="fine")
    strict = flow.tool(same, {"value": broken}, name="strict")
    flow.tool(same, {"value": [broken["key"], strict, fine]}, name="lenient", partial=True)
    result = await flow.run("go", store=path)
    assert result.output == [None, None, 1]
    assert await statuses(path, result.thread) == {
        "fail": "failed",
        "fine": "completed",
        "strict": "skipped",
        "lenient": "completed",
    }


async def test_a_failure_that_nothing_accepts_fails_the_run_and_names_the_node(path):
    flow = Workflow("flow")
    flow.tool(same, {"value": flow.tool(fail)})
    flow.tool(same, {"value": flow.tool(same, {"value": {}}, name="empty")["key"]}, name="reader")
    result = await flow.run("go", store=path)
    assert (result.reason, result.error) == (
        "node_failed",
        "Node fail failed: It broke. Node reader failed: ${empty.key} has no value: there is no 'key' in {}",
    )


async def test_a_tool_node_honours_every_result(path):
    async def fussy(ctx: Context):
        if ctx.attempt == 1:
            return RetryableError("Later.", 0.01)
        if not ctx.answers:
            return NeedClarification("Which?")
        return Success({"got": ctx.answers[0]}) if ctx.approved else NeedApproval("Sure?")

    flow = Workflow("flow")
    flow.returns(flow.tool(fussy)["got"])
    asked = await flow.run("go", store=path)
    gated = await flow.run(decisions=[Answer(asked.pending[0].id, [7])], store=path)
    assert (await flow.run(decisions=approve(gated), store=path)).output == [7]


async def test_a_tool_node_honours_the_rules(path):
    ledger = Ledger()
    flow = Workflow("flow", rules=[Rule.deny("pay", when=lambda ctx, arguments: arguments["order"] == "C")])
    flow.returns(
        flow.reduce(lambda x: x, {"x": flow.map(["A", "B", "C"], ledger.gated)["outcomes"]}, partial=True)
    )
    result = await flow.run("go", store=path)
    items = {item.arguments["order"]: item.id for item in result.pending}
    done = await flow.run(decisions=[Approve(items["A"], {"order": "Z"}), Deny(items["B"])], store=path)
    assert (len(items), ledger.paid) == (2, ["Z"])
    assert done.output == [
        {"status": "completed", "output": "paid Z"},
        {"status": "failed", "error": "The call was denied."},
        {"status": "failed", "error": "The call was denied. A rule forbids it."},
    ]


def flaky_map(calls, broken, **options):
    async def double(n: int):
        calls.append(n)
        return Error("Not now.") if n in broken else 2 * n

    async def mail(total: int):
        calls.append(f"mail {total}")

    flow = Workflow("flow")
    total = flow.reduce(lambda numbers: sum(numbers), {"numbers": flow.map(flow.input, double)}, **options)
    flow.tool(mail, {"total": total})
    flow.returns(total)
    return flow


async def test_only_a_maps_failures_run_again(path):
    flow = flaky_map(calls := [], broken := {2, 4})
    failed = await flow.run([1, 2, 3, 4], store=path)
    assert failed.error == "Node double failed: 2 of 4 items did not complete. Item 1: Not now."
    broken.clear()
    calls.clear()
    assert (await flow.run(continue_run_id=failed.run_id, store=path)).output == 20
    assert sorted(calls, key=str) == [2, 4, "mail 20"]


async def test_a_completed_runs_failures_can_be_retried_and_no_effect_is_repeated(path):
    flow = flaky_map(calls := [], broken := {2}, partial=True)
    assert (await flow.run([1, 2], thread="t", store=path)).output == 2
    broken.clear()
    calls.clear()
    assert ((await flow.run(thread="t", retry_failed=True, store=path)).output, calls) == (6, [2])


async def test_retrying_a_node_of_unknown_outcome_asks_a_person(path):
    calls = []

    async def pay():
        calls.append(1)
        if len(calls) == 1:
            raise TimeoutError

    flow = Workflow("flow")
    flow.tool(pay)
    failed = await flow.run("go", store=path)
    waiting = await flow.run(continue_run_id=failed.run_id, store=path)
    assert ([item.kind for item in waiting.pending], calls) == (["uncertain"], [1])
    assert (await flow.run(decisions=[Retry(waiting.pending[0].id)], store=path)).status == "completed"


@pytest.mark.parametrize("guarded_then", [False, True])
@pytest.mark.parametrize("guarded_now", [False, True])
async def test_a_retried_agent_goes_on_in_its_own_conversation(path, guarded_then, guarded_now):
    ledger = Ledger()

    def flow(guarded):
        made = Workflow("flow", rules=[Rule.deny("clerk", when=lambda ctx, arguments: False)] * guarded)
        made.agent(relay("clerk", call("pay", order="A7"), tools=[ledger.pay], limits=Limits(steps=1)), "pay")
        return made

    failed = await flow(guarded_then).run(store=path)
    done = await flow(guarded_now).run(continue_run_id=failed.run_id, store=path)
    assert (done.output, ledger.paid) == ("paid A7", ["A7"])


async def test_a_retry_reaches_what_partial_nodes_had_missed(path):
    ledger, broken = Ledger(), {"b"}

    def get(key: str):
        return Error("Not now.") if key in broken else key

    flow = Workflow("flow")
    paid = flow.map(flow.map(["a", "b", "a"], get), ledger.pay, partial=True)
    whole = flow.reduce(lambda x: x if len(x) == 3 else Error("Too few."), {"x": paid})
    flow.returns([whole, flow.agent(relay("echo"), flow.tool(get, {"key": "b"}), partial=True)])
    assert (await flow.run(thread="t", store=path)).reason == "node_failed"
    broken.clear()
    done = await flow.run(thread="t", retry_failed=True, store=path)
    assert (done.output, ledger.paid) == ([["paid a", "paid a", "paid b"], "b"], ["a", "a", "b"])


async def test_a_ref_goes_after_a_dollar_sign_and_into_a_dataclass(path):
    flow = Workflow("flow")
    flow.agent(relay("echo", input_type=Job), Job(f"${flow.input.price}", flow.input.price))
    assert (await flow.run({"price": 5}, store=path)).output == '{"topic":"$5","count":5}'


@pytest.mark.parametrize(("value", "output"), [("a", "agent"), (True, "tool"), ("other", None)])
async def test_a_branch_runs_one_case_and_with_none_is_skipped(path, value, output):
    flow = Workflow("flow")
    chosen = flow.branch(flow.input["x"], {"a": (relay("echo"), "agent"), True: (same, {"value": "tool"})})
    flow.tool(same, {"value": chosen})
    result = await flow.run({"x": value}, store=path)
    assert result.output == output
    assert set((await statuses(path, result.thread)).values()) == {"completed" if output else "skipped"}


async def test_a_branch_has_a_default_and_binds_only_what_its_case_needs(path):
    flow = Workflow("flow")
    flow.branch(flow.input["x"], {1: (same, {"value": flow.input["absent"]})}, (same, {"value": "default"}))
    assert (await flow.run({"x": 2}, store=path)).output == "default"


@pytest.mark.parametrize(("times", "status"), [(3, "completed"), (9, "completed"), (2, "failed")])
async def test_a_loop_goes_on_until_its_condition_holds_within_its_bound(path, times, status):
    rounds = []

    async def grow(n: int):
        rounds.append(n)
        return {"n": n + 1, "enough": n == 2}

    flow = Workflow("flow")
    flow.loop(grow, lambda last: {"n": last.n}, start={"n": 0}, until=lambda last: last.enough, times=times)
    assert ((await flow.run("go", store=path)).status, rounds) == (status, [0, 1, 2][:times])


async def test_a_loop_can_repeat_a_whole_workflow(path):
    body = Workflow("body")
    body.agent(relay("echo"), f"{body.input}!")
    flow = Workflow("flow")
    flow.loop(body, start=flow.input, times=3)
    assert (await flow.run("go", store=path)).output == "go!!!"


async def test_a_judge_chooses_the_best_of_those_that_completed(path):
    drafts = iter(["short", Error("Stuck."), "the longest"])

    async def draft():
        return next(drafts)

    def longest(candidates: list[str]):
        return candidates.index(max(candidates, key=len))

    flow = Workflow("flow", limits=Limits(concurrency=1))
    flow.best_of(draft, {}, times=3, judge=longest)
    assert (await flow.run("go", store=path)).output == "the longest"


@pytest.mark.parametrize(
    ("said", "status"), [("Answer 1.", "completed"), ("7", "failed"), ("Neither.", "failed")]
)
async def test_an_agent_judges(path, said, status):
    flow = Workflow("flow")
    flow.best_of(relay("writer"), "a poem", times=2, judge=scripted("judge", said))
    assert (await flow.run("go", store=path)).status == status


async def test_a_workflow_waits_for_a_person(path):
    flow = Workflow("flow", default_rule="deny")
    flow.ask(f"How many {flow.input}?")
    (item,) = (await flow.run("kettles", store=path)).pending
    assert (item.kind, item.reason) == ("question", "How many kettles?")
    assert (await flow.run(decisions=[Answer(item.id, 3)], store=path)).output == 3


async def test_an_event_may_come_before_or_after_its_node_waits(path):
    flow = Workflow("flow")
    first = flow.event("paid")
    flow.returns([first, flow.event("shipped", after=[first])])
    async with Runtime(flow, store=path) as runtime:
        waiting = await runtime.run("go", thread="t")
        assert (waiting.status, waiting.pending, waiting.awaited) == ("waiting", (), (("t", "paid"),))
    async with Runtime(store=path) as runtime:
        await runtime.signal("t", "shipped", {"by": "van"})
        await runtime.signal("t", "paid", 12)
    assert (await flow.run(thread="t", store=path)).output == [12, {"by": "van"}]


async def test_an_event_that_never_comes_fails_its_node(path):
    flow = Workflow("flow")
    flow.event("paid", timeout=0.1)
    assert "did not come" in (await flow.run(store=path)).error


async def test_the_result_names_the_child_that_waits_for_an_event(path):
    inner, flow = Workflow("inner"), Workflow("flow")
    inner.event("paid")
    flow.agent(inner, "x")
    async with Runtime(flow, store=path) as runtime:
        waiting = await runtime.run()
        await runtime.signal(*waiting.awaited[0], 5)
        assert (await runtime.result(waiting.run_id)).output == 5
        assert [run.id for run in await runtime.runs(is_root=True)] == [waiting.run_id]


async def test_text_is_no_condition_and_bindings_make_nothing_huge(path):
    flow = Workflow("flow")
    flow.loop(same, start="false", until=lambda last: last, times=2)
    flow.map([flow.input] * 1000, same)
    error = (await flow.run(["x" * 10**6], store=path)).error
    assert ("must be true or false" in error, "come to over 8,000,000 bytes" in error) == (True, True)


async def test_a_cancel_ends_every_node(path):
    gate = Gate()

    @tool(effect="read")
    async def slow():
        await gate.pass_through()

    flow = Workflow("flow")
    flow.tool(
        same, {"value": flow.tool(slow, after=[flow.tool(same, {"value": 1}, name="first")])}, name="final"
    )
    async with Runtime(flow, store=path) as runtime:
        running = asyncio.create_task(runtime.run("go", thread="t"))
        await gate.reached()
        await runtime.cancel("t")
        assert (await running).status == "cancelled"
    assert await statuses(path, "t") == {"first": "completed", "slow": "cancelled", "final": "cancelled"}


async def test_a_run_keeps_the_graph_that_it_started_with(path):
    def flow(text):
        made = Workflow("flow")
        made.tool(same, {"value": text}, after=[made.ask("Ready?")])
        return made

    waiting = await flow("old").run("go", store=path)
    assert (await flow("new").run(decisions=[Answer(waiting.pending[0].id, 1)], store=path)).output == "old"


async def test_an_input_for_a_busy_workflow_is_a_run_of_its_own(path):
    flow = Workflow("flow")
    flow.returns([flow.input, flow.ask("Ready?")])
    first = await flow.run("one", thread="t", store=path)
    second = await flow.run(RunRequest(input="two"), thread="t", on_busy="steer", store=path)
    assert (await flow.run(decisions=[Answer(first.pending[0].id, 1)], store=path)).output == ["one", 1]
    assert second.run_id != first.run_id


async def test_bad_values_fail_only_their_node(path):
    flow = Workflow("flow")
    flow.map(flow.input, same)
    assert "A map needs a list" in (await flow.run("text", store=path)).error
    assert (await flow.run([], store=path)).output == []
    assert (await flow.run(json.dumps(["x" * 60_000]), store=path)).output == ["x" * 60_000]
    assert "too long" in (await flow.run("x" * 4_000_001, store=path)).error


async def two(a: int, b: int = 0): ...


@pytest.mark.parametrize(
    ("build", "error"),
    [
        (lambda f: f.tool(two, {"b": 1}), "Node 'two' leaves the input 'a' of two unbound"),
        (lambda f: f.tool(two, {"a": 1, "c": 1}), "Node 'two' gives two 'c', which it does not take"),
        (lambda f: f.tool(two, a=1), "Give inputs as one dict"),
        (lambda f: f.tool("absent"), "Node 'absent' names 'absent', but there is no such tool"),
        (lambda f: f.tool(two, {"a": f.input.topik}), "Node 'two' binds .* has only: topic, count"),
        (lambda f: f.tool(two, {"a": Workflow("other").input}), "not a node of this workflow"),
        (lambda f: f.tool(two, {"a": object()}), "must be JSON"),
        (lambda f: [f.tool(fail, name="x"), f.tool(fail, name="x")], "Node 'x' exists already"),
        (lambda f: f.tool(fail, name="input"), "cannot name a node"),
        (lambda f: f.reduce(tool(two), {"a": 1}), "has effects"),
        (lambda f: f.loop(same, times=0), "needs `times`"),
        (lambda f: f.best_of(same, {"value": 1}, times=2, judge=two), "leaves the input 'a' of two unbound"),
        (lambda f: 1 if f.input.count else 2, "has no value until the workflow runs"),
        (lambda f: f.ask(f"{Workflow('other').input}?"), "not a node of this workflow"),
        (lambda f: f.ask(f"{f.input}"[:3]), "its text was cut"),
        (lambda f: f.ask({f.input: 1}), "used as a key"),
        (lambda f: f"{f.input.count:.2f}", "has no value until the workflow runs"),
        (lambda f: "a" + f.input, "an f-string to join text"),
        (lambda f: list(f.input), "has no value until the workflow runs"),
    ],
)
def test_a_mistake_is_refused_where_it_is_written(build, error):
    with pytest.raises(UsageError, match=error):
        build(Workflow("flow", input_type=Job))


@pytest.mark.parametrize("rules", [[], [Rule.deny(lambda ctx, arguments: False)]])
async def test_a_workflow_inside_another_gets_its_input_as_json(path, rules):
    def double(n: int = 0):
        return 2 * n

    inner, outer = Workflow("inner"), Workflow("outer", rules=rules)
    inner.map(inner.input.task, double)
    outer.map(outer.input, inner)
    assert (await outer.run([{"task": [1, 2]}], store=path)).output == [[2, 4]]


async def test_a_result_of_none_is_checked_too(path):
    flow = Workflow("flow", output_type=Job)
    flow.tool(same, {"value": None})
    assert (await flow.run(store=path)).reason == "invalid_output"


async def test_a_notice_starts_no_workflow(path):
    ledger = Ledger()
    flow = Workflow("flow", input_type=Annotated[str, Field(min_length=5)])
    flow.tool(ledger.pay, {"order": flow.input})
    sender, receiver = open_inbox()
    async with Runtime(flow, store=path) as runtime:
        assert (await runtime.run(RunRequest("t", "x", run_inbox=receiver))).reason == "invalid_input"
        await sender.send("Some news.")
        await runtime.drain()
    assert ledger.paid == []


@pytest.mark.parametrize(
    ("name", "said"), [("same", "1"), ("absent", "Node 'n' names 'absent', but there is no such tool")]
)
async def test_a_toolsets_tool_is_named_and_checked_when_the_run_starts(path, name, said):
    class Listed(Toolset):
        async def tools(self):
            return [tool(same)]

    flow = Workflow("flow", tools=[Listed()])
    flow.tool(name, {"value": "1"}, name="n")
    result = await flow.run(store=path)
    assert (result.error or result.output).startswith(said)


@pytest.mark.parametrize(("value", "case", "taken"), [(1.0, 1, "gold"), (1, 1.0, "gold"), (1.5, 1, "other")])
async def test_a_whole_number_takes_its_branch_however_it_is_spelt(value, case, taken):
    def say(text: str):
        return text

    flow = Workflow("tiers")
    tier = flow.tool(tool(lambda: value, name="tier"))
    flow.branch(tier, {case: (say, {"text": "gold"})}, default=(say, {"text": "other"}))
    assert (await flow.run()).output == taken


async def test_a_rule_that_is_deployed_during_a_wait_holds_for_an_agent_node(path):
    def release(*rules):
        flow = Workflow("payout", rules=list(rules))
        flow.agent(clerk, "Pay.", after=flow.event("go"))
        return flow

    clerk = scripted("clerk", call("pay", order="A77"), "Paid.", tools=[(ledger := Ledger()).pay])
    await release().run(thread="t", store=path)
    async with Runtime(release(Rule.deny("clerk")), store=path) as runtime:
        await runtime.signal("t", "go")
        assert ((await runtime.run(thread="t")).status, ledger.paid) == ("failed", [])


async def test_a_run_still_starts_an_agent_that_a_deploy_took_out_of_its_graph(path):
    reader, writer = scripted("reader", "Read."), scripted("writer", "Written.")
    before, after = Workflow("essay"), Workflow("essay")
    before.agent(writer, before.agent(reader, "Read it.", after=before.event("go")))
    after.agent(writer, "Write it.")
    await before.run(thread="t", store=path)
    async with Runtime([after, reader], store=path) as runtime:
        await runtime.signal("t", "go")
        assert (await runtime.run(thread="t")).output == "Written."
