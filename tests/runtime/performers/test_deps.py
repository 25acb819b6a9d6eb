"""`deps`: built for each call from the run's metadata, and exited before its result is recorded."""

import io
import sqlite3
import threading
from contextlib import asynccontextmanager, closing, contextmanager, nullcontext

import httpx2
import pytest

from stepwell import Agent, Approve, Context, Rule, Success, ToolError, tool
from stepwell.errors import UsageError
from stepwell.events import CallEnded
from stepwell.testing import call
from tests.support.agents import Gate, Script, records, snapshot, until


def function(metadata):
    return metadata["tenant"]


async def coroutine(metadata):
    return metadata["tenant"]


def generator(metadata):
    yield metadata["tenant"]


async def async_generator(metadata):
    yield metadata["tenant"]


class Manager:
    def __init__(self, metadata):
        self.tenant = metadata["tenant"]

    def __enter__(self):
        return self.tenant

    def __exit__(self, *error): ...


def plain(ctx: Context):
    return ctx.deps


async def awaited(ctx: Context):
    return ctx.deps


FORMS = {
    "function": function,
    "no argument": lambda: "acme",
    "an option that is not metadata": lambda tenant="acme": tenant,
    "optional metadata": lambda metadata=None: metadata["tenant"],
    "coroutine": coroutine,
    "generator": generator,
    "async generator": async_generator,
    "function that gives a generator": lambda metadata: generator(metadata),
    "shared": lambda: nullcontext("acme"),
    "contextmanager": contextmanager(generator),
    "asynccontextmanager": asynccontextmanager(async_generator),
    "class": Manager,
}


@pytest.mark.parametrize("form", FORMS)
async def test_every_form_serves_sync_and_async_tools(form):
    model = Script([call("plain"), call("awaited")], "Done.")
    await Agent(model, tools=[plain, awaited], deps=FORMS[form]).run("Go", metadata={"tenant": "acme"})
    assert model.told == ["acme", "acme"]


@pytest.mark.parametrize("live", [{"db": 1}, contextmanager(generator)({})], ids=["dict", "context manager"])
def test_a_live_object_is_refused(live):
    with pytest.raises(UsageError, match="Give a function"):
        Agent(deps=live)


async def test_whoever_resumes_builds_deps_from_the_stored_metadata():
    model = Script(call("plain"), "Done.")
    tools = [tool(plain, requires_approval=True)]
    built = []
    first = Agent(model, tools=tools, deps=lambda metadata: built.append(metadata))
    waiting = await first.run("Go", metadata={"tenant": "acme"})
    await Agent(model, tools=tools, deps=function).run(decisions=[Approve(waiting.pending[0].id)])
    assert (built, model.told) == ([], ["acme"])


async def test_a_sync_tool_shares_its_thread_with_its_deps():
    def query(ctx: Context[sqlite3.Connection]):
        return ctx.deps.execute("select 7").fetchone()[0]  # SQLite refuses any other thread.

    model = Script(call("query"), "Done.")
    await Agent(model, tools=[query], deps=lambda: closing(sqlite3.connect(":memory:"))).run("Go")
    assert model.told == ["7"]


@pytest.mark.parametrize("user", [plain, awaited])
async def test_each_call_has_its_own_deps_which_are_exited_before_its_result_is_recorded(user):
    recorded_at_exit = []

    async def deps():
        yield len(recorded_at_exit)
        recorded_at_exit.append(len(await records("t", CallEnded)))

    model = Script([call(user.__name__)] * 2, "Done.")
    await Agent(model, tools=[user], deps=deps).run("Go", thread="t")
    assert (model.told, recorded_at_exit) == (["0", "1"], [0, 1])


@pytest.mark.parametrize("error", [ToolError("Declined."), OSError("reset")])
async def test_deps_see_the_tools_exception_and_can_roll_back(error):
    seen = []

    def deps():
        try:
            yield
        except Exception as raised:
            seen.append(raised)
            raise

    def pay():
        raise error

    model = Script(call("pay"), "Sorry.")
    await Agent(model, tools=[pay], deps=deps).run("Go")
    assert seen == [error]
    assert str(error) in model.told[0]


async def test_an_exception_that_deps_swallow_is_not_a_success():
    def deps():
        try:
            yield
        except OSError:
            return

    def pay():
        raise OSError

    model = Script(call("pay"), "Sorry.")
    await Agent(model, tools=[pay], deps=deps).run("Go")
    assert "outcome is unknown" in model.told[0]


