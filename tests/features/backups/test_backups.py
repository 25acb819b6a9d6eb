"""A backup is one moment of its store, and what is restored from it repeats nothing unasked."""

import asyncio

import pytest
from msgspec.structs import replace

from stepwell import (
    Agent,
    Answer,
    Approve,
    Context,
    Error,
    Limits,
    NeedClarification,
    Retry,
    Runtime,
    Workflow,
    tool,
)
from stepwell.errors import UnreadableRecord
from stepwell.runtime.maintenance import export_format, exporting
from stepwell.stores.sqlite.store import SqliteStore
from stepwell.testing import ScriptedModel, call
from tests.support.runs import MovableClock, Shop, approve, collect
from tests.support.teams import scripted


def mailing(sent):
    @tool(requires_approval=True)
    async def send(to: str) -> str:
        sent.append(to)
        return f"sent to {to}"

    flow = Workflow("mailing")
    flow.map(flow.input, send, lambda to: {"to": to})
    return flow


async def dumps(runtime):
    return list(export_format.from_lines(await collect(runtime.export())))


def lines_of(*trees):
    return [line for tree in trees for line in export_format.Writer().tree(tree)]


@pytest.mark.each_store
async def test_an_export_is_of_one_moment_whatever_happens_while_it_is_read(path, shop):
    async with Runtime([shop.agent, mailing([])], store=path) as runtime:
        await runtime.run("hello", thread="first")
        waiting = await runtime.run(["a", "b"], agent="mailing", thread="t")
        await runtime.memory("ann").remember("size", "Medium.")
        before, export = await collect(runtime.export()), runtime.export()
        header = await anext(export)
        assert (await runtime.run(decisions=approve(waiting))).status == "completed"
        await runtime.memory("ann").remember("size", "Large.")
        await runtime.delete("first")
        assert [header, *await collect(export)] == before


@pytest.mark.each_store
async def test_verify_sees_no_disagreement_in_a_tree_that_moves_while_it_is_read(path, monkeypatch):
    read = exporting._dumps

    async def overtaken(*arguments):
        async for dump in read(*arguments):
            yield dump
            await runtime.run(decisions=approve(waiting))

    async with Runtime(mailing([]), store=path) as runtime:
        waiting = await runtime.run(["a", "b"], thread="t")
        monkeypatch.setattr(exporting, "_dumps", overtaken)
        assert await runtime.verify() == []
        assert (await runtime.thread("t")).status == "completed"


@pytest.fixture
async def moments():
    """A tree while both children wait, and once the first has ended."""
    async with Runtime(mailing([]), store=":memory:") as runtime:
        waiting = await runtime.run(["a", "b"], thread="t")
        early = await dumps(runtime)
        await runtime.run(decisions=[Approve(x.id) for x in waiting.pending if x.arguments["to"] == "a"])
        return early, await dumps(runtime)


async def test_a_child_that_ended_after_its_parent_was_read_is_reported_and_mended(moments, caplog):
    (parent, *_), (_, *children) = moments
    torn, sent = SqliteStore.in_memory(), []
    await torn.load(parent, *children)
    async with Runtime(store=torn) as old, Runtime(mailing(sent), store=":memory:") as new:
        (problem,) = await old.verify()
        assert "which has ended" in problem and await old.verify("t") == [problem]
        lines = await collect(old.export())
        assert await new.import_(lines) == await new.import_(lines)
        assert "mended" in caplog.text and await new.verify() == []
        result = await new.run(decisions=approve(await new.run(thread="t")))
    assert (result.output, sent) == (["sent to a", "sent to b"], ["b"])


@pytest.mark.parametrize("tear", ["a child is missing", "a child is behind"])
async def test_a_tree_that_cannot_be_made_whole_still_ends_and_repeats_nothing(moments, tear):
    early, late = moments
    tree, sent = early[::2] if tear == "a child is missing" else [late[0], *early[1:]], []
    async with Runtime(mailing(sent), store=":memory:") as runtime:
        await runtime.import_(lines_of(tree))
        assert await runtime.verify() == []
        await runtime.work(until_idle=True)
        assert [item.arguments for item in await runtime.pending()] == [{"to": "b"}]
        assert (await runtime.cancel("t")).status == "cancelled"
        assert (await runtime.verify(), sent) == ([], [])


