"""How `Container` deals with its engine, which is a stand-in here. `test_confinement.py` has the rest."""

import asyncio
import os
import subprocess
from pathlib import Path

import pytest

from stepwell import Runtime
from stepwell.errors import UsageError
from stepwell.workspace import Bounds, Command, Container
from stepwell.workspace.sandboxes import container, engine
from tests.support.sandboxes import PODMAN, StandIn, told_of, until
from tests.support.workspaces import coder, contents, do, needs_bubblewrap, script, sh

pytestmark = needs_bubblewrap
DOCKER = {"ServerVersion": "28", "SecurityOptions": [], "MemoryLimit": True, "PidsLimit": True}
ROOTLESS = PODMAN["host"] | {"security": {"rootless": True}, "cgroupControllers": ["memory", "pids"]}
LIMITS = "--memory=1000 --memory-swap=1000 --pids-limit=32"
ALWAYS = "--rm --read-only --cap-drop=ALL --security-opt=no-new-privileges --network=none --pull=never"


@pytest.mark.parametrize(
    ("info", "wanted", "unwanted"),
    [
        (DOCKER, f"--user=7:8 --userns=host --env=HTTPS_PROXY= {LIMITS}", "--http-proxy --env-host --pid"),
        (DOCKER | {"SecurityOptions": ["name=rootless"], "MemoryLimit": False}, "--user=0:0", "--memory"),
        (PODMAN, "--user=7:8 --userns=host --http-proxy=false --env-host=false", "--memory --pids-limit"),
        ({"host": ROOTLESS}, f"--user=7:8 --userns=keep-id {LIMITS}", ""),
        ({"host": ROOTLESS | {"cgroupVersion": "v1"}}, "--userns=keep-id", "--memory --pids-limit"),
        ({"host": ROOTLESS | {"serviceIsRemote": True}}, "--user=0:0 --userns=host", "--env-host"),
    ],
)
async def test_each_kind_of_engine_gets_its_own_flags(tmp_path, monkeypatch, info, wanted, unwanted):
    found = await engine.Engine.behind(StandIn(tmp_path, info=info).program)
    places, bounds = {"folder": Path("/a"), "scratch": Path("/b")}, Bounds(memory_bytes=1000, processes=2)
    with monkeypatch.context() as patch:
        patch.setattr(engine, "IS_ROOT", False)
        patch.setattr(os, "getuid", lambda: 7)
        patch.setattr(os, "getgid", lambda: 8)
        flags = found.flags(Command(text="", env={}, mounts=[], network=False, bounds=bounds, **places), {})
    assert set(f"{ALWAYS} {wanted}".split()) <= set(flags)
    assert not set(unwanted.split()) & {flag.partition("=")[0] for flag in flags}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"fails": {"info": "No socket."}}, "is not working. No socket."),
        ({"info": {"ServerErrors": ["No daemon."], "ServerVersion": ""}}, "is not working. No daemon."),
        ({"is_missing": True, "fails": {"pull": "Denied."}}, "is missing, and could not be pulled. Denied."),
        ({"fails": {"run": "No runtime."}}, "could not be started. No runtime."),
    ],
)
async def test_a_failure_of_the_engine_is_no_exit_status_and_is_not_remembered(tmp_path, settings, words):
    stand_in = StandIn(tmp_path, **settings)
    async with Runtime(coder(sandbox=Container("image", engine=stand_in.program), network=True)) as runtime:
        result = await runtime.run(script(sh("true")), thread="t")
        assert (words in result.output, "Exit" in result.output, result.unknown_calls) == (True, False, ())
        stand_in.set()
        assert await do(runtime, sh("true")) == ["[Exit status 0.]"]
    assert "--network=none" not in stand_in.calls("run")[-1]


async def test_a_missing_program_is_named():
    assert (
        "must install no-such-engine"
        in (await told_of("true", sandbox=Container("a", engine="no-such-engine")))[0]
    )


async def test_the_time_of_a_command_starts_after_the_pull(tmp_path, monkeypatch):
    stand_in, pulls = StandIn(tmp_path, is_missing=True), []

    async def watch_the_time(_):
        pulls.append(len(stand_in.calls("pull")))
        await asyncio.Event().wait()

    monkeypatch.setattr("stepwell.workspace.shell._watch_the_time", watch_the_time)
    sandbox = Container("image", engine=stand_in.program, options=["--cpus=2"])
    async with Runtime(coder(sandbox=sandbox)) as runtime:
        assert await do(runtime, sh("true"), sh("true")) == ["[Exit status 0.]"] * 2
    assert (pulls, stand_in.calls("run")[0][-3:]) == ([1, 1], ["--cpus=2", "image", "-s"])


async def test_a_container_that_is_lost_rolls_back_and_its_outcome_is_unknown(tmp_path, cache):
    stand_in = StandIn(tmp_path)
    async with Runtime(coder(sandbox=Container("image", engine=stand_in.program), network=True)) as runtime:
        run = asyncio.create_task(runtime.run(script(sh("touch a; sleep 100")), thread="t"))
        await until(lambda: list(cache.glob("workspaces/*/*/files/a")))
        name = stand_in.calls("run")[0][1].removeprefix("--name=")
        subprocess.run([stand_in.program, "rm", name], check=True)
        result = await run
        assert ("was lost" in result.output, len(result.unknown_calls), await contents(runtime)) == (1, 1, {})


async def test_a_command_that_has_killed_the_watcher_is_removed_from_outside(tmp_path, monkeypatch):
    monkeypatch.setattr(container, "_END_SECONDS", 0.2)
    stand_in = StandIn(tmp_path)
    options = {"sandbox": Container("image", engine=stand_in.program), "bounds": Bounds(output_bytes=1)}
    told, _ = await told_of("kill -9 -1; echo over; sleep 100", **options)
    assert ("bytes of output" in told, subprocess.check_output([stand_in.program, "ps"])) == (True, b"")


@pytest.mark.parametrize(
    ("image", "options"), [("--privileged", ()), ("", ()), (None, ()), ("a", "--cpus=2")]
)
def test_wrong_arguments_are_refused(image, options):
    with pytest.raises(UsageError):
        Container(image, options=options)
