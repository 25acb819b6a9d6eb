"""Real processes on one SQLite file, with a scripted model."""

import asyncio
import os
import signal

import pytest

from stepwell import Answer, Runtime
from stepwell.events import CallEnded
from stepwell.stores import store_at


async def kill(stage, process):
    process.kill()
    assert await stage.status(process) == -signal.SIGKILL


async def result_stored(runtime, tool):
    while not [e async for e in runtime.events("t", follow=False) if type(e) is CallEnded and e.tool == tool]:
        await asyncio.sleep(0.01)


async def test_a_restart_resumes_at_once_with_no_lease(stage, monkeypatch):
    assert await stage.status(stage.start("run", "pay, pay_and_die, look")) == -signal.SIGKILL
    store = store_at(stage.store)
    frozen = store.clock.now()
    monkeypatch.setattr(store.clock, "now", lambda: frozen)  # So no lease could ever run out.

    async with Runtime(stage.agent(), store=store) as runtime:
        [item] = (await runtime.run(thread="t")).pending
        assert (item.kind, item.tool) == ("uncertain", "pay_and_die")
        assert (await runtime.run(decisions=[Answer(item.id, "paid")])).output == "Done."
        assert await runtime.verify() == []
    assert stage.started() == ["pay", "pay_and_die", "look"]


async def assert_not_displaced(stage, owner, then):
    async with Runtime(stage.agent(), store=stage.store) as runtime:
        await runtime.work(until_idle=True)
        store = store_at(stage.store)
        holder = await store.join()
        assert await store.claim("t", holder) is None
        await store.leave(holder)

        then()
        owner.stdin.close()
        assert (await runtime.run(thread="t")).output == "Done."
    assert await stage.status(owner) == 0
    assert [(line["tool"], line["pid"]) for line in stage.ledger.find("start")] == [
        ("hold", owner.pid),
        ("pay", owner.pid),
    ]


async def test_a_stopped_owner_is_never_displaced_and_goes_on(stage, monkeypatch):
    owner = stage.start("run", "hold, pay")
    await stage.line("start", tool="hold")
    owner.send_signal(signal.SIGSTOP)
    assert os.WIFSTOPPED(os.waitpid(owner.pid, os.WUNTRACED)[1])
    store = store_at(stage.store)
    next_year = store.clock.now() + 365 * 86_400
    monkeypatch.setattr(store.clock, "now", lambda: next_year)

    await assert_not_displaced(stage, owner, then=lambda: owner.send_signal(signal.SIGCONT))


async def test_a_tool_that_opens_and_closes_the_lock_files_keeps_its_thread(stage):
    owner = stage.start("run", "search, hold, pay")
    await stage.line("start", tool="hold")
    assert (await stage.line("searched"))["files"] == 1

    await assert_not_displaced(stage, owner, then=lambda: None)


async def test_a_forked_child_that_outlives_the_owner_does_not_block_takeover(stage):
    owner = stage.start("run", "fork, hold_once, pay")
    await stage.line("start", tool="hold_once")
    await kill(stage, owner)

    assert (await stage.agent().run(thread="t", store=stage.store)).output == "Done."
    os.kill((await stage.line("forked"))["child"], 0)  # It is still there, until the stage closes its input.
    assert stage.started() == ["hold_once", "hold_once", "pay"]


@pytest.mark.parametrize(
    ("on_busy", "second_result"), [("queue", "held"), ("steer", "held"), ("interrupt", "process stopped")]
)
async def test_killed_with_a_finished_sibling_and_then_sent_a_new_message(stage, on_busy, second_result):
    owner = stage.start("run", "look hold_once")
    await stage.line("start", tool="hold_once")
    async with Runtime(stage.agent(), store=stage.store) as runtime:
        await result_stored(runtime, "look")
        await kill(stage, owner)

        assert (await runtime.run("Any news?", thread="t", on_busy=on_busy)).output == "Done."
        messages = (await runtime.snapshot("t")).messages
        assert await runtime.verify() == []
    first, second = messages[2].results
    assert first.text == "seen"
    assert second_result in second.text
    assert sum(message.text.count("Any news?") for message in messages) == 1
    assert stage.started().count("look") == 1


async def test_a_thread_that_keeps_killing_its_worker_fails_and_its_neighbours_finish(stage):
    async with Runtime(store=stage.store) as runtime:
        neighbours = [await runtime.submit("look, look, look", agent="actor") for _ in range(3)]
        culprit = await runtime.submit("poison", agent="actor")
        neighbours += [await runtime.submit("look, look, look", agent="actor") for _ in range(3)]

        for _ in range(10):
            if await stage.status(stage.start("work")) == 0:
                break
        assert (await runtime.result(culprit)).reason == "crash_loop"
        assert [(await runtime.result(run_id)).status for run_id in neighbours] == ["completed"] * 6
    assert 2 <= stage.started().count("poison") <= 5


@pytest.mark.parametrize("tool", ["watch", "linger"], ids=["sync", "async"])
async def test_a_cancel_from_another_process_reaches_a_running_tool(stage, tool):
    owner = stage.start("run", f"{tool} pay")
    await stage.line("start", tool=tool)
    async with Runtime(store=stage.store) as runtime:
        assert (await runtime.cancel("t")).status == "cancelled"

    assert (await stage.line("saw the cancel"))["pid"] == owner.pid
    assert (await stage.line("result"))["status"] == "cancelled"
    assert stage.started() == [tool]


async def by_a_worker(agent, store):
    async with Runtime(agent, store=store) as runtime:
        await runtime.work(until_idle=True)


async def by_running_the_thread(agent, store):
    await agent.run(thread="t", store=store)


@pytest.mark.parametrize("resume", [by_a_worker, by_running_the_thread])
async def test_a_handler_is_delivered_again_after_a_kill(stage, resume):
    assert await stage.status(stage.start("run-and-die-in-handler", "pay")) == -signal.SIGKILL
    told = []
    agent = stage.agent(on_finished=lambda ctx, result: told.append((ctx.idempotency_key, result.output)))

    await resume(agent, stage.store)
    await resume(agent, stage.store)
    assert told == [((await stage.line("told"))["key"], "Done.")]


async def test_on_a_full_disk_no_effect_starts_and_the_run_goes_on_when_there_is_space(stage):
    owner = stage.start("run", "fill_disk pay")
    assert "Free some space" in (await stage.line("store error"))["text"]
    owner.stdin.close()

    assert await stage.status(owner) == 0
    story = [line.get("tool") or line.get("status") or line["event"] for line in stage.ledger.read()]
    assert story == ["fill_disk", "store error", "space again", "pay", "completed"]


async def test_a_process_killed_on_a_full_disk_leaves_a_run_that_resumes(stage):
    owner = stage.start("run", "fill_disk pay")
    await stage.line("store error")
    await kill(stage, owner)
    assert stage.started() == ["fill_disk"]

    async with Runtime(stage.agent(), store=stage.store) as runtime:
        [item] = (await runtime.run(thread="t")).pending
        assert (item.kind, item.tool) == ("uncertain", "fill_disk")
        assert (await runtime.run(decisions=[Answer(item.id, "filled")])).output == "Done."
        assert await runtime.verify() == []
    assert stage.started() == ["fill_disk", "pay"]