async def test_any_two_moments_of_a_team_that_shares_a_budget_import_to_a_run_that_ends():
    @tool(effect="read")
    def look(page: int) -> str:
        return "seen"

    reader = Agent(
        ScriptedModel([*(call("look", page=n) for n in range(5)), "Read."]), name="reader", tools=[look]
    )
    flow = Workflow("reading")
    flow.map(flow.input, reader)
    store, seen = SqliteStore.in_memory(), []
    commit = store.commit

    async def watched(batch):
        released = await commit(batch)
        if batch.sent or (batch.append and batch.append.taken):
            assert await runtime.verify() == []
            seen.append(await dumps(runtime))
        return released

    store.commit = watched
    async with Runtime(flow, store=store) as runtime:
        await runtime.run(["a", "b"], thread="t", limits=Limits(steps=12))
    problems = set()
    for early, late in [pair for gap in (1, 4) for pair in zip(seen, seen[gap:], strict=False)]:
        # As format 1 was written: the tree's ids first, then the parent, then the children.
        tree, torn = [early[0], *late[1:]] if len(early) == len(late) else late[:1], SqliteStore.in_memory()
        await torn.load(*tree)
        async with Runtime(store=torn) as old, Runtime(flow, store=":memory:") as new:
            problems |= {problem.split(", ")[1].partition(".")[0] for problem in await old.verify()}
            await new.import_(old.export())
            await new.work(until_idle=True)
            assert (await new.run(thread="t")).status != "waiting"
            assert await new.verify() == []
    assert problems == {
        "whose run is not there",
        "which has ended",
        "which has budget that it was not lent",
        "and has not heard it ask for budget",
    }


async def test_a_damaged_tree_costs_an_import_no_other(runtime):
    for thread in "abc":
        await runtime.run("hello", thread=thread)
    a, b, c = await dumps(runtime)
    async with Runtime(store=":memory:") as target:
        with pytest.raises(UnreadableRecord, match=r"2 other thread.*Thread 'b'"):
            await target.import_(lines_of([a], [replace(b, runs=[])], [c]))
        assert [thread.id for thread in await target.threads()] == ["c", "a"]


@pytest.mark.parametrize("state", ["approved", "submitted", "running", "due"])
@pytest.mark.each_store
async def test_a_restored_run_that_could_have_gone_on_asks_before_it_acts(state, shop, path):
    clock, there = MovableClock(), Shop()
    clock.ahead_seconds = -1000
    async with Runtime(shop.agent, store=SqliteStore.in_memory(clock)) as source:
        if state == "approved":
            await source.submit(decisions=approve(await source.run("refund", thread="t")))
        elif state == "submitted":
            await source.submit("pay", thread="t")
        elif state == "due":
            await source.run("pay", thread="t", start_at=clock.now() + 500)
        else:
            running = asyncio.create_task(source.run("hold", thread="t"))
            await shop.gate.reached()
        backup = await collect(source.export())
        if state == "running":
            shop.gate.open()
            await running
    async with Runtime(there.agent, store=path) as restored:
        for _ in range(2):
            assert await restored.import_(backup) == ["t"]
        await restored.work(until_idle=True)
        assert await restored.import_(backup) == ["t"]
        (item,) = await restored.pending()
        assert (item.kind, there.effects) == ("uncertain", [])
        assert (await restored.run(decisions=[Answer(item.id, "done before")])).status == "completed"
        await restored.run("pay", thread="t")  # A new run is not in doubt.
        assert (there.effects, await restored.verify()) == (["pay"], [])


async def test_a_run_that_waited_for_a_person_makes_the_approved_call_and_asks_about_the_next(runtime, shop):
    waiting = await runtime.run("refund pay", thread="t")
    async with Runtime(shop.agent, store=":memory:") as restored:
        await restored.import_(runtime.export())
        (item,) = (await restored.run(decisions=approve(waiting))).pending
    assert (shop.effects, item.kind, item.tool) == (["refund"], "uncertain", "pay")


async def test_whoever_decides_an_item_that_was_open_in_the_backup_is_told_of_the_restore():
    async with Runtime(mailing([]), store=":memory:") as source:
        await source.run(["a", "b"], thread="t")
        backup, sent = await collect(source.export("t")), []
    async with Runtime(mailing(sent), store=":memory:") as restored:
        await restored.import_(backup)
        first, second = await restored.pending()
        assert "restored from a backup" in first.reason
        assert await restored.verify() == []
        waiting = await restored.run(decisions=[Approve(first.id, always=True)])
        assert (waiting.pending, sent) == ((second,), [first.arguments["to"]])
        assert await restored.verify() == []


