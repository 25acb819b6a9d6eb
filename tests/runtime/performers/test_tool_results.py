"""What a tool returns, and what the model and the working set get of it."""

from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel, SecretStr

from stepwell import Agent, Approve, Context, Error, Image, RetryableError, Success, ToolError, tool
from stepwell.kernel.records import CallDeferred
from stepwell.testing import call
from tests.support.agents import Script, records, snapshot, store_with_set_clock

CHART = Image("data:image/png;base64,iVBORw0KGgo=")


@dataclass
class Order:
    placed: date
    total: Decimal


class Account(BaseModel):
    token: SecretStr


async def result_of(value):
    model = Script(call("give"), "Done.")
    result = await Agent(model, tools=[tool(lambda: value, name="give")]).run("Go", thread="t")
    assert result.output == "Done."
    (only,) = model.results
    return only


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("plain", "plain"),
        (None, "Done."),
        (0, "0"),
        (False, "false"),
        ([], "[]"),
        ({"é": (1, 2)}, '{"é":[1,2]}'),
        ({"type": "error", "message": "no"}, '{"type":"error","message":"no"}'),
        (Order(date(2024, 1, 2), Decimal("9.90")), '{"placed":"2024-01-02","total":"9.90"}'),
        (Account(token="hunter2"), '{"token":"**********"}'),
        (Success(), "Done."),
        (Success({"id": 7}), '{"id":7}'),
        (Success({"id": 7}, output="Saved."), "Saved."),
        (Success({"id": 7}, output=0), "0"),
    ],
)
async def test_the_model_reads_the_output_else_the_exports(value, text):
    result = await result_of(value)
    assert (result.text, result.is_error) == (text, False)


@pytest.mark.parametrize(
    ("value", "text", "count"),
    [
        (CHART, "Done.", 1),
        (["Sales", CHART, CHART], "Sales", 2),
        (Success({"id": 7}, output=CHART), '{"id":7}', 1),
        ({"type": "image", "url": "data:,"}, '{"type":"image","url":"data:,"}', 0),
    ],
)
async def test_images_reach_the_model_as_images(value, text, count):
    result = await result_of(value)
    assert (result.text, result.images) == (text, (CHART,) * count)


@pytest.mark.parametrize("url", ["chart.png", b"\x89PNG"])
async def test_an_image_that_is_no_url_never_enters_the_thread(url):
    result = await result_of(Image(url))
    assert (result.images, result.is_error) == ((), True)


async def test_output_given_as_exports_is_explained():
    assert "output=" in (await result_of(Success("done"))).text


async def test_a_huge_output_is_shown_in_part_and_says_so():
    result = await result_of("x" * 8_000_001)
    assert len(result.text) < 3000
    assert "8,000,001 characters long" in result.text


async def test_exports_last_through_waits_and_runs_but_stay_in_their_thread():
    def save(key: str, value: int):
        return Success({key: value}, output="Saved.")

    @tool(requires_approval=True)
    def load(ctx: Context):
        return ctx.working_set

    model = Script(
        [call("save", key="a", value=1), call("save", key="b", value=2)],
        "Saved.",
        [call("save", key="a", value=3), call("load")],
        "Loaded.",
    )
    agent = Agent(model, tools=[save, load])
    await agent.run("Save", thread="t")
    waiting = await agent.run("Load", thread="t")
    await agent.run(decisions=[Approve(waiting.pending[0].id)])
    assert model.told[-1] == '{"a":3,"b":2}'
    await Agent(Script("Hello.")).run("Hi", thread="other")
    assert (await snapshot("other")).working_set == {}


async def test_only_an_export_changes_the_working_set():
    kept = [1]

    def export():
        return Success({"list": kept})

    def scribble(ctx: Context):
        kept.append(2)
        ctx.working_set["list"].append(3)
        return {"plain": "value"}

    def load(ctx: Context):
        return ctx.working_set

    model = Script([call("export"), call("scribble"), call("load")], "Done.")
    await Agent(model, tools=[export, scribble, load]).run("Go")
    assert model.told[-1] == '{"list":[1]}'


@pytest.mark.parametrize(
    "exports", [dict.fromkeys(map(str, range(10_001))), {"text": "x" * 1_000_000}], ids=["keys", "bytes"]
)
async def test_exports_beyond_the_working_sets_size_are_dropped_and_the_model_is_told(exports):
    result = await result_of(Success(exports, output="Saved."))
    assert result.text.startswith("Saved.\n[The exports were not kept")
    assert (await snapshot("t")).working_set == {}


@pytest.mark.parametrize("raises", [False, True])
async def test_an_error_had_no_effect_so_nothing_is_reconciled_and_a_repeat_runs(raises):
    asked = []

    @tool(reconcile=lambda: asked.append("reconcile"))
    def pay():
        if raises:
            raise ToolError("Card declined.")
        return Error("Card declined.")

    model = Script(call("pay"), call("pay"), "Sorry.")
    assert (await Agent(model, tools=[pay]).run("Pay")).output == "Sorry."
    assert [(result.text, result.is_error) for result in model.results] == [("Card declined.", True)] * 2
    assert asked == []


@pytest.mark.parametrize("retry_after", [0, 0.001, timedelta(milliseconds=1)])
async def test_a_retryable_write_is_called_again_with_its_key_and_the_model_sees_only_the_end(retry_after):
    seen = []

    def pay(ctx: Context):
        seen.append((ctx.attempt, ctx.idempotency_key))
        return "Paid." if ctx.attempt == 3 else RetryableError("Busy.", retry_after)

    model = Script(call("pay"), "Done.")
    await Agent(model, tools=[pay]).run("Pay")
    assert seen == [(attempt, seen[0][1]) for attempt in (1, 2, 3)]
    assert model.told == ["Paid."]


async def test_the_kernel_counts_three_retries_with_a_doubling_backoff_and_then_gives_up():
    def pay():
        return RetryableError("Busy.", attempt=0)

    model = Script(call("pay"), "Sorry.")
    await Agent(model, tools=[pay]).run("Pay", thread="t")
    assert model.results[0].is_error
    assert model.told == ["The call failed 4 times and was given up. The last error: Busy."]
    deferred = await records("t", CallDeferred)
    assert [record.error.attempt for record in deferred] == [1, 2, 3, 4]
    for record, longest in zip(deferred, (0.2, 0.4, 0.8), strict=False):
        assert longest * 0.74 <= record.retry_at - record.at <= longest * 1.01


async def test_a_long_retry_after_leaves_the_run_waiting_until_then():
    def pay(ctx: Context):
        return RetryableError("Closed.", retry_after=3600) if ctx.attempt == 1 else "Paid."

    store, model = store_with_set_clock(), Script(call("pay"), "Done.")
    agent = Agent(model, tools=[pay])
    waiting = await agent.run("Pay", thread="t", store=store)
    assert (waiting.status, waiting.pending, waiting.resume_at) == ("waiting", (), store.clock.now() + 3600)
    assert (await agent.run(thread="t", store=store)).status == "waiting"
    store.clock.seconds += 3600
    assert (await agent.run(thread="t", store=store)).output == "Done."
    assert model.told == ["Paid."]
