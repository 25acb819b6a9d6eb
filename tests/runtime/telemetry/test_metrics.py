"""Every model here is scripted."""

import asyncio
from collections import defaultdict
from contextlib import asynccontextmanager

import pytest
from opentelemetry.metrics import _internal as api
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from stepwell import Agent, Deny, Message, Milestone, Overrides, Runtime, StreamRule, Verifier, tool
from stepwell.errors import StoreError
from stepwell.guards import Guard
from stepwell.models import ModelError, ModelFault, ModelReply, ToolSchema, Usage
from stepwell.runtime.edge import EdgeRuntime
from stepwell.runtime.performers import binding, model_setup
from stepwell.runtime.telemetry import gauges, metrics, recorder
from stepwell.stores.sqlite.store import SqliteStore
from stepwell.testing import ScriptedModel, call
from tests.support import windows
from tests.support.metrics import Scrape
from tests.support.runs import MovableClock, approve, until, working
from tests.support.streaming import Streamer

AGENT, MODEL = "gen_ai_agent_name", "gen_ai_request_model"
INPUT = "gen_ai_client_inference_usage_input_tokens_total"
CHATS, TOOLS = "gen_ai_client_inference_duration_seconds", "gen_ai_execute_tool_duration_seconds"


@pytest.fixture(autouse=True)
def _no_names_yet(monkeypatch):
    monkeypatch.setattr(recorder, "_names", defaultdict(set))


@pytest.fixture
def store():
    return SqliteStore.in_memory(MovableClock())


@asynccontextmanager
async def measured(agents, store):
    """A runtime, and a function that scrapes what it has counted."""
    page = (runtime := EdgeRuntime(agents, store=store)).metrics_page()
    async with page.counting(), runtime:
        yield runtime, lambda: Scrape(page.render().decode())


def reply(*parts, tokens=10):
    return ModelReply(Message.assistant(*parts), Usage(tokens, 2, 4, 3, tokens / 1000, 1))


async def test_a_run_is_measured_across_its_wait_and_once_though_another_process_resumes_it(store):
    @tool(requires_approval=True)
    async def pay():
        store.clock.ahead_seconds += 30

    agent = Agent(
        Streamer(reply(call("pay")), reply("Paid.", tokens=20), name="azure:m"), name="a", tools=[pay]
    )
    async with measured(agent, store) as (runtime, scrape):
        waiting = await runtime.run("Pay.", thread="t")
        store.clock.ahead_seconds += 700
        first = scrape()
    assert first.by("stepwell_pending_items", "stepwell_pending_kind")["approval"] == 1
    assert first.by("stepwell_pending_age_seconds", "stepwell_pending_kind")["approval"] >= 700
    assert (first.total(INPUT), first.by("stepwell_runs_total")) == (10, {})

    async with measured(agent, store) as (runtime, scrape):
        await runtime.run(thread="t", decisions=approve(waiting))
        await runtime.run(thread="t")
        await runtime.fork("t")
        assert await runtime.verify() == []
        page = scrape()
    assert page.by(INPUT, "gen_ai_provider_name", MODEL, AGENT) == {"azure.ai.openai m a": 20}
    others = (
        "output_tokens",
        "cache_read_input_tokens",
        "cache_write_input_tokens",
        "reasoning_output_tokens",
    )
    assert [page.total(f"gen_ai_client_inference_usage_{x}_total") for x in others] == [2, 4, 3, 1]
    assert page.total("stepwell_usage_cost_total") == 0.02
    assert page.by("stepwell_runs_total", AGENT, "stepwell_run_reason") == {"a answer": 1}
    assert page.total("stepwell_run_duration_seconds_sum") >= 730
    assert (page.by(f"{TOOLS}_count", "gen_ai_tool_name"), page.total(f"{CHATS}_count")) == ({"pay": 1}, 1)
    assert 30 <= page.total(f"{TOOLS}_sum") < 700
    assert page.total("stepwell_pending_items") == 0


