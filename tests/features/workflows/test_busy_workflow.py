"""Words for a workflow that is under way never run its graph again."""

import pytest

from stepwell import RunRequest, Runtime, Workflow
from stepwell.errors import ThreadBusy
from tests.support.runs import approve
from tests.support.teams import Ledger


@pytest.fixture
def ledger():
    return Ledger()


@pytest.fixture
def flow(ledger):
    flow = Workflow("payout")
    flow.ask("Was it right?", after=flow.tool(ledger.pay, {"order": "A77"}))
    return flow


@pytest.mark.parametrize("on_busy", ["queue", "steer"])
async def test_a_message_is_refused(path, flow, ledger, on_busy):
    async with Runtime(flow, store=path) as runtime:
        await runtime.run("Go.", thread="t")
        with pytest.raises(ThreadBusy, match="would run all of it again"):
            await runtime.run(RunRequest("t", "Any news?", on_busy=on_busy))
        assert (len(await runtime.runs(thread="t")), ledger.paid) == (1, ["A77"])


async def test_a_message_from_a_process_that_lacks_the_workflow_is_rejected(path, flow, ledger):
    await flow.run("Go.", thread="t", store=path)
    async with Runtime(store=path) as clerk, Runtime(flow, store=path) as runtime:
        run_id = await clerk.submit("Any news?", thread="t")
        assert (await runtime.result(run_id)).reason == "rejected"
        assert ((await runtime.thread("t")).status, ledger.paid) == ("waiting", ["A77"])


async def test_an_input_is_a_job_of_its_own_and_is_queued(path, ledger):
    flow = Workflow("payout")
    flow.tool(ledger.gated, {"order": flow.input["order"]})
    async with Runtime(flow, store=path) as runtime:
        first = await runtime.run({"order": "A77"}, thread="t")
        second = await runtime.submit({"order": "B12"}, thread="t")
        await runtime.run(decisions=approve(first))
        await runtime.run(decisions=approve(await runtime.result(second)))
    assert ledger.paid == ["A77", "B12"]


@pytest.mark.parametrize("value", [{"answer": 42}, {"answer": {"answer": 42}}, {"total": 42}])
async def test_a_value_with_the_one_key_answer_stays_whole(path, value):
    flow = Workflow("echo", input_type=dict[str, object], output_type=dict[str, object])
    flow.reduce(lambda given: given, {"given": flow.input})
    assert (await flow.run(value, store=path)).output == value


async def test_a_message_that_was_added_first_is_refused_too(path, flow):
    async with Runtime(flow, store=path) as runtime:
        await runtime.run("Go.", thread="t")
        await runtime.add_messages("t", ["Any news?"])
        with pytest.raises(ThreadBusy):
            await runtime.run(thread="t", messages_already_persisted=True)
