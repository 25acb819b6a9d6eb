import asyncio
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from stepwell.models import resolve
from stepwell.models.local import model as local_model
from tests.models.helpers import ask, fault_of, script, wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a shell script and POSIX signals")


@pytest.fixture
def weights(tmp_path, monkeypatch):
    """A model file, with a stand-in for `llama-server` on PATH."""
    executable = tmp_path / "llama-server"
    command = shlex.join([sys.executable, str(Path(__file__).with_name("stand_in.py"))])
    executable.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    executable.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    path = tmp_path / "my model.gguf"
    path.write_bytes(b"GGUF")
    return path


async def report(weights):
    return json.loads((await ask(resolve(f"local:{weights}"))).message.text)


def is_listening(started):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(started["options"]["--port"]))) == 0


@contextmanager
def parent(weights, then):
    source = f"""
        import signal
        def report():
            print(asyncio.run(ask({f"local:{weights}"!r})).message.text, flush=True)
        {then}
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(script(source), **pipes, start_new_session=True) as process:
        yield process, json.loads(process.stdout.readline())


async def test_llama_server_is_started_on_loopback_with_a_key_of_its_own(weights, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai-only")
    monkeypatch.setenv("LLAMA_ARG_CTX_SIZE", "512")
    started = await report(weights)
    assert (started["options"]["--model"], started["options"]["--host"]) == (str(weights), "127.0.0.1")
    assert started["settings"]["LLAMA_ARG_CTX_SIZE"] == "512"
    key = started["settings"]["LLAMA_API_KEY"]
    assert len(key) >= 32
    assert key not in str(started["options"])


async def test_runs_and_loops_share_one_server(weights):
    elsewhere = asyncio.to_thread(lambda: asyncio.run(report(weights)))
    reports = await asyncio.gather(elsewhere, *(report(weights) for _ in range(4)))
    assert len({started["id"] for started in [*reports, await report(weights)]}) == 1


async def test_a_caller_that_gives_up_during_the_start_does_not_fail_another(weights, monkeypatch):
    proceed, find_weights = threading.Event(), local_model.find_weights
    monkeypatch.setattr(local_model, "find_weights", lambda source: proceed.wait() and find_weights(source))
    impatient, patient = asyncio.create_task(report(weights)), asyncio.create_task(report(weights))
    await asyncio.sleep(0)
    impatient.cancel()
    await asyncio.wait([impatient])
    proceed.set()
    assert is_listening(await patient)


@pytest.mark.parametrize("victim", ["id", "supervisor"])
async def test_a_server_that_died_is_replaced(weights, victim):
    first = await report(weights)
    os.kill(first[victim], signal.SIGKILL)
    wait_until(lambda: not local_model._servers[str(weights)].result().is_running())
    wait_until(lambda: not is_listening(first))
    assert (await report(weights))["id"] != first["id"]


def test_the_server_ends_when_its_parent_exits(weights):
    with parent(weights, "report()") as (process, started):
        assert process.wait() == 0
        assert not is_listening(started)


@pytest.mark.parametrize(
    "then", ["report(); sys.stdin.read()", "report(); os.fork(); print(flush=True); sys.stdin.read()"]
)
def test_the_server_ends_when_its_parent_is_killed_even_if_a_fork_lives_on(weights, then):
    with parent(weights, then) as (process, started):
        if "fork" in then:
            process.stdout.readline()
        assert is_listening(started)
        process.kill()
        wait_until(lambda: not is_listening(started))


def test_a_fork_that_exits_leaves_its_parents_server_alone(weights):
    with parent(weights, "report(); os.fork() or sys.exit(); os.wait(); report()") as (process, started):
        assert json.loads(process.stdout.readline())["id"] == started["id"]


def test_ctrl_c_does_not_reach_the_server(weights):
    then = "signal.signal(signal.SIGINT, lambda *_: None); report(); input(); report()"
    with parent(weights, then) as (process, started):
        os.killpg(process.pid, signal.SIGINT)
        assert json.loads(process.communicate(b"\n")[0])["id"] == started["id"]


async def test_a_failed_start_quotes_the_server_and_can_be_tried_again(weights):
    weights.write_bytes(b"GGUF damaged")
    fault = await fault_of(resolve(f"local:{weights}"))
    assert fault.kind == "fatal"
    assert "tensor data is out of bounds" in fault.message
    weights.write_bytes(b"GGUF")
    assert is_listening(await report(weights))


async def test_a_missing_or_wrong_file_is_named(weights):
    weights.write_text("<html>")
    assert f"{weights} is not a GGUF file" in (await fault_of(resolve(f"local:{weights}"))).message
    weights.unlink()
    assert f"{weights} cannot be read" in (await fault_of(resolve(f"local:{weights}"))).message