async def test_a_call_whose_question_was_open_in_the_backup_asks_before_it_acts_on_the_answer():
    def book(ctx: Context):
        return booked.append(ctx.answers[0]) if ctx.answers else NeedClarification("Which day?")

    agent, booked = Agent(ScriptedModel([call("book"), "Done."]), name="desk", tools=[book]), []
    async with Runtime(agent, store=":memory:") as source, Runtime(agent, store=":memory:") as restored:
        await source.run("Book it.")
        await restored.import_(source.export())
        (question,) = await restored.pending()
        (item,) = (await restored.run(decisions=[Answer(question.id, "Monday")])).pending
        assert (question.reason, item.kind, booked) == ("Which day?", "uncertain", [])
        assert (await restored.run(decisions=[Retry(item.id)])).status == "completed"
        assert (booked, await restored.verify()) == (["Monday"], [])


async def test_a_tree_that_cannot_have_gone_on_is_restored_as_it_was(runtime):
    await runtime.run("pay", thread="later", start_at=4_000_000_000)
    await runtime.run("hello", thread="done")
    backup = await collect(runtime.export())
    async with Runtime(store=":memory:") as restored:
        await restored.import_(backup)
        assert await collect(restored.export()) == backup


async def test_in_a_restored_tree_only_a_decision_made_since_lets_a_call_run():
    async with Runtime(mailing([]), store=":memory:") as source:
        a, b = sorted((await source.run(["a", "b"], thread="t")).pending, key=lambda x: x.arguments["to"])
        await source.submit(decisions=[Approve(a.id)])
        backup, sent = await collect(source.export("t")), []
    async with Runtime(mailing(sent), store=":memory:") as restored:
        await restored.import_(backup)
        (item,) = (await restored.run(decisions=[Approve(b.id)])).pending
        assert (item.kind, item.arguments, sent) == ("uncertain", {"to": "a"}, ["b"])
        assert (await restored.run(decisions=[Retry(item.id)])).output == ["sent to a", "sent to b"]


@pytest.mark.parametrize(
    ("move", "moved", "effects"), [(True, None, ["pay"]), (False, True, ["pay"]), (True, False, [])]
)
async def test_the_export_or_its_importer_says_whether_it_was_a_move(runtime, move, moved, effects):
    await runtime.submit("pay", thread="t")
    there = Shop()
    async with Runtime(there.agent, store=":memory:") as target:
        await target.import_(runtime.export(move=move), moved=moved)
        await target.work(until_idle=True)
    assert there.effects == effects


async def test_the_run_that_continues_a_restored_one_asks_too(runtime):
    paid = []
    tools = [tool(lambda: 1, name="look", effect="read"), tool(lambda: paid.append(1), name="pay")]
    agent = Agent(ScriptedModel([call("look"), call("pay"), "Paid."]), name="payer", tools=tools)
    run_id = await runtime.submit("Pay.", thread="t", agent="payer", limits=Limits(steps=1))
    async with Runtime(agent, store=":memory:") as restored:
        await restored.import_(runtime.export())
        assert (await restored.run(thread="t")).reason == "step_limit"
        (item,) = (await restored.run(continue_run_id=run_id, limits=Limits(steps=9))).pending
    assert (item.kind, paid) == ("uncertain", [])


async def test_a_restored_thread_gives_out_no_id_that_its_original_has_used_since(path):
    keys, items = [], []

    @tool(requires_approval=True)
    def pay(ctx: Context):
        keys.append(ctx.idempotency_key)

    async def goes_on(runtime):
        items.extend((await runtime.run("Pay.", thread="t")).pending)
        await runtime.run(decisions=[Approve(items[-1].id)])

    agent = scripted("cashier", "Hello.", call("pay"), "Paid.", tools=[pay])
    async with Runtime(agent, store=":memory:") as original:
        await original.run("Hello.", thread="t")
        backup = await collect(original.export())
        await goes_on(original)
    async with Runtime(agent, store=path) as restored:
        for _ in range(2):
            await restored.import_(backup)
            await goes_on(restored)
            assert await restored.verify() == []
            await restored.delete("t")
    assert len(set(keys)) == len({item.id for item in items}) == 3


@pytest.mark.parametrize("is_moved_on", [False, True])
async def test_the_retry_of_a_workflow_that_had_failed_in_the_backup_asks(path, is_moved_on):
    flow = Workflow("payout")
    flow.tool(tool(lambda: Error("The bank is closed."), name="pay"))
    async with Runtime(flow, store=":memory:") as original:
        await original.run(thread="t")
        backup = await collect(original.export())
    if is_moved_on:
        async with Runtime(flow, store=":memory:") as between:
            await between.import_(backup)
            backup = await collect(between.export(move=True))
    async with Runtime(flow, store=path) as restored:
        await restored.import_(backup)
        [item] = (await restored.run(thread="t", retry_failed=True)).pending
    assert "restored from a backup" in item.reason
