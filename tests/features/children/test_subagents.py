import asyncio
from dataclasses import dataclass

import pytest

from stepwell import Agent, Answer, Approve, Context, Deny, Limits, RunRequest, Runtime, Success, tool
from stepwell.errors import NotFound, UsageError
from stepwell.events import ChildEnded, ChildEvent, ChildrenSpawned, RunEnded, RunStarted, TextDelta
from stepwell.testing import FunctionModel, call
from tests.support.runs import Gate, approve, collect, records, until, working
from tests.support.teams import Ledger, latest, relay, scripted

pytestmark = pytest.mark.each_store(one_in=4)


@dataclass
class Order:
    id: str
    cents: int = 100


def paying_team(ledger, **options):
    clerk = relay("clerk", call("pay", order="A7"), tools=[ledger.gated])
    middle = relay("middle", call("clerk", task="pay"), subagents=[clerk])
    return relay("boss", call("middle", task="go"), subagents=[middle], **options)


async def test_a_child_is_offered_as_a_tool_with_one_argument(path):
    seen = []
    child = relay("helper", description="Knows things.")

    def reply(request):
        seen.append(request.tools)
        return latest(request) if request.turn else call("helper", task="say ${this}")

    result = await Agent(FunctionModel(reply), subagents=[child]).run("hi", store=path)
    (schema,) = seen[0]
    assert (schema.name, schema.description, list(schema.parameters["properties"])) == (
        "helper",
        "Knows things.",
        ["task"],
    )
    assert result.output == "say ${this}"


@pytest.mark.parametrize(
    ("input_type", "arguments", "told"),
    [(Order, {"id": "A7"}, '{"id":"A7","cents":100}'), (list[int], {"input": [1, "2"]}, "[1,2]")],
)
async def test_a_child_takes_its_input_type(path, input_type, arguments, told):
    boss = relay("boss", call("helper", **arguments), subagents=[relay("helper", input_type=input_type)])
    assert (await boss.run("hi", store=path)).output == told


async def test_invalid_input_goes_back_to_the_model_and_starts_no_child(path):
    boss = relay("boss", call("helper", cents="x"), subagents=[relay("helper", input_type=Order)])
    async with Runtime(boss, store=path) as runtime:
        result = await runtime.run("hi")
        assert "invalid arguments" in result.output
        assert await runtime.threads(parent=result.thread) == []


async def test_the_parent_gets_typed_output_and_exports(path):
    def find():
        return Success({"found": [1, 2]})

    child = scripted("helper", call("find"), call("final_answer", id="A7"), output_type=Order, tools=[find])
    async with Runtime(relay("boss", call("helper", task="x"), subagents=[child]), store=path) as runtime:
        result = await runtime.run("hi")
        assert result.output == '{"id":"A7","cents":100}'
        assert (await runtime.snapshot(result.thread)).working_set == {"found": [1, 2]}


async def test_a_child_inherits_the_terms_and_has_a_thread_named_after_the_call(path):
    seen = []

    async def peek(ctx: Context):
        seen.append(ctx)

    boss = relay("boss", call("helper", task="x"), subagents=[relay("helper", call("peek"), tools=[peek])])
    async with Runtime(boss, store=path) as runtime:
        request = RunRequest("t", "hi", owner="ann", metadata={"k": 1}, run_mode="scheduled", session_id="s")
        result = await runtime.run(request)
        (ctx,) = seen
        assert (ctx.owner, ctx.metadata, ctx.run_mode, ctx.session_id) == ("ann", {"k": 1}, "scheduled", "s")
        assert (ctx.parent_thread_id, ctx.parent_run_id) == ("t", result.run_id)
        assert ctx.thread == (await runtime.snapshot("t")).messages[1].calls[0].id
        assert [info.id for info in await runtime.threads()] == ["t"]
        (child,) = await runtime.threads(parent="t")
        assert (child.id, child.owner, child.agent, child.root) == (ctx.thread, "ann", "helper", "t")


async def test_children_of_one_step_run_side_by_side(path):
    barrier = asyncio.Barrier(3)

    async def meet():
        await barrier.wait()
        return "met"

    child = relay("helper", call("meet"), tools=[meet])
    boss = relay("boss", [call("helper", task=str(n)) for n in range(3)], subagents=[child])
    assert (await boss.run("hi", store=path)).output == "met | met | met"


async def test_a_grandchilds_approval_is_the_roots_to_decide_in_any_process(path):
    ledger = Ledger()
    result = await paying_team(ledger).run("hi", thread="t", store=path)
    (item,) = result.pending
    assert (result.status, item.root, item.agent, item.tool, ledger.paid) == (
        "waiting",
        "t",
        "clerk",
        "pay",
        [],
    )
    assert result.usage.total_tokens > 0
    done = await paying_team(ledger).run(thread="t", decisions=approve(result), store=path)
    assert (done.output, done.run_id, ledger.paid) == ("paid A7", result.run_id, ["A7"])
    again = await paying_team(ledger).run(decisions=approve(result), store=path)
    assert (again.output, ledger.paid) == ("paid A7", ["A7"])


