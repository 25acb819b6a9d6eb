"""What a command cannot reach, and the limits that it meets."""

import socket
from pathlib import Path
from uuid import uuid4

import pytest

from stepwell import Runtime
from stepwell.workspace import Bounds, Workspace, capability
from stepwell.workspace.sandboxes import bubblewrap
from tests.support.workspaces import coder, contents, do, needs_bubblewrap, sh

pytestmark = needs_bubblewrap


async def told_of(command, source=None, **options):
    async with Runtime(coder(source, **options)) as runtime:
        [told] = await do(runtime, sh(command), thread=(thread := uuid4().hex))
        return told, await contents(runtime, thread)


async def test_it_sees_no_variable_file_or_store_of_the_host(source, tmp_path, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "hidden")
    (tmp_path / "beside").write_text("hidden")
    places = f"{tmp_path}/beside {tmp_path}/default-store/* ../beside {Path.home()} /etc/passwd /usr/src"
    told, _ = await told_of(
        f"env; cat /proc/*/environ 2>&-; ls -d {places} 2>&-; ls -A /tmp", source, env={"A": "b"}
    )
    assert ("hidden" in told, "\nA=b\n" in f"\n{told}") == (False, True)
    assert not any(word in told for word in ("beside", "stepwell.db", "passwd", "/usr/src"))


async def test_it_can_change_only_the_workspace_and_its_tmp(source):
    places = f"/x /usr/bin/x /dev/x {source}/x /tmp/x /workspace/x"
    command = f"for x in {places}; do touch $x 2>&- && echo $x; done; cat {source}/a.txt; [ -O /dev/null ]"
    told, _ = await told_of(command, mounts=[source])
    assert told.endswith("/workspace/x\none\n[Exit status 1.]")
    assert told.split()[:2] == ["/tmp/x", "/workspace/x"]


@pytest.mark.parametrize("network", [False, True])
async def test_it_reaches_a_loopback_server_only_with_the_network(network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        told, _ = await told_of(f"echo hi > /dev/tcp/127.0.0.1/{server.getsockname()[1]}", network=network)
    assert told.endswith(f"[Exit status {int(not network)}.]")


def running(words):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [file] if words.encode() in file.read_bytes() else []
        except OSError:
            continue
    return found


async def test_no_process_outlives_its_call():
    name = uuid4().hex
    told, _ = await told_of(
        f"(setsid nohup bash -c 'exec -a {name} sleep 100' >/dev/null 2>&1 &); sleep 100 &"
    )
    assert (told, running(name)) == ("[Exit status 0.]", [])


@pytest.mark.parametrize(
    ("command", "bounds", "words"),
    [
        ("yes", Bounds(), "limit of 10,000,000 bytes of output"),
        ("cat /dev/zero > big", Bounds(file_bytes=100_000), "'big' is over the limit of 100,000 bytes"),
        ("for x in 1 2 3; do truncate -s 400 $x; done", Bounds(tree_bytes=1000), "limit of 1,000 bytes"),
        ("touch {1..20}", Bounds(paths=10), "limit of 10 files"),
        ("for x in {1..30}; do sleep 100 & done; wait", Bounds(processes=20), "limit of 20 processes"),
        (
            "for x in 1 2 3; do (head -c 20M /dev/zero; sleep 100) | tail & done; wait",
            Bounds(memory_bytes=50_000_000),
            "50,000,000 bytes of memory",
        ),
        ("head -c 40M /dev/zero > /tmp/x; sleep 100", Bounds(disk_bytes=1_000_000), "bytes on the disk"),
        ("mkdir -p $(printf 'deep/%.0s' {1..300})", Bounds(), "limit of 1,024 bytes"),
    ],
)
async def test_a_runaway_meets_a_limit_and_the_model_is_told(command, bounds, words):
    told, files = await told_of(f"touch first; {command}", bounds=bounds)
    assert (words in told, files) == (True, {}), told


def test_with_no_bubblewrap_the_fallback_is_not_silent(monkeypatch, caplog):
    monkeypatch.setattr(bubblewrap, "why_unusable", lambda: "bubblewrap is not installed.")
    monkeypatch.setattr(capability, "_default_sandbox", capability._default_sandbox.__wrapped__)
    assert [rule.verdict for rule in Workspace().rules] == ["ask"]
    assert "not confined" in caplog.text
