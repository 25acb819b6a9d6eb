"""The command on a Postgres store, and the move to one."""

import asyncio
import re
import time
from pathlib import Path

import httpx2
import pytest

from stepwell import Agent, Runtime
from stepwell.cli import files
from stepwell.credentials import without_password
from stepwell.testing import ScriptedModel
from tests.cli.helpers import REFUND, ledger, process, read_until, stepwell, waiting
from tests.support.postgres import free_port

MOVERS = """
from firm import clerk, lead
from stepwell import Agent, Limits
from stepwell.testing import ScriptedModel, call
from shop import refund

def get(number: int):
    return f"Line{number} of the report. " * (30 if number else 9000) + "The end."

steps = [call("get", number=number) for number in range(30)] + [call("refund", order="R1")]
steps += [call("search_this_thread", query="Line3"), "Read."]
options = {"context_window": 3000, "limits": Limits(steps=99)}
reader = Agent(ScriptedModel(steps), name="reader", tools=[get, refund], **options)
agents = [clerk, lead, reader]
"""


@pytest.fixture
def url(postgres):
    """It has a password in both places that can hold one. The server trusts everyone, and never asks."""
    return f"{postgres.new_store().replace('@', ':hunter2@')}&password=hunter2"


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("postgresql://u:p%40s?s@h:1/d?schema=s", "postgresql://u@h:1/d?schema=s"),
        ("postgres://h/d?password=a&schema=s&sslpassword=b&pass%77ord=c", "postgres://h/d?schema=s"),
        ("postgresql://:p@[::1]:1/d?password=a@b", "postgresql://@[::1]:1/d"),
        ("postgresql://h:1/d?user=a@b&passfile=f", "postgresql://h:1/d?user=a@b&passfile=f"),
    ],
)
def test_a_url_loses_its_passwords_and_nothing_else(given, shown):
    assert without_password(given) == shown


def test_every_command_works_and_none_prints_the_password(url):
    def run(*arguments, status=0, stdin=""):
        done = stepwell(*arguments, "--store", url, stdin=stdin)
        assert done.status == status, done.err
        assert "hunter2" not in done.out + done.err
        return done

    assert run("migrate", "--json").json == {"store": without_password(url), "format": 2}
    assert "format 2" in run("migrate").out
    assert stepwell(*run("run", "shop.py", REFUND, "--thread", "t", status=3).hint("approve")).status == 0
    assert ledger() == ["refund A77 5"]
    for prompt, verb in ((REFUND, ["deny"]), ("ask", ["answer", "M"])):
        item = run("run", "shop.py", prompt, "--json", status=3).json["pending"][0]["id"]
        run("pending")
        run(verb[0], item, *verb[1:])
    assert without_password(url) in run("worker", "shop.py", "--until-idle").err
    run("chat", "shop.py", "--thread", "t", stdin="hello\n")
    run("run", "flows.py:payment", "go", "--thread", "flow", status=3)
    run("signal", "flow", "other")
    run("cancel", "flow")
    run("retry", "none", status=2)
    run("memory", "remember", "ann", "size", "Medium.")
    for command in (
        *("threads --limit 1", "runs", "show t", "fork t", "verify", "memory recall ann medium"),
        *("export -o all.jsonl", "delete t -y", "prune --older-than 0s -y", "memory clear ann -y"),
        *("import all.jsonl", "memory get ann size", "export --move"),
    ):
        run(*command.split())
    assert "moved to another" in run("run", "shop.py", "hi", status=2).err
    assert not Path(".stepwell").exists()


def test_hints_leave_out_a_store_that_the_environment_names(url, monkeypatch):
    monkeypatch.setenv("STEPWELL_STORE", url)
    hint = stepwell("run", "shop.py", REFUND).hint("approve")
    assert "--store" not in hint and stepwell(*hint).status == 0


def test_a_server_works_on_postgres(url, start):
    server = start("serve", "shop.py", "--port", "0", "--store", url, STEPWELL_TOKEN="t" * 20)
    address = re.search(r"http://\S+", read_until(server.stdout, "TOKEN)"))[0]
    headers = {"Authorization": f"Bearer {'t' * 20}"}
    assert httpx2.get(f"{address}v1/threads", headers=headers, trust_env=False).status_code == 200
    server.terminate()
    assert "hunter2" not in "".join(server.communicate())


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_no_error_prints_the_password(form):
    url = f"postgresql://ann:hunter2@127.0.0.1:{free_port()}/shop"
    waiting()
    stores = (url, f"{url}?typo=1", url.replace("2@", "2/@"), url.replace("//", "/"), "password=hunter2")
    for command in (
        *(["migrate", "--store", store] for store in stores),
        *([verb, url] for verb in ("migrate", "import", "export", "show", "run", "approve")),
        ["export", "-o", url],
        [url],
    ):
        done = stepwell(*command, *form)
        assert done.status in (1, 2) and "hunter2" not in done.out + done.err


