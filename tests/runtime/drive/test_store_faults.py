"""Damaged data, a full disk, and commits that fail or may have."""

import asyncio
import subprocess
import sys
from itertools import count

import pytest

from stepwell import Agent, Runtime, Workflow
from stepwell.errors import StoreError, UnreadableRecord
from stepwell.events import RunEnded
from stepwell.stores import store_at
from stepwell.stores.protocol import Batch, NewThread
from stepwell.testing import ScriptedModel, call
from tests.support.runs import Shop, approve, collect, has_status, records, sql, texts, until, working


class FaultyStore:
    """Fails each commit for which `fails(batch)` holds: before writing it, or if `doubtful`, after."""

    def __init__(self, fails=lambda batch: False, *, doubtful=False):
        self.inner, self.fails, self.doubtful, self.failures = store_at(":memory:"), fails, doubtful, 0
        for name in dir(self.inner):
            if not name.startswith("_") and name != "commit":
                setattr(self, name, getattr(self.inner, name))

    async def commit(self, batch):
        if not self.fails(batch):
            return await self.inner.commit(batch)
        if self.doubtful:
            await self.inner.commit(batch)
        self.failures += 1
        raise StoreError("The disk is full.")


async def test_a_thread_that_cannot_run_is_let_go_once_the_store_is_back(shop):
    store = FaultyStore(lambda batch: batch.append and store.failures < 3)
    await store.inner.commit(Batch(new_threads=[NewThread("t", "nonce")], sent=[("t", b"from the future")]))
    async with Runtime(shop.agent, store=store) as runtime:
        await runtime.work(until_idle=True)
        assert (store.failures, (await store.view("t")).hold) == (3, "free")


def holds(batch, kind):
    return batch.append and any(f'"kind":"{kind}"'.encode() in entry.body for entry in batch.append.entries)


@pytest.fixture
async def waiting(path):
    """The waiting runs of threads "bad" and "good", whose keys are 1 and 2."""
    agent = Shop().agent
    await agent.run("hello", thread="bad", store=path)
    return [await agent.run("refund", thread=thread, store=path) for thread in ("bad", "good")]


@pytest.mark.parametrize(
    ("change", "words"), [("checksum = 0", "is damaged"), ("version = 3", "is from a newer release")]
)
@pytest.mark.sqlite_only
async def test_a_bad_record_is_named_and_its_thread_is_left_untouched(shop, path, waiting, change, words):
    sql(path, f"UPDATE journal SET {change} WHERE thread = 1 AND seq = 9")
    journal = sql(path, "SELECT * FROM journal")
    async with Runtime(shop.agent, store=path) as runtime:
        attempts = [runtime.run(decisions=approve(waiting[0])), runtime.snapshot("bad"), runtime.fork("bad")]
        attempts += [records(runtime, "bad"), collect(runtime.export("bad")), runtime.cancel("bad")]
        for attempt in attempts:
            with pytest.raises(UnreadableRecord, match=f"Record 9 of thread 'bad' {words}"):
                await attempt
    assert (sql(path, "SELECT * FROM journal"), shop.effects) == (journal, [])


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE journal SET checksum = 0 WHERE thread = 1 AND seq = 9",
        "UPDATE journal SET version = 3 WHERE thread = 1 AND seq = 9",
        'UPDATE mail SET body = \'{"type":"from_the_future"}\' WHERE thread = 1',
    ],
)
@pytest.mark.sqlite_only
async def test_a_worker_logs_a_bad_thread_once_and_serves_the_rest(shop, path, waiting, caplog, damage):
    async with Runtime(shop.agent, store=path) as runtime:
        for result in waiting:
            await runtime.submit(decisions=approve(result))
        sql(path, damage)
        await runtime.work(concurrency=1, until_idle=True)
        assert [info.id for info in await runtime.threads(status="completed")] == ["good"]
    assert (shop.effects, caplog.text.count("Thread 'bad' cannot run")) == (["refund"], 1)


@pytest.mark.sqlite_only
async def test_a_decision_sent_while_a_record_was_unreadable_is_kept_for_a_release_that_reads_it(
    shop, path, waiting
):
    sql(path, "UPDATE journal SET version = 3 WHERE thread = 1 AND seq = 9")
    with pytest.raises(UnreadableRecord):
        await shop.agent.run(decisions=approve(waiting[0]), store=path)
    sql(path, "UPDATE journal SET version = 2")
    assert (await shop.agent.run(thread="bad", store=path)).output == "re: refunded"


@pytest.mark.sqlite_only
async def test_a_damaged_thread_can_be_forked_from_before_the_damage(path, waiting):
    async with Runtime(store=path) as runtime:
        (ended,) = await records(runtime, "bad", RunEnded)
        sql(path, "UPDATE journal SET checksum = 0 WHERE thread = 1 AND seq = 9")
        assert await texts(runtime, await runtime.fork("bad", at=ended.cursor)) == ["hello", "re: hello"]


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE pending SET item = '{' WHERE thread = 1",
        "UPDATE threads SET standing = '{' WHERE key = 1",
        "UPDATE runs SET status = 'x' WHERE thread = 1",
    ],
)
@pytest.mark.sqlite_only
async def test_a_damaged_row_is_named_with_its_thread(shop, path, waiting, damage):
    sql(path, damage)
    with pytest.raises(UnreadableRecord, match="'bad'"):
        await shop.agent.run(thread="bad", store=path)
    assert (await shop.agent.run(decisions=approve(waiting[1]), store=path)).status == "completed"