async def test_a_waiting_tree_holds_nothing_and_a_pool_of_one_serves_it(path):
    ledger = Ledger()
    async with Runtime(paying_team(ledger), store=path) as runtime:
        run_id = await runtime.submit("hi", thread="t")
        await runtime.work(concurrency=1, until_idle=True)
        assert runtime._host.sessions == {}
        (item,) = await runtime.pending("t")
        assert await runtime.pending(item.thread) == [item]
        await runtime.submit(decisions=[Deny(item.id, "no")])
        await runtime.work(concurrency=1, until_idle=True)
        assert (await runtime.runs(id=run_id))[0].status == "completed"
        assert ledger.paid == []


async def test_the_roots_on_pending_hears_of_a_childs_item_and_on_finished_only_of_its_own_run(path):
    heard = []
    boss = paying_team(
        Ledger(),
        on_pending=lambda item: heard.append(item.agent),
        on_finished=lambda x: heard.append(x.thread),
    )
    result = await boss.run("hi", thread="t", store=path)
    await boss.run(decisions=approve(result), store=path)
    assert heard == ["clerk", "t"]


async def test_a_childs_item_expires_by_the_parents_limit(path):
    async with Runtime(paying_team(Ledger(), limits=Limits(pending_seconds=0.2)), store=path) as runtime:
        run_id = await runtime.submit("hi")
        async with working(runtime):
            await until(lambda: runtime.runs(id=run_id, status="completed"))
        assert "expired" in (await runtime.result(run_id)).output


async def test_a_failed_child_tells_what_it_had_done(path):
    ledger = Ledger()
    child = relay("helper", call("pay", order="A7"), tools=[ledger.pay], limits=Limits(steps=1))
    result = await relay("boss", call("helper", task="x"), subagents=[child]).run("hi", store=path)
    assert (
        result.output
        == "helper failed. The run reached its limit of 1 steps. These calls took effect: pay (1)."
    )


async def test_a_call_in_doubt_in_one_child_waits_for_a_person_in_the_next(path):
    attempts = []

    async def pay(order: str):
        attempts.append(order)
        raise TimeoutError

    child = relay("helper", call("pay", order="A7"), tools=[pay])
    boss = relay("boss", call("helper", task="x"), call("helper", task="again"), subagents=[child])
    result = await boss.run("hi", store=path)
    assert ([item.kind for item in result.pending], attempts) == (["uncertain"], ["A7"])
    done = await boss.run(decisions=[Answer(result.pending[0].id, "it was paid")], store=path)
    assert (done.output, attempts) == ("it was paid", ["A7"])


async def test_a_long_answer_of_a_child_is_spooled(path):
    boss = relay("boss", call("helper", task="x"), subagents=[scripted("helper", "y" * 100_000)])
    assert (await boss.run("hi", store=path)).output.startswith("[This is 100,000 characters long")


async def test_a_run_from_inside_a_tool_is_refused_unless_it_is_independent(path):
    other = scripted("other", "hello")

    async def sneak():
        return (await other.run("hi", store=path)).output

    def sneak_sync():
        return other.run_sync("hi", store=path).output

    async def openly():
        return (await other.run("hi", store=path, independent=True)).output

    boss = relay(
        "boss", [call("sneak"), call("sneak_sync"), call("openly")], tools=[sneak, sneak_sync, openly]
    )
    first, second, third = (await boss.run("hi", store=path)).output.split(" | ")
    assert ("subagents=" in first, "subagents=" in second, third) == (True, True, "hello")


async def test_child_events_come_between_the_spawn_and_the_end(path):
    boss = paying_team(Ledger())
    assert not any(isinstance(x, ChildEvent) for x in await collect(boss.stream("hi", store=path)))
    first = await collect(boss.stream("hi", store=path, children=True))
    second = await collect(boss.stream(decisions=approve(first[-1]), store=path, children=True))
    kinds = (RunStarted, ChildrenSpawned, ChildEnded, RunEnded)
    flat = [(x.name, x.event) if isinstance(x, ChildEvent) else ("boss", x) for x in first + second]
    assert [f"{name} {type(x).__name__}" for name, x in flat if isinstance(x, kinds)] == [
        *("boss RunStarted", "boss ChildrenSpawned", "middle RunStarted", "middle ChildrenSpawned"),
        *("clerk RunStarted", "clerk RunEnded", "middle ChildEnded", "middle RunEnded"),
        *("boss ChildEnded", "boss RunEnded"),
    ]
    assert "".join(x.text for name, x in flat if name == "clerk" and isinstance(x, TextDelta)) == "paid A7"
    async with Runtime(store=path) as runtime:
        stored = await collect(runtime.events(first[-1].thread, follow=False, children=True))
    assert [x.name for x in stored if isinstance(x, ChildEvent) and isinstance(x.event, RunEnded)] == [
        "clerk",
        "middle",
    ]