async def test_a_commit_that_fails_on_exit_leaves_the_outcome_unknown_and_exports_nothing():
    def deps():
        yield
        raise OSError("commit failed")

    model = Script(call("pay"), "Sorry.")
    pay = tool(lambda: Success({"paid": True}), name="pay")
    await Agent(model, tools=[pay], deps=deps).run("Go", thread="t")
    assert "commit failed" in model.told[0]
    assert "outcome is unknown" in model.told[0]
    assert (await snapshot("t")).working_set == {}


@pytest.mark.parametrize("user", [plain, awaited])
async def test_deps_that_fail_to_build_are_tried_again_since_the_tool_never_ran(user):
    failures = [OSError("no connection")]

    def deps():
        if failures:
            raise failures.pop()
        yield "connected"

    model = Script(call(user.__name__), "Done.")
    await Agent(model, tools=[user], deps=deps).run("Go")
    assert model.told == ["connected"]


async def test_deps_that_never_build_are_an_error_with_its_cause_and_no_doubt():
    model = Script(call("plain"), "Sorry.")
    assert (await Agent(model, tools=[plain], deps=function).run("Go")).output == "Sorry."
    assert "dependencies of plain could not be built (KeyError: 'tenant')" in model.told[0]
    assert "unknown" not in model.told[0]


async def test_instructions_rules_and_reconcile_get_deps_too():
    seen = []

    @tool(requires_approval=lambda ctx: seen.append(ctx.deps), reconcile=plain)
    def pay():
        raise OSError

    model = Script(call("pay"), "Done.")
    rule = Rule.deny(lambda ctx, arguments: seen.append(ctx.deps))
    agent = Agent(model, tools=[pay], rules=[rule], instructions=plain, deps=generator)
    await agent.run("Go", metadata={"tenant": "acme"})
    assert (model.requests[0].system, seen, model.told) == ("acme", ["acme", "acme"], ["acme"])


async def test_deps_stay_open_for_a_coroutine_that_a_plain_function_returns():
    def deps():
        connection = ["open"]
        yield connection
        connection[0] = "closed"

    async def fetch(ctx):
        return ctx.deps[0]

    model = Script("Hello.")
    await Agent(model, instructions=lambda ctx: fetch(ctx), deps=deps).run("Hi")
    assert model.requests[0].system == "open"


async def test_a_tool_is_not_entered_once_its_call_has_been_given_up():
    gate, exited, ran = Gate(), threading.Event(), []

    def deps():
        gate.block()
        try:
            yield
        finally:
            exited.set()

    pay = tool(lambda: ran.append("pay"), name="pay", timeout=0.5, on_unknown="tell_model")
    await Agent(Script(call("pay"), "Sorry."), tools=[pay], deps=deps).run("Go")
    gate.open()
    await until(exited.is_set)
    assert ran == []


@pytest.mark.parametrize("kind", [httpx2.Client, httpx2.AsyncClient])
async def test_a_shared_http_client_stays_open_and_a_new_one_is_closed(kind):
    def is_closed(ctx: Context):
        seen.append(ctx.deps)
        return ctx.deps.is_closed

    client = kind()
    for deps in (lambda: client, lambda: kind()):
        seen, model = [], Script(call("is_closed"), call("is_closed"), "Done.")
        await Agent(model, tools=[is_closed], deps=deps).run("Go")
        assert model.told == ["false", "false"]
        assert [each.is_closed for each in seen] == [each is not client for each in seen]


async def test_a_shared_connection_still_commits_each_call():
    def insert(ctx: Context):
        ctx.deps.execute("insert into t values (1)")

    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
        connection.execute("create table t (x)")
        await Agent(Script(call("insert"), "Done."), tools=[insert], deps=lambda: connection).run("Go")
        assert connection.total_changes == 1 and not connection.in_transaction


@pytest.mark.parametrize("user", [plain, awaited])
async def test_another_shared_object_that_a_call_has_closed_is_reported_with_the_remedy(user):
    class Pool:
        closed = False

        def __enter__(self):
            return "pool"

        def __exit__(self, *error):
            self.closed = True

    for shared in (Pool(), io.StringIO()):
        with shared:
            pass
        result = await Agent(Script("Hello."), instructions=user, deps=lambda: shared).run("Go")  # noqa: B023
        assert "contextlib.nullcontext" in result.error