@pytest.mark.sqlite_only
async def test_a_damaged_snapshot_is_only_a_lost_cache(shop, path, monkeypatch):
    monkeypatch.setattr("stepwell.runtime.drive.journal.SNAPSHOT_RECORDS", 1)
    waiting = await shop.agent.run("refund", store=path)
    assert sql(path, "UPDATE snapshots SET body = substr(body, 1, 40) RETURNING thread")
    assert (await shop.agent.run(decisions=approve(waiting), store=path)).output == "re: refunded"


@pytest.mark.parametrize("doubtful", [False, True], ids=["failed", "doubtful"])
async def test_whichever_commit_fails_a_resent_request_has_its_effects_once(doubtful):
    async def send(runtime, *message, **options):
        try:
            return await runtime.run(*message, **options)
        except StoreError:
            return await runtime.run(*message, **options)

    for failing in count():
        finished, numbers = [], count()
        shop = Shop(on_finished=finished.append)
        store = FaultyStore(lambda batch, n=numbers, failing=failing: next(n) == failing, doubtful=doubtful)
        async with Runtime(shop.agent, store=store) as runtime:
            waiting = await send(runtime, "pay refund", thread="t", run_id_hint="r")
            assert [item.kind for item in waiting.pending] == ["approval"], failing
            result = await send(runtime, decisions=approve(waiting))
            await runtime.work(until_idle=True)
            assert await texts(runtime, "t") == ["pay refund", "re: paid, refunded"], failing
            assert (shop.effects, len(shop.requests)) == (["pay", "refund"], 2), failing
            assert (finished, await runtime.verify()) == ([result], []), failing
        if not store.failures:
            break
    assert failing > 8


async def test_a_request_that_could_not_be_stored_is_not_acknowledged(shop):
    async with Runtime(shop.agent, store=FaultyStore(lambda batch: True)) as runtime:
        with pytest.raises(StoreError, match="disk is full"):
            await runtime.submit("pay")
        assert await runtime.threads() == []


async def test_on_a_full_disk_no_effect_starts_and_the_run_resumes_by_itself(shop):
    store = FaultyStore()
    async with Runtime(shop.agent, store=store) as runtime:
        caller = asyncio.create_task(runtime.run("hold pay", run_id_hint="r"))
        await shop.gate.reached()
        store.fails = lambda batch: True
        shop.gate.open()
        with pytest.raises(StoreError, match="disk is full"):
            await caller
        assert shop.effects == ["hold"]
        store.fails = lambda batch: False
        await has_status(runtime, "r", "completed")
        assert ((await runtime.result("r")).output, shop.effects) == ("re: held, paid", ["hold", "pay"])


async def test_a_call_whose_intent_was_never_stored_is_not_uncertain_in_the_next_process(shop):
    store = FaultyStore(lambda batch: holds(batch, "call_started"))
    async with Runtime(shop.agent, store=store) as runtime, working(runtime):
        await runtime.submit("pay", thread="t")
        await until(lambda: store.failures)
    assert shop.effects == []
    assert (await shop.agent.run(thread="t", store=store.inner)).output == "re: paid"


async def test_a_result_that_could_never_be_stored_is_uncertain_and_not_repeated(shop):
    store = FaultyStore(lambda batch: shop.effects)
    async with Runtime(shop.agent, store=store) as runtime, working(runtime):
        await runtime.submit("pay", thread="t")
        await until(lambda: store.failures)
    result = await shop.agent.run(thread="t", store=store.inner)
    assert ([item.kind for item in result.pending], shop.effects) == (["uncertain"], ["pay"])


_FILLS_THE_DISK = """
import asyncio, resource, sys
from stepwell import Agent, Runtime
from stepwell.errors import StoreError
from stepwell.testing import ScriptedModel, call

usual = resource.getrlimit(resource.RLIMIT_FSIZE)

def fill():
    print("fill")
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, usual[1]))

def pay():
    print("pay")

async def main():
    agent = Agent(ScriptedModel([[call("fill"), call("pay")], "done"]), tools=[fill, pay])
    async with Runtime(agent, store=sys.argv[1]) as runtime:
        try:
            await runtime.run("go", run_id_hint="r")
        except StoreError:
            print("full")
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        await runtime.drain()
        print((await runtime.result("r")).output, await runtime.verify())

asyncio.run(main())
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on the size of a process's files")
def test_a_run_outlasts_a_file_that_really_cannot_be_written(path):
    done = subprocess.run([sys.executable, "-B", "-c", _FILLS_THE_DISK, path], capture_output=True, text=True)
    assert done.stdout.split() == ["fill", "full", "pay", "done", "[]"], done.stderr


async def test_a_result_in_hand_is_stored_when_the_disk_has_room_again_though_its_runtime_has_closed():
    is_full = []
    store = FaultyStore(lambda batch: is_full)

    async def pay():
        is_full.append(True)
        return "receipt-1"

    agent = Agent(ScriptedModel([call("pay"), "Paid."]), tools=[pay])
    with pytest.raises(StoreError):
        await agent.run("Pay.", thread="t", store=store)
    is_full.clear()
    assert (await agent.run(thread="t", store=store)).output == "Paid."


async def test_the_caller_of_a_tree_hears_that_its_child_cannot_store_a_result():
    is_full = []

    async def pay():
        is_full.append(True)

    flow = Workflow("flow")
    flow.tool(pay)
    with pytest.raises(StoreError):
        await flow.run(store=FaultyStore(lambda batch: is_full))
    is_full.clear()