async def test_a_background_child_works_while_the_parent_goes_on_and_they_talk(path):
    gate = Gate()

    async def hold():
        await gate.pass_through()

    async def release():
        await gate.reached()
        await until(lambda: heard(runtime))
        gate.open()

    async def heard(runtime):
        (child,) = await runtime.threads(parent="t")
        return [x for x in await records(runtime, child.id) if "hurry" in getattr(x, "text", "")]

    child = relay("helper", call("tell_parent", message="started"), call("hold"), tools=[hold])

    async def wait():
        await gate.reached()

    steps = [
        call("helper", task="x"),
        call("wait"),
        call("message_child", id="helper-1", message="hurry"),
        call("release"),
    ]
    boss = relay("boss", *steps, background_agents=[child], tools=[wait, release])
    async with Runtime(boss, store=path) as runtime:
        result = await runtime.run("hi", thread="t")
        assert "helper-1 has ended" in result.output
        assert "[Notice from your parent] hurry" in result.output
        said = " ".join(message.text for message in (await runtime.snapshot("t")).messages)
        assert "[Notice from your child helper] started" in said


async def test_a_run_does_not_end_before_its_background_child(path):
    ledger = Ledger()
    child = relay("helper", call("pay", order="A7"), tools=[ledger.gated])
    boss = relay("boss", call("helper", task="x"), "All done, I think.", background_agents=[child])
    result = await boss.run("hi", store=path)
    assert result.status == "waiting"
    assert '"output":"paid A7"' in (await boss.run(decisions=approve(result), store=path)).output


async def test_a_tree_is_exported_imported_and_deleted_whole(path, tmp_path):
    ledger = Ledger()
    async with Runtime(paying_team(ledger), store=path) as runtime:
        result = await runtime.run("hi", thread="t")
        lines, leaf = await collect(runtime.export("t")), result.pending[0].thread
        with pytest.raises(UsageError, match="Delete the whole tree"):
            await runtime.delete(leaf)
        with pytest.raises(UsageError, match="only its parent"):
            await runtime.run("hello", thread=leaf)
        assert await runtime.prune(0) == []
        await runtime.delete("t")
        with pytest.raises(NotFound):
            await runtime.snapshot(leaf)
    async with Runtime(paying_team(ledger), store=tmp_path / "other.db") as runtime:
        assert len(await runtime.import_(lines)) == 3
        assert (await runtime.run(decisions=[Approve(result.pending[0].id)])).output == "paid A7"
        assert await runtime.prune(0) == ["t"]
        assert await runtime.runs() == []


async def test_a_worker_with_only_the_childs_agent_leaves_it_alone(path):
    ledger = Ledger()
    boss = paying_team(ledger)
    result = await boss.run("hi", store=path)
    clerk = relay("clerk", call("pay", order="A7"), tools=[ledger.gated])
    async with Runtime(clerk, store=path) as runtime:
        await runtime.submit(decisions=approve(result))
        await runtime.work(until_idle=True)
    assert ledger.paid == []
    assert (await boss.run(thread=result.thread, store=path)).output == "paid A7"


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: Agent(subagents=[Agent()]), "needs a short `name`"),
        (lambda: Agent(subagents=[Agent(name="a b")]), "needs a short `name`"),
        (lambda: Agent(subagents=Agent(name="a")), "must be a list of agents"),
        (lambda: Runtime(Agent(name="a", subagents=[Agent(name="a")])), "Two agents are named 'a'"),
    ],
)
def test_a_team_that_cannot_work_is_refused(make, error):
    with pytest.raises(UsageError, match=error):
        make()


async def test_a_child_cannot_have_a_tools_name(path):
    result = await relay("boss", tools=[tool(lambda: 1, name="x")], subagents=[relay("x")]).run(
        "hi", store=path
    )
    assert "Two tools are named 'x'" in result.error


async def test_deciding_on_the_childs_own_thread_needs_the_top_agent(path):
    boss = paying_team(ledger := Ledger())
    (item,) = (await boss.run("hi", thread="t", store=path)).pending
    there = {"thread": item.thread, "decisions": [Approve(item.id)], "store": path}
    with pytest.raises(UsageError, match="Run the agent 'boss' on thread 't'"):
        await relay("clerk").run(**there)
    assert ((await boss.run(**there)).output, ledger.paid) == ("paid A7", ["A7"])