def test_migrate_makes_a_sqlite_store_too():
    assert stepwell("migrate", "--json").json == {"store": ".stepwell/stepwell.db", "format": 2}
    assert stepwell("threads").status == 0


def test_a_move_that_cannot_start_retires_nothing():
    item = waiting()
    for arguments in (["-o", "no/folder"], ["-o", ".stepwell"], ["t"], ["--json"]):
        done = stepwell("export", "--move", *arguments)
        assert done.status == 2 and "retired" not in done.err
    assert stepwell("approve", item, "--app", "shop.py").status == 0


def test_a_move_that_fails_says_to_repeat_it(monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    waiting()
    with monkeypatch.context() as patch:
        patch.setattr(files.os, "fsync", full)
        assert "Run the same command again" in stepwell("export", "--move", "-o", "all.jsonl").err
    assert stepwell("export", "--move", "-o", "all.jsonl", "--json").json["moved"]
    assert stepwell("import", "all.jsonl", "--store", "new.db").out == "t\n"


def test_a_move_whose_reader_has_gone_fails(start):
    waiting()
    export = start("export", "--move")
    export.stdout.close()
    assert export.wait() == 1 and "Run the same command again" in export.stderr.read()


def test_a_store_moves_to_postgres_and_its_runs_finish_only_there(postgres):
    Path("movers.py").write_text(MOVERS)
    app, there = "movers.py:agents", ["--store", postgres.new_store()]
    for thread, agent, prompt in (
        ("approval", "clerk", 'refund {"order": "A1"}'),
        ("tree", "lead", 'clerk refund {"order": "C1"}'),
        ("long", "reader", "Read."),
    ):
        assert stepwell("run", app, prompt, "--agent", agent, "--thread", thread).status == 3
    stepwell("memory", "remember", "ann", "size", "Medium.")
    due = time.time() + 2

    async def schedule():
        async with Runtime(Agent(ScriptedModel([]), name="clerk"), store=".stepwell/stepwell.db") as runtime:
            await runtime.submit("Wake up.", thread="timer", start_at=due)
            await runtime.work(until_idle=True)

    asyncio.run(schedule())
    assert "is retired" in stepwell("export", "--move", "-o", "all.jsonl").err
    export = Path("all.jsonl").read_text("utf-8")
    assert all(f'{{"type":"{kind}"' in export for kind in ("spooled", "archived", "remembered"))
    assert len(stepwell("import", "all.jsonl", *there, "--json").json["imported"]) == 5
    assert stepwell("export", *there).out == stepwell("export").out
    assert stepwell("show", "timer", "--json").json["thread"]["status"] == "waiting"

    items = [item["id"] for item in stepwell("pending", "--json").json["pending"]]
    for command in (
        *(["approve", item] for item in items),
        *(["run", app, "--thread", "approval"], ["worker", app], ["serve", app, "--port", "0"]),
    ):
        refused = stepwell(*command)
        assert refused.status == 2 and "moved to another" in refused.err
    assert ledger() == []

    for item in items:
        assert stepwell("approve", item, *there).status == 0
    time.sleep(max(due - time.time(), 0))
    assert stepwell("worker", app, "--until-idle", *there).status == 0
    assert sorted(ledger()) == ["refund A1 5", "refund C1 5", "refund R1 5"]
    assert [x["status"] for x in stepwell("threads", "--json", *there).json["threads"]] == ["completed"] * 4
    assert "Line3 of" in stepwell("show", "long", "--full", *there).out.rpartition("search_this_thread")[2]
    assert "Medium." in stepwell("memory", "recall", "ann", "medium", *there).out
    assert stepwell("verify", *there).status == 0


def test_mcp_starts_on_postgres_until_the_store_is_moved(postgres):
    there = ["--store", postgres.new_store()]
    assert process("mcp", "shop.py", *there).status == 0
    stepwell("export", "--move", *there)
    assert "moved to another" in process("mcp", "shop.py", *there).err