async def test_a_child_a_judge_and_a_guard_are_each_counted_once(store):
    child = Agent(Streamer(reply("Found.", tokens=100), name="child"), name="clerk")
    agent = Agent(
        Streamer(reply(call("clerk", task="Find it.")), reply("Done."), name="own"),
        name="boss",
        subagents=[child],
        milestones=[
            Milestone("m", "Done.", Verifier.model(Streamer(reply("PASS", tokens=1000), name="judge")))
        ],
        capabilities=[Guard("It is polite.", on="input", model=Streamer(reply("PASS", tokens=10_000)))],
    )
    async with measured(agent, store) as (runtime, scrape):
        result = await runtime.run("Go.")
        page = scrape()
    assert (result.error, result.text) == (None, "Done.")
    assert page.by(INPUT, AGENT, MODEL) == {
        "boss own": 20,
        "clerk child": 100,
        "boss judge": 1000,
        "boss scripted": 10_000,
    }
    assert (page.total(INPUT), page.total("stepwell_usage_cost_total")) == (
        result.usage.input_tokens,
        result.usage.cost,
    )
    assert page.by("stepwell_runs_total", AGENT, "stepwell_run_level") == {"boss root": 1, "clerk child": 1}


async def test_summaries_are_counted(store):
    async with measured(windows.agent_on(windows.Windowed(*windows.chatter(30), "Done.")), store) as (
        runtime,
        scrape,
    ):
        result = await runtime.run("Go.", thread="t")
        page = scrape()
    assert page.total(f"{CHATS}_count") > 31
    assert list(page.by(INPUT, MODEL).values()) == [result.usage.input_tokens]


async def test_a_held_reply_is_not_counted_again_when_it_is_approved(store):
    agent = Agent(Streamer(reply("A secret.")), stream_rules=[StreamRule("secret", action="pause")])
    async with measured(agent, store) as (runtime, scrape):
        waiting = await runtime.run("Go.", thread="t")
        assert (await runtime.run(thread="t", decisions=approve(waiting))).status == "completed"
        assert (scrape().total(INPUT), scrape().total(f"{CHATS}_count")) == (10, 1)


async def test_a_failed_attempt_and_its_fallback_are_told_apart(store):
    broken = Streamer(ModelError(ModelFault("fatal", "No.")), name="first")
    async with measured(Agent(broken, fallback_models=[Streamer(reply("Hi."), name="second")]), store) as (
        runtime,
        scrape,
    ):
        await runtime.run("Hi.")
        page = scrape()
    assert page.by(f"{CHATS}_count", MODEL, "error_type") == {"first fatal": 1, "second": 1}
    assert page.by("gen_ai_client_inference_operation_input_tokens_sum", MODEL) == {"second": 10}


@pytest.mark.parametrize("on_unknown", ["wait", "tell_model"])
async def test_a_call_of_unknown_outcome_is_seen_whether_or_not_it_waits(store, on_unknown):
    @tool(timeout=0.01, on_unknown=on_unknown)
    async def pay():
        await asyncio.Event().wait()

    async with measured(Agent(ScriptedModel([call("pay"), "Done."]), tools=[pay]), store) as (
        runtime,
        scrape,
    ):
        result = await runtime.run("Pay.", thread="t")
        if on_unknown == "wait":
            assert scrape().by("stepwell_pending_items", "stepwell_pending_kind")["uncertain"] == 1
            assert scrape().by("stepwell_pending_opened_total", "stepwell_pending_kind") == {"uncertain": 1}
            await runtime.run(thread="t", decisions=[Deny(result.pending[0].id)])
        assert scrape().total("stepwell_calls_unknown_total") == 1
        assert scrape().by(f"{TOOLS}_count", "error_type") == {"timeout": 1}


async def test_no_label_has_a_name_from_a_model_or_a_client(store, monkeypatch):
    model = ScriptedModel([call("invented"), call("invented_by_client")])
    for module in (binding, model_setup):
        monkeypatch.setattr(module, "resolve", lambda name: model)
    async with measured(Agent(ScriptedModel([]), name="a"), store) as (runtime, scrape):
        await runtime.run(
            "Go.",
            thread="invented",
            owner="invented",
            overrides=Overrides(model="invented:invented"),
            frontend_tools=[ToolSchema("invented_by_client")],
        )
        await runtime.cancel(run_id=await runtime.submit("Go.", agent="invented"))
        page = scrape()
    assert "invented" not in str(page.samples)
    assert page.by(f"{CHATS}_count", MODEL) == {"_OTHER": 2}
    assert page.by("stepwell_runs_total", AGENT, "stepwell_run_reason") == {"_OTHER cancelled": 1}


