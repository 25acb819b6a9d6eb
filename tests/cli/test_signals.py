import json
import signal
from pathlib import Path

import pytest

from stepwell import Agent, Runtime, tool
from stepwell.testing import ScriptedModel, call
from tests.cli.helpers import Outcome, ledger, posix_only, read_until, stepwell, waiting
from tests.support import model_server as server

pytestmark = posix_only


def test_ctrl_c_in_a_tool_leaves_a_thread_that_the_printed_command_resumes(start):
    child = start("run", "shop.py", "hold", "--store", "my store.db", "--json")
    read_until(child.stderr, "holding")
    child.send_signal(signal.SIGINT)
    out, err = child.communicate()
    stopped = Outcome(child.returncode, out, err)
    assert (stopped.status, stopped.json["status"]) == (130, "interrupted") and "Traceback" not in err
    assert stopped.json["thread"] in stopped.hint("run")
    assert stepwell(*stopped.hint("run")).out == "Done: let go\n"
    assert ledger() == ["hold"]


def test_text_streams_as_it_comes_and_sigterm_leaves_the_run_resumable(screen, monkeypatch):
    with server.ModelServer(server.stream(server.chunk(content="So far"), server.HANG), "Whole.") as model:
        for name, value in model.environment.items():
            monkeypatch.setenv(name, value)
        shown = screen("run", "shop.py", "hi", "--thread", "t", "--model", "openai-chat:small")
        shown.expect("So far")
        shown.process.terminate()
        assert shown.finish() == 143 and "Traceback" not in shown.text
        assert stepwell("run", "shop.py", "--thread", "t").out == "Whole.\n"


def test_a_second_ctrl_c_exits_even_if_a_tool_blocks_the_loop(start):
    child = start("run", "shop.py", "block", "--thread", "t")
    read_until(child.stderr, "blocking")
    child.send_signal(signal.SIGINT)
    read_until(child.stderr, "stepwell run shop.py --thread t")
    child.send_signal(signal.SIGINT)
    assert child.wait() == 130
    assert "Outcome unknown: block" in stepwell("run", "shop.py", "--thread", "t").err


def test_ctrl_c_while_the_app_is_imported_gives_no_traceback(start):
    Path("slow.py").write_text("import time\nprint('importing')\nwhile True: time.sleep(0.01)")
    child = start("run", "slow.py", "hi")
    read_until(child.stderr, "importing")
    child.send_signal(signal.SIGINT)
    assert (child.wait(), child.stderr.read().strip()) == (130, "")


def test_another_process_cancels_a_run(start):
    child = start("run", "shop.py", "hold", "--thread", "t", "--json")
    read_until(child.stderr, "holding")
    assert "is running" in stepwell("delete", "t", "--yes").err
    assert "is cancelled" in stepwell("cancel", "t").out
    assert (json.loads(child.communicate()[0])["status"], child.returncode) == ("cancelled", 1)


def test_a_worker_takes_a_decision_from_another_process_and_stops_cleanly(start):
    item = waiting('refund {"order": "A77"}\nhold')
    worker = start("worker", "shop.py")
    read_until(worker.stderr, "Serving")
    stepwell("approve", item)
    read_until(worker.stderr, "holding")
    worker.terminate()
    out, err = worker.communicate()
    assert (worker.returncode, out) == (0, "") and "Stopped by a signal" in err
    assert stepwell("run", "shop.py", "--thread", "t").out == "Done: refunded A77 5; let go\n"
    assert ledger() == ["refund A77 5", "hold"]


SLOW_WRITE = """
import asyncio
from stepwell import Agent, Context, tool
from stepwell.runtime import runtime
from stepwell.cli import invocation
from stepwell.testing import ScriptedModel, call

runtime.SHORT_GRACE_SECONDS = invocation.SHORT_GRACE_SECONDS = 0

async def pay(ctx: Context):
    print("paying", flush=True)
    while not ctx.cancelled:
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.3)

agent = Agent(ScriptedModel([call("pay"), "Paid."]), name="a", tools=[pay])
"""


@pytest.mark.parametrize(
    ("command", "number", "status"),
    [
        (["worker"], signal.SIGTERM, "completed"),
        (["worker", "--grace", "0"], signal.SIGTERM, "waiting"),
        (["serve", "--port", "0"], signal.SIGINT, "waiting"),
    ],
)
async def test_a_write_has_the_long_grace_only_after_sigterm(start, command, number, status):
    Path("pay.py").write_text(SLOW_WRITE)
    async with Runtime() as runtime:
        await runtime.submit("Pay.", agent="a", thread="t")
    child = start(*command, "pay.py")
    read_until(child.stderr, "paying")
    child.send_signal(number)
    assert child.wait() == 0
    agent = Agent(ScriptedModel([call("pay"), "Paid."]), name="a", tools=[tool(lambda: None, name="pay")])
    assert (await agent.run(thread="t")).status == status
