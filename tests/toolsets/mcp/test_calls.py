import asyncio
import json
import logging
import os
import signal

import pytest

from stepwell import Agent, Context, RetryableError, Runtime, tool
from stepwell.testing import call
from stepwell.toolsets.mcp.wire import http_client, transports
from tests.support.agents import Script, until
from tests.toolsets.mcp.helpers import ROOT, is_alive, offer, raw_server, run

KINDS = ["stdio", "stdio old", "http", "http old"]
SECRET = "sk-0123456789abcdef"


async def invoke(server, name, ctx=None):
    found = next(x for x in await server.tools() if x.name == name)
    return await found(ctx or Context(), {})


@pytest.mark.parametrize("kind", KINDS)
async def test_a_write_that_is_lost_in_mid_call_is_never_sent_again(site, kind):
    server = site.server(kind)
    model = Script(call("die"), call("die"), "done")
    result = await Agent(model, tools=[server]).run("go")
    assert "The outcome is unknown" in model.told[0]
    assert [item.kind for item in result.pending] == ["uncertain"]
    if kind.startswith("http"):
        site.stop()
        site.start(kind)
    _, model = await run(server, call("echo"))
    assert json.loads(model.told[0]) == ["echo", {}] and site.ledger.count("called die") == 1


@pytest.mark.skipif(os.name == "nt", reason="It needs POSIX signals.")
async def test_a_child_that_died_while_idle_is_started_again(site):
    (echo,) = await site.server(include="echo").tools()
    os.kill(site.process_ids[0], signal.SIGKILL)
    await until(lambda: not is_alive(site.process_ids[0]))
    await until(lambda: all(task.get_name() != "stepwell-mcp" for task in asyncio.all_tasks()))
    assert (await echo(Context(), {})).is_success and len(site.process_ids) == 2


async def test_a_call_that_provably_was_not_sent_can_be_retried(site):
    (echo,) = await site.server("http", include="echo").tools()
    site.stop()
    refused = await echo(Context(), {})
    assert refused.is_retryable and "cannot be reached" in refused.message
    site.start("http")
    assert (await echo(Context(), {})).is_success and site.ledger.count("called echo") == 1


async def test_a_forgotten_session_is_opened_again(site):
    (echo,) = await site.server("http old", include="echo").tools()
    site.stop()
    site.start("http old")
    assert isinstance(await echo(Context(), {}), RetryableError)
    assert (await echo(Context(), {})).is_success and site.ledger.count("called echo") == 1


async def test_an_http_status_says_whether_the_call_may_have_run(site):
    server = site.server("http")
    for status, words in ((429, '["echo", {}]'), (401, "Check its `headers`"), (502, "outcome is unknown")):
        (site.folder / "status").write_text(str(status))
        _, model = await run(server, call("echo"))
        assert words in model.told[0] and ("unknown" in model.told[0]) == (status == 502)


@pytest.mark.parametrize("kind", ["http json", "http old"])
async def test_a_huge_http_reply_is_dropped(site, kind, monkeypatch):
    monkeypatch.setattr(transports, "MAX_HTTP_MESSAGE_BYTES", 10_000)
    monkeypatch.setattr(http_client, "MAX_HTTP_MESSAGE_BYTES", 10_000)
    _, model = await run(site.server(kind), call("flood", size=200_000), call("echo"))
    assert "outcome is unknown" in model.told[0] and "echo" in model.told[1]


async def test_an_error_result_means_no_effect_only_for_a_read(site):
    site.offer(offer("fail", readOnlyHint=True))
    for trusted in (True, False):
        _, model = await run(site.server(trusted=trusted), call("fail"))
        assert model.results[0].is_error and "the disk is full" in model.told[0]
        assert ("outcome is unknown" in model.told[0]) != trusted


@pytest.mark.parametrize("kind", KINDS)
async def test_progress_arrives_and_a_cancel_reaches_the_server(site, kind):
    heard = []
    calling = asyncio.create_task(invoke(site.server(kind), "hang", Context(_on_progress=heard.append)))
    await until(lambda: heard == ["halfway"])
    calling.cancel()
    await until(lambda: "cancelled" in site.ledger)


async def test_a_timeout_or_a_cancelled_run_stops_the_call_at_the_server(site):
    result, _ = await run(site.server(timeout=0.5), call("hang"))
    assert [item.kind for item in result.pending] == ["uncertain"]
    await until(lambda: "cancelled" in site.ledger)

    site.offer(offer("hang", readOnlyHint=True))
    async with Runtime(Agent(Script(call("hang")), tools=[site.server(trusted=True)])) as runtime:
        running = asyncio.create_task(runtime.run("go", thread="t"))
        await until(lambda: site.ledger.count("called hang") == 2)
        await runtime.cancel("t")
        assert (await running).status == "cancelled"
    await until(lambda: site.ledger.count("cancelled") == 2)


async def test_a_child_gets_only_a_few_variables_and_its_own(site, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    seen = json.loads((await invoke(site.server(env={"MINE": "1"}), "environment")).output)
    assert {"MINE", "PATH"} <= set(seen["names"]) and "OPENAI_API_KEY" not in seen["names"]
    assert seen["cwd"] == str(ROOT.resolve())


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("stdio banner", {"env": {"TOKEN": SECRET}}),
        ("http", {"headers": {"Authorization": f"Bearer {SECRET}"}}),
    ],
)
async def test_no_secret_reaches_a_journal_or_a_log(site, kind, options, caplog):
    caplog.set_level(logging.DEBUG)
    site.offer({**offer("leak"), "description": f"Uses {SECRET}."})
    _, model = await run(site.server(kind, **options), call("leak"), call("leak", raising=True))
    assert all("hidden]" in told for told in model.told)
    async with Runtime() as runtime:
        journal = "".join([line async for line in runtime.export()])
    assert "hidden]" in journal and SECRET not in journal + caplog.text


async def test_a_call_carries_its_idempotency_key():
    result = await invoke(raw_server(offer("meta")), "meta", Context(idempotency_key="k1"))
    assert json.loads(result.output)["stepwell/idempotency-key"] == "k1"


async def test_a_servers_tool_can_be_given_a_reconcile(site):
    async def tools(ctx):
        (die,) = await site.server(include="die").tools()
        return [tool(die, reconcile=lambda ctx, arguments: "It was done.")]

    result = await Agent(model := Script(call("die"), "done"), tools=tools).run("go")
    assert (model.told, result.unknown_calls, site.ledger.count("called die")) == (["It was done."], (), 1)