async def test_names_from_the_applications_own_functions_are_bounded_too(store, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_NAMES", 2)
    async with measured(Agent(lambda ctx: Streamer("Hi.", name=ctx.thread)), store) as (runtime, scrape):
        for thread in "abcda":
            await runtime.run("Hi.", thread=thread)
        assert scrape().by(f"{CHATS}_count", MODEL) == {"a": 2, "b": 1, "_OTHER": 2}


async def test_a_commit_that_fails_is_a_fault_and_its_records_count_once(store, monkeypatch):
    commit, failures = store.commit, [StoreError("Full.")]

    async def fails_once(batch):
        if failures and batch.append and any(b"model_replied" in x.body for x in batch.append.entries):
            raise failures.pop()
        return await commit(batch)

    monkeypatch.setattr(store, "commit", fails_once)
    async with measured(Agent(Streamer(reply("Hi."))), store) as (runtime, scrape):
        await runtime.run("Hi.")
        page = scrape()
    assert (page.total(INPUT), page.total("stepwell_runs_total"), page.total(f"{CHATS}_count")) == (10, 1, 1)
    faults = page.by("stepwell_store_faults_total", "stepwell_activity")
    assert faults == {"run": 1, "request": 0, "worker": 0, "metrics": 0}


@pytest.mark.parametrize("hangs", [False, True])
async def test_a_store_that_is_down_gives_faults_and_no_gauges(store, shop, monkeypatch, hangs):
    async def fail(*_):
        raise StoreError("Down.")

    monkeypatch.setattr(gauges, "MAX_READ_SECONDS", 0.01)
    monkeypatch.setattr(store, "backlog", (lambda: asyncio.Event().wait()) if hangs else fail)
    monkeypatch.setattr(store, "commit", fail)
    monkeypatch.setattr(store, "due", fail)
    async with measured(shop.agent, store) as (runtime, scrape), working(runtime):
        with pytest.raises(StoreError):
            await runtime.submit("Hi.")
        faults = lambda: scrape().by("stepwell_store_faults_total", "stepwell_activity")  # noqa: E731
        await until(lambda: faults()["worker"])
        assert (faults()["request"], faults()["metrics"] > 0) == (1, True)
        assert scrape().by("stepwell_queue_depth") == {}


@pytest.mark.each_store
async def test_the_applications_provider_gets_them_and_only_a_collection_reads_the_store(
    shop, path, monkeypatch
):
    provider = MeterProvider([reader := InMemoryMetricReader()], shutdown_on_exit=False)
    monkeypatch.setattr(api, "_METER_PROVIDER", provider)  # `set_meter_provider` cannot be undone.

    def collect():
        (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
        return {metric.name: metric.data.data_points for metric in scope.metrics}

    async with Runtime(shop.agent, store=path) as runtime, Runtime(store=path) as other:
        reads, backlog = [], runtime._store.backlog
        monkeypatch.setattr(runtime._store, "backlog", lambda: reads.append(1) or backlog())
        await runtime.run("pay")
        await other.submit("pay", agent="shop")
        assert reads == []
        found = collect()  # It is called on the runtime's own loop, and must not wait for that.
        assert ([x.value for x in found["stepwell.queue.depth"]], reads) == ([1], [1])
        await runtime.work(until_idle=True)
        assert [x.value for x in collect()["stepwell.queue.depth"]] == [0]
    (called,) = found["gen_ai.execute_tool.duration"]
    assert dict(called.attributes) == {
        "gen_ai.tool.name": "pay",
        "gen_ai.tool.type": "function",
        "gen_ai.agent.name": "shop",
    }
    assert (called.explicit_bounds[0], called.explicit_bounds[-1]) == (0.01, 81.92)
    assert [x.value for x in collect()["stepwell.runs"]] == [2]
    assert "stepwell.queue.depth" not in collect()


def test_with_nobody_collecting_a_session_gets_no_recorder(store):
    assert metrics.start(store, "holder") is None
