"""What a command cannot reach, and the limits that it meets, in each sandbox that confines it.

With STEPWELL_TEST_IMAGE, these also run in a real container. STEPWELL_TEST_ENGINE chooses the engine.
To make an image without a registry:

    debootstrap --variant=minbase bookworm root
    tar -C root -c . | podman import - localhost/stepwell-test

Podman 4.3.1 on Debian 12, with cgroups v1, needed `runtime = "runc"` and
`default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]` in the file that `CONTAINERS_CONF` names.
"""

import asyncio
import os
import socket
import subprocess
import sys
from pathlib import Path
from uuid import uuid4

import pytest

from stepwell import Runtime
from stepwell.workspace import Bounds, Bubblewrap, Container
from tests.support.sandboxes import StandIn, running, told_of, until
from tests.support.workspaces import coder, contents, do, fill, needs_bubblewrap, script, sh, write

pytestmark = needs_bubblewrap
IMAGE, ENGINE = os.environ.get("STEPWELL_TEST_IMAGE"), os.environ.get("STEPWELL_TEST_ENGINE")
DONE = "[Exit status 0.]"


@pytest.fixture(params=["bubblewrap", "stand-in", *(["real"] if IMAGE else [])])
def recipe(request, tmp_path):
    """The image and the engine, if it is a container."""
    if request.param == "real":
        return [IMAGE, ENGINE or ""]
    return ["image", StandIn(tmp_path).program] if request.param == "stand-in" else []


@pytest.fixture
def sandbox(recipe):
    yield Container(recipe[0], engine=recipe[1] or None) if recipe else Bubblewrap()
    assert containers(recipe) == ""


def containers(recipe):
    listing = ["ps", "--all", "--quiet", "--filter=name=stepwell-"]
    return subprocess.check_output([recipe[1] or "podman", *listing], text=True) if recipe else ""


async def test_it_sees_no_variable_file_or_store_of_the_host(sandbox, source, tmp_path, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "hidden")
    monkeypatch.setenv("ftp_proxy", "hidden")
    (tmp_path / "beside").write_text("hidden")
    places = f"{tmp_path}/beside {tmp_path}/default-store/* ../beside {Path.home()}/.[a-z]*/"
    command = f"env; cat /proc/*/environ 2>&-; ls -d {places} 2>&-; ls -A /tmp; cut -d: -f1 /etc/passwd"
    told, _ = await told_of(command, source, sandbox=sandbox, env={"A": "b 'c' $d"})
    assert "\nA=b 'c' $d\n" in f"\n{told}"
    assert told.endswith(f"\nagent\n{DONE}")
    assert not any(word in told for word in ("hidden", "beside", "stepwell.db", "daemon", "/.")), told


async def test_it_has_no_rights_and_can_change_only_the_workspace_and_its_tmp(sandbox, source):
    places = f"/x /usr/bin/x /var/tmp/x /etc/passwd {source}/x /tmp/x /dev/shm/x /workspace/x"
    command = f"for x in {places}; do touch $x 2>&- && echo $x; done; cat {source}/a.txt; "
    command += "grep -E '^(CapEff|CapPrm|NoNewPrivs)' /proc/self/status | cut -f2"
    told, _ = await told_of(command, sandbox=sandbox, mounts=[source])
    assert told.splitlines() == ["/tmp/x", "/dev/shm/x", "/workspace/x", "one", "0" * 16, "0" * 16, "1", DONE]


