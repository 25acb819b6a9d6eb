"""One remote task through crashes, kills, long waits and cancels."""

import asyncio
import os
import sys
from pathlib import Path

import pytest
from starlette.responses import Response

from stepwell import Agent, Answer, Context, Deny, NeedClarification, Retry, Runtime
from stepwell.server import Server
from stepwell.testing import ScriptedModel, call, crash_test_async
from tests.a2a.desk import desk
from tests.a2a.plain import rpc_error
from tests.server.serving import TOKEN, bearer, client_of
from tests.support.runs import Gate, until


async def test_no_crash_starts_a_second_task_or_repeats_an_answer(plain):
    def decide(item):
        if item.kind == "question":
            return Answer(item.id, "Monday")
        assert not plain.tasks, "A person was asked about a task that could have been found."
        return Retry(item.id)

    def check(result):
        assert (result.output, len(plain.tasks), plain.answers) == ("Did: Monday", 1, ["Monday"])
        assert not plain.cancelled

    def setup():
        plain.tasks.clear()
        plain.answers.clear()

    await crash_test_async(desk(plain.url), "ask", check=check, setup=setup, decide=decide)


async def test_a_stepwell_server_gives_back_the_task_whose_id_was_lost():
    def book(ctx: Context):
        threads.add(ctx.thread)
        return ctx.answers[0] if ctx.answers else NeedClarification("Which day?")

    def check(result):
        assert (result.output, len(threads)) == ("Booked.", 1)

    threads = set()
    clerk = Agent(ScriptedModel([call("book"), "Booked."]), name="clerk", tools=[book])
    async with client_of(Server(clerk, store="clerk.db", token=TOKEN)) as client:
        await crash_test_async(
            desk(str(client.base_url.join("/a2a/clerk")), headers=bearer(TOKEN)),
            "Book it.",
            check=check,
            decide=lambda item: Answer(item.id, "Monday") if item.kind == "question" else None,
            only="before result a2a_far #1 in far-1/send",
            setup=threads.clear,
        )


def hold_reply_to_send(plain):
    gate = Gate()

    async def hold(method, request, forward):
        response = await forward(request)
        if method == "SendMessage":
            await gate.pass_through()
        return response

    plain.intercept = hold
    return gate


async def test_a_process_that_is_killed_before_it_learns_the_id_takes_up_the_same_task(plain):
    gate = hold_reply_to_send(plain)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])}
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "tests.a2a.desk", plain.url, env=environment
    )
    try:
        await gate.reached()
    finally:
        child.kill()
        await child.wait()
    gate.open()
    plain.may_finish.set()
    assert (await desk(plain.url).run(thread="t", store="desk.db")).output == "Did: slow"
    assert (len(plain.tasks), plain.count("SendMessage")) == (1, 1)


async def test_a_person_is_asked_if_the_server_lists_no_tasks_and_may_give_the_id(plain):
    async def unlisted(method, request, forward):
        return rpc_error(-32601) if method == "ListTasks" else await forward(request)

    def decide(item):
        asked.append(item.kind)
        return Answer(item.id, plain.tasks[0])

    def check(result):
        assert (result.output, len(plain.tasks)) == ("Did: print", 1)

    plain.intercept, asked = unlisted, []
    options = {"check": check, "decide": decide, "setup": plain.tasks.clear}
    await crash_test_async(desk(plain.url), "print", only="before result a2a_far #1 in far-1/send", **options)
    assert asked == ["uncertain"]


async def test_a_lost_reply_starts_no_second_task(plain):
    async def lose(method, request, forward):
        response = await forward(request)
        return Response(status_code=502) if method == "SendMessage" else response

    plain.intercept = lose
    agent = desk(plain.url)
    (item,) = (await agent.run("ask")).pending
    assert (await agent.run(decisions=[Answer(item.id, "Monday")])).output == "Did: Monday"
    assert (len(plain.tasks), plain.answers) == (1, ["Monday"])


async def test_a_task_is_followed_through_more_sleeps_than_a_call_has_retries(plain):
    async def finish_late(method, request, forward):
        if plain.count("GetTask") == 10:
            plain.may_finish.set()
        return await forward(request)

    plain.intercept = finish_late
    assert (await desk(plain.url, stay_seconds=0, poll_seconds=0).run("slow")).output == "Did: slow"


async def test_a_person_decides_about_a_task_that_cannot_be_read(plain):
    async def down(method, request, forward):
        return Response(status_code=503) if method == "GetTask" else await forward(request)

    plain.intercept, agent = down, desk(plain.url, stay_seconds=0, poll_seconds=0)
    (item,) = (await agent.run("print")).pending
    assert "status 503" in item.reason
    plain.intercept = None
    assert (await agent.run(decisions=[Answer(item.id, "Go on.")])).output == "Did: print"


@pytest.mark.parametrize("moment", ["sending", "following", "asleep", "asking", "denied"])
async def test_the_remote_task_is_cancelled_when_ours_is_given_up(plain, moment):
    gate = hold_reply_to_send(plain) if moment == "sending" else None
    agent = desk(plain.url, stay_seconds=0 if moment == "asleep" else 300)
    if moment in ("asleep", "asking", "denied"):  # No process is left with it.
        waiting = await agent.run("slow" if moment == "asleep" else "ask", thread="t")
        assert (waiting.status, bool(waiting.resume_at)) == ("waiting", moment == "asleep")
    async with Runtime(agent) as runtime:
        if moment in ("sending", "following"):
            running = asyncio.create_task(runtime.run("slow", thread="t"))
            await (gate.reached() if gate else until(lambda: plain.count("GetTask")))
        if moment == "denied":
            await runtime.run(decisions=[Deny(waiting.pending[0].id)])
        else:
            await runtime.cancel("t")
        await runtime.drain()
        if moment in ("sending", "following"):
            assert (await running).status == "cancelled"
    assert plain.cancelled == plain.tasks != []


async def test_a_shutdown_leaves_the_remote_task_at_work(plain):
    async with Runtime(desk(plain.url)) as runtime:
        running = asyncio.create_task(runtime.run("slow", thread="t"))
        await until(lambda: plain.count("GetTask"))
    await asyncio.gather(running, return_exceptions=True)
    plain.may_finish.set()
    assert (await desk(plain.url).run(thread="t")).output == "Did: slow"
    assert (len(plain.tasks), plain.cancelled) == (1, [])
