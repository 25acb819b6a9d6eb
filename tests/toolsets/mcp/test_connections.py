import asyncio
import os
import subprocess
import sys

import pytest

from stepwell import Agent
from stepwell.mcp import MCPServer
from stepwell.testing import call
from stepwell.toolsets.mcp.wire import connection, pool
from tests.support.agents import Script, until
from tests.toolsets.mcp.helpers import ROOT, is_alive, offer, raw_server, run

posix_only = pytest.mark.skipif(os.name == "nt", reason="It asks POSIX whether a process lives.")


async def test_runs_share_one_child_even_if_each_declares_it_anew(site):
    agent = Agent(Script(call("echo"), "done"), tools=lambda ctx: [site.server()])
    results = [*await asyncio.gather(*(agent.run("go") for _ in range(10))), await agent.run("go")]
    assert {result.output for result in results} == {"done"}
    assert len(site.process_ids) == 1 and site.ledger.count("called echo") == 11


@posix_only
@pytest.mark.parametrize(
    ("flags", "ending"),
    [
        ("banner notices stubborn", "asyncio.run(agent.run('go')); assert not is_alive(child())"),
        ("stubborn", "agent.run_sync('go'); agent.run_sync('go')"),
        ("old", "asyncio.new_event_loop().run_until_complete(agent.run('go'))"),
    ],
)
def test_a_child_ends_with_its_loop_and_in_silence(site, flags, ending):
    script = f"""
import asyncio, sys
from stepwell import Agent
from stepwell.mcp import MCPServer
from stepwell.testing import ScriptedModel, call
from tests.toolsets.mcp.helpers import is_alive
def child():
    with open({str(site.folder / "ledger")!r}) as ledger:
        return int(ledger.read().split()[1])
server = MCPServer(sys.executable, {site.arguments("stdio", *flags.split())!r})
agent = Agent(ScriptedModel([call("echo"), "done"]), tools=[server])
{ending}
"""
    command = [sys.executable, "-W", "ignore::ResourceWarning", "-c", script]  # As by default.
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    (child,) = site.process_ids
    assert "called echo" in site.ledger and not is_alive(child)


@posix_only
async def test_the_longest_unused_connection_makes_room(site, monkeypatch):
    monkeypatch.setattr(pool, "MAX_SERVERS_PER_LOOP", 1)
    await site.server().tools()
    await raw_server(offer("a")).tools()
    await until(lambda: not is_alive(site.process_ids[0]))


async def test_a_server_that_dies_of_the_new_handshake_gets_the_old_one():
    assert len(await raw_server(offer("a"), flags=["fragile"]).tools()) == 1


async def test_a_server_that_cannot_start_says_why(monkeypatch):
    result, _ = await run(MCPServer("no-such-program"))
    assert "'no-such-program' cannot be started" in result.error

    dying = ["-c", "import os, sys; sys.exit('bad key ' + os.environ['KEY'])"]
    result, _ = await run(MCPServer(sys.executable, dying, env={"KEY": "sk-0123456789"}))
    assert "exited as it started" in result.error and "bad key [KEY hidden]" in result.error

    monkeypatch.setattr(connection, "START_SECONDS", 0.1)
    result, _ = await run(MCPServer(sys.executable, ["-c", "import sys; sys.stdin.read()"]))
    assert "did not answer" in result.error