async def test_it_cannot_reach_a_loopback_server(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as server:
        told, _ = await told_of(f"echo hi > /dev/tcp/127.0.0.1/{server.getsockname()[1]}", sandbox=sandbox)
    assert ("refused" in told, told.endswith("[Exit status 1.]")) == (True, True)


async def test_what_ordinary_programs_expect_is_there(sandbox):
    command = "whoami; id -gn; getent hosts $(hostname) | grep -c localhost; echo a >/dev/stderr; cat; "
    command += "trap 'echo b' INT; kill -INT $$; echo '\x10\x11é'; exit 125"
    told, _ = await told_of(command, sandbox=sandbox)
    assert told == "agent\nagent\n1\na\nb\n\x10\x11é\n[Exit status 125.]"


async def test_a_path_of_the_users_own_need_not_hold_the_shell(sandbox):
    assert await told_of("echo $PATH", sandbox=sandbox, env={"PATH": "/x"}) == (f"/x\n{DONE}", {})


async def test_the_host_can_change_what_it_made(sandbox, cache):
    async with Runtime(coder(sandbox=sandbox)) as runtime:
        await do(runtime, sh("umask 77; mkdir d /tmp/d; echo 1 | tee d/a > /tmp/d/a"), write("d/b", "2\n"))
        assert await do(runtime, sh("ls /tmp; echo 3 >> d/b; cat d/*")) == [f"1\n2\n3\n{DONE}"]
    owners = {file.stat().st_uid for file in cache.glob("workspaces/*/*/files/d/*")}
    assert owners == {os.getuid() or 65534}


async def test_a_mount_shows_neither_the_store_nor_the_cache(sandbox, tmp_path, monkeypatch):
    top = fill(tmp_path / "top", {"tool,1:a/run": "", "data/notes": ""})
    (top / "link").symlink_to(top / "data")
    monkeypatch.setenv("STEPWELL_CACHE", str(top / "cache"))
    monkeypatch.setenv("STEPWELL_STORE", str(top / "data" / "store.db"))
    told, _ = await told_of(f"cd {top}; find . | sort", sandbox=sandbox, mounts=[top])
    assert told.splitlines() == [".", "./data", "./data/notes", "./tool,1:a", "./tool,1:a/run", DONE]


async def test_no_process_outlives_its_call(sandbox):
    name = uuid4().hex
    command = f"(setsid nohup bash -c 'exec -a {name} sleep 100' >/dev/null 2>&1 &); sleep 100 &"
    assert (await told_of(command, sandbox=sandbox), running(name)) == ((DONE, {}), [])


async def test_its_variables_are_in_no_list_of_processes_and_a_cancel_ends_it(sandbox, cache):
    name, secret = uuid4().hex, uuid4().hex
    async with Runtime(coder(sandbox=sandbox, env={"TOKEN": secret})) as runtime:
        steps = script(sh(f"touch a; (exec -a {name} sleep 100)"))
        run = asyncio.create_task(runtime.run(steps, thread="t"))
        await until(lambda: list(cache.glob("workspaces/*/*/files/a")))
        assert (bool(running(name)), running(secret)) == (True, [])
        await runtime.cancel("t")
        assert ((await run).status, await contents(runtime)) == ("cancelled", {})
        await until(lambda: not running(name))


KILLED = """
import asyncio, sys
from pathlib import Path
from stepwell.workspace import Bounds, Bubblewrap, Command, Container
text, folder, scratch, *recipe = sys.stdin.read().split("\\n")
sandbox = Container(recipe[0], engine=recipe[1] or None) if recipe else Bubblewrap()
places = {"folder": Path(folder), "scratch": Path(scratch), "mounts": []}
asyncio.run(sandbox.run(Command(text=text, env={}, network=False, bounds=Bounds(), **places), print))
"""


async def test_nothing_is_left_when_our_process_is_killed(recipe, tmp_path):
    name, folder, scratch = uuid4().hex, fill(tmp_path / "files", {}), fill(tmp_path / "tmp", {})
    folder.chmod(0o777)
    ours = await asyncio.create_subprocess_exec(sys.executable, "-c", KILLED, stdin=subprocess.PIPE)
    # It first ends the other processes of its sandbox, among them a container's watcher.
    text = f"kill -9 -1; touch begun; setsid bash -c 'exec -a {name} sleep 100' & wait"
    ours.stdin.write("\n".join([text, str(folder), str(scratch), *recipe]).encode())
    ours.stdin.close()
    await until((folder / "begun").exists)
    ours.kill()
    await ours.wait()
    await until(lambda: not (running(name) or running(str(folder)) or containers(recipe)))


@pytest.mark.parametrize(
    ("command", "bounds", "words"),
    [
        ("yes", Bounds(), "limit of 10,000,000 bytes of output"),
        ("cat /dev/zero > big", Bounds(file_bytes=100_000), "'big' is over the limit of 100,000 bytes"),
        ("for x in {1..30}; do sleep 100 & done; wait", Bounds(processes=20), "limit of 20 processes"),
        (
            "for x in 1 2 3; do (head -c 20M /dev/zero; sleep 100) | tail & done; wait",
            Bounds(memory_bytes=50_000_000),
            "50,000,000 bytes of memory",
        ),
    ],
)
async def test_a_runaway_meets_a_limit_and_the_model_is_told(sandbox, command, bounds, words):
    told, files = await told_of(f"touch first; {command}", sandbox=sandbox, bounds=bounds)
    assert (words in told, files) == (True, {}), told


@pytest.mark.parametrize(
    ("command", "bounds", "words"),
    [
        ("for x in 1 2 3; do truncate -s 400 $x; done", Bounds(tree_bytes=1000), "limit of 1,000 bytes"),
        ("touch {1..20}", Bounds(paths=10), "limit of 10 files"),
        (
            "for x in {1..200}; do head -c 1M /dev/zero >/tmp/$x; sleep .02; done",
            Bounds(disk_bytes=1_000_000),
            "1,000,000 bytes on the disk",
        ),
        ("mkdir -p $(printf 'deep/%.0s' {1..300})", Bounds(), "limit of 1,024 bytes"),
    ],
)
async def test_the_limits_that_no_sandbox_has_to_keep_are_met_too(command, bounds, words):
    told, files = await told_of(f"touch first; {command}", bounds=bounds)
    assert (words in told, files) == (True, {}), told


async def test_an_oversized_file_that_is_not_versioned_is_explained(sandbox):
    told, _ = await told_of("dd if=/dev/zero of=/tmp/big", sandbox=sandbox, bounds=Bounds(file_bytes=1000))
    assert told.endswith("a file reached the limit of 1,000 bytes.]")


async def test_an_endless_loop_is_ended(sandbox):
    name = uuid4().hex
    command = f"exec -a {name} bash -c 'trap \"\" TERM HUP; while :; do :; done'"
    told, _ = await told_of(command, sandbox=sandbox, bounds=Bounds(seconds=0.3))
    assert ("limit of 0.3 seconds" in told, running(name)) == (True, [])
