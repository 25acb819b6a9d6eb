"""One fault at a time. The audit holds that nothing is lost, no write starts twice and `verify` is clean."""

import asyncio
import json
import re
from http.client import HTTPConnection

import pytest

from stepwell import Agent, Runtime
from stepwell.testing import ScriptedModel, call
from tests.pool.cluster import APP, TOKEN, until
from tests.pool.proxy import CLAIM, COMMIT, STEP
from tests.support.postgres import sql

pytestmark = pytest.mark.xdist_group("pool")


def kinds(evidence, job):
    return [record["kind"] for record in evidence.journals[job]]


def tools(pool, job):
    return [line["tool"] for line in pool.starts(job)]


# SIGKILL.


async def test_a_worker_killed_in_a_write_leaves_it_uncertain(pool):
    await pool.submit("killed", "pay!, put")
    pool.kill(await pool.author_of("effect", ref="killed/0.0/pay!"))
    assert (await pool.item("killed")).kind == "uncertain"
    await pool.audit()
    assert tools(pool, "killed") == ["pay", "put"]


async def test_a_worker_killed_in_a_model_call_is_replaced_without_a_question(pool):
    await pool.submit("thinking!", "pay")
    pool.kill(await pool.author_of("asked", job="thinking!"))
    await pool.audit(deciding=False)
    assert tools(pool, "thinking!") == ["pay"]


async def test_a_plain_run_that_is_killed_is_finished_by_a_worker(pool):
    for worker in (workers := [*pool.members]):
        worker.freeze()  # Or, on a slow machine, one might take the run first.
    plain = pool.start("tests.pool.app", "plain", "ship!, pay")
    assert await pool.author_of("effect", ref="plain/0.0/ship!") is plain
    pool.ledger.write("submitted", job="plain", plan="ship!, pay")
    assert await pool.sql("SELECT 1 FROM procrastinate_jobs") == []
    pool.kill(plain)
    for worker in workers:
        worker.thaw()
    await pool.audit(deciding=False)
    assert tools(pool, "plain") == ["ship", "pay"]


# SIGSTOP.


async def test_a_worker_frozen_in_a_tool_starts_no_other_and_its_result_settles_the_doubt(pool):
    await pool.submit("frozen", "pay! ship")
    (sleeper := await pool.author_of("effect", ref="frozen/0.0/pay!")).freeze()
    assert (await pool.item("frozen")).kind == "uncertain"
    pool.ledger.write("release", job="frozen")
    sleeper.thaw()
    journal = (await pool.audit(deciding=False)).journals["frozen"]
    assert tools(pool, "frozen") == ["pay", "ship"]
    assert [x["how"] for x in journal if x["kind"] == "pending_closed"] == ["withdrawn"]
    first, second = [x["epoch"] for x in journal if x["kind"] == "call_started"]
    assert first < second


@pytest.mark.parametrize(
    ("job", "statement"),
    [("idle", COMMIT), ("midway", b"INSERT INTO journal VALUES")],
    ids=["idle", "midway"],
)
async def test_a_worker_frozen_with_a_row_lock_loses_it(pool, job, statement):
    """In the middle of a statement, the server does not count the transaction as idle."""
    trap = pool.trap("hold", statement, (job, "pending_opened"))
    await pool.submit(job, "pay, refund")
    (sleeper := await pool.caught_in(trap)).freeze()
    assert await pool.sql("SELECT 1 FROM threads WHERE id = %s FOR UPDATE SKIP LOCKED", job) == []
    assert (await pool.item(job)).kind == "approval"
    trap.released.set()
    sleeper.thaw()
    await pool.audit()
    assert tools(pool, job) == ["pay", "refund"]


async def test_a_worker_frozen_until_it_is_pruned_takes_work_again(pool):
    sleeper, *others = pool.members
    sleeper.freeze()
    query = "SELECT 1 WHERE NOT EXISTS (SELECT FROM procrastinate_workers WHERE id = %s)"
    await until(lambda: pool.sql(query, sleeper.proxy.holder))
    for other in others:
        other.freeze()
    sleeper.thaw()
    await pool.submit("pruned", "pay")
    assert await pool.author_of("effect", ref="pruned/0.0/pay") is sleeper
    for other in others:
        other.thaw()
    await pool.audit()


# Postgres.


@pytest.mark.parametrize(("mode", "takeovers"), [("fast", 0), ("immediate", 1.2)])
async def test_workers_keep_their_threads_through_a_restart_of_postgres(pool, mode, takeovers):
    busy, ending = f"{mode}-busy", f"{mode}-ending"
    for job in (busy, ending):
        await pool.submit(job, "pay!, put")
        await pool.author_of("effect", ref=f"{job}/0.0/pay!")
    await asyncio.to_thread(pool.server.stop, mode)
    pool.ledger.write("release", job=ending)  # Its result has to wait for the store.
    await asyncio.sleep(takeovers * pool.takeover_seconds)
    await asyncio.to_thread(pool.server.start)
    await asyncio.sleep(pool.takeover_seconds)  # Time enough for a takeover that should not come.
    pool.ledger.write("release", job=busy)
    evidence = await pool.audit(deciding=False)
    for job in (busy, ending):
        assert tools(pool, job) == ["pay", "put"]
        assert "call_faulted" not in kinds(evidence, job)


async def test_a_newcomer_after_a_long_outage_displaces_nobody(own_postgres):
    url, started, released = own_postgres.new_store(takeover_seconds=600), asyncio.Event(), asyncio.Event()

    async def pay():
        started.set()
        await released.wait()

    agent = Agent(ScriptedModel([call("pay"), "Paid."]), name="desk", tools=[pay])
    async with Runtime(agent, store=url) as veteran:
        run = asyncio.create_task(veteran.run("Pay.", thread="t"))
        await started.wait()
        await asyncio.to_thread(own_postgres.stop)
        await asyncio.to_thread(own_postgres.start)
        sql(url, "UPDATE procrastinate_workers SET last_heartbeat = now() - interval '1 day'")
        for _ in range(2):  # One might prune it, and the next find it gone.
            async with Runtime(agent, store=f"{url}&application_name=newcomer") as newcomer:
                await newcomer.work(until_idle=True)
        epochs = sql(url, "SELECT epoch FROM threads")
        released.set()
        await run
    assert epochs == [(1,)]


# Connections.

CUTS = {
    "fetch": (COMMIT, "SET status = 'doing'"),
    "claim": (CLAIM, "claimed"),
    "intent": (STEP, "call_started"),
    "result": (STEP, "call_ended"),
    "approval": (COMMIT, "pending_opened"),
    "end": (STEP, "run_ended"),
}


@pytest.mark.parametrize("how", ["before", "after"])
async def test_a_connection_cut_at_a_commit_leaves_no_doubt(pool, how):
    jobs = {f"{how}-{moment}": cut for moment, cut in CUTS.items()}
    traps = [pool.trap(how, statement, (job, word)) for job, (statement, word) in jobs.items()]
    for job in jobs:
        await pool.submit(job, "pay, refund")
    evidence = await pool.audit()
    assert [job for job, trap in zip(jobs, traps, strict=True) if not trap.caught] == []
    for job in jobs:
        assert tools(pool, job) == ["pay", "refund"]
        assert kinds(evidence, job).count("pending_opened") == 1


async def test_a_worker_whose_intent_was_lost_does_not_speak_for_the_call_that_another_started(pool):
    trap = pool.trap("before", STEP, ("cut-off", "call_started"), partitions=True)
    await pool.submit("cut-off", "pay!")
    first = await pool.caught_in(trap)
    second = await pool.author_of("effect", ref="cut-off/0.0/pay!")
    await until(lambda: "Thread 'cut-off' waits for its store" in pool.log(first))
    first.proxy.is_down = False
    beat = "SELECT 1 FROM procrastinate_workers WHERE id = %s AND last_heartbeat > now() - interval '1 s'"
    await until(lambda: pool.sql(beat, first.proxy.holder))
    await asyncio.sleep(1.5)  # Time enough to say that the call was never started.
    pool.ledger.write("release", job="cut-off")
    await pool.audit()
    assert [line["pid"] for line in pool.starts("cut-off")] == [second.pid]


async def test_without_notifications_all_work_is_still_done(pool):
    for worker in pool.members:
        worker.proxy.drops_notifications = True
    await pool.submit("deaf", "nap, clerk, refund")
    await pool.audit()
    assert tools(pool, "deaf") == ["nap", "pay", "refund", "refund"]
    for worker in pool.members:
        assert worker.proxy.dropped
        worker.proxy.drops_notifications = False


# People.


async def test_a_rolling_deploy_under_load_leaves_no_doubt(pool):
    await pool.submit("across", "pay, refund")
    await pool.item("across")
    pool.release += 1
    jobs = []
    for worker in [*pool.members]:
        while not await pool.held_by(worker):
            jobs.append(f"rolling-{len(jobs)}")
            await pool.submit(jobs[-1], "pay, look put, ship, nap, pay, clerk")
        await pool.redeploy(worker)
    evidence = await pool.audit()
    effects = [line for line in evidence.events("effect") if line["ref"].startswith("across/")]
    assert [line["release"] for line in effects] == [pool.release - 1, pool.release]
    items = [x["item"] for x in evidence.records("pending_opened") if x["item"]["root"] in jobs]
    assert [item["kind"] for item in items] == ["approval"] * len(jobs)


def post(port, item, decision):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
    try:
        connection.request("POST", f"/v1/pending/{item.id}/decision", json.dumps(decision), headers)
        return connection.getresponse().status
    finally:
        connection.close()


async def test_of_two_decisions_racing_from_two_servers_one_wins(pool):
    servers = [pool.start("stepwell", "serve", APP, "--port", "0") for _ in range(2)]
    jobs = [f"race-{number}" for number in range(6)]
    for job in jobs:
        await pool.submit(job, "refund")
    ports = [int((await until(lambda x=x: re.search(r"1:(\d+)/ ", pool.log(x))))[1]) for x in servers]
    winners = {}
    for job in jobs:
        item = await pool.item(job)
        facts = {"id": item.id, "ref": item.arguments["ref"], "decision": "Approve"}
        pool.ledger.write("deciding", **facts)
        # The first to lock the thread keeps it until the other has read the item as open, and waits too.
        trap = pool.trap("hold", COMMIT, (item.id, "UPDATE pending"))
        answers = asyncio.gather(
            *(
                asyncio.to_thread(post, port, item, {"type": "approve", "arguments": item.arguments | edit})
                for port, edit in zip(ports, ({"amount": 1}, {"amount": 2}), strict=True)
            )
        )
        await until(lambda x=answers: x.done() or pool.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        trap.released.set()
        statuses = await answers
        assert sorted(statuses) == [200, 409]
        winners[job] = statuses.index(200) + 1
        pool.ledger.write("decided", **facts, amount=winners[job])
    await pool.audit(deciding=False)
    for server in servers:
        pool.kill(server)
    assert {job: [x["amount"] for x in pool.starts(job)] for job in jobs} == {x: [winners[x]] for x in jobs}
