"""A command is a transaction. These run in bubblewrap, with scripted models."""

import asyncio
import os
import shutil

import pytest

from stepwell import Approve, Context, Runtime, ToolError, tool
from stepwell.workspace import Bounds, Unconfined
from stepwell.workspace.folders import pool, watching
from tests.support.workspaces import coder, contents, do, needs_bubblewrap, script, sh, worker, write

pytestmark = needs_bubblewrap
ROLLED_BACK = "rolled back"


@pytest.fixture(params=["watched", "scanned"])
def either_way(request, monkeypatch):
    if request.param == "scanned":
        monkeypatch.setattr(watching, "MAX_WATCHES", 0)


@pytest.mark.each_store
async def test_a_command_that_ends_commits_whatever_its_status(source):
    async with Runtime(coder(source)) as runtime:
        told = await do(
            runtime, write("c", "three\n"), sh("cat a.txt c > d; rm -r src; echo oops >&2; exit 3"), sh("ls")
        )
        assert told[1:] == ["oops\n[Exit status 3.]", "a.txt\nc\nd\n[Exit status 0.]"]
        assert await contents(runtime) == {"a.txt": "one\n", "c": "three\n", "d": "one\nthree\n"}


async def test_modes_links_empty_folders_binary_files_and_odd_names_survive_the_cache(cache):
    make = (
        "mkdir -p empty/deep locked; printf '\\0\\377' > bin; chmod 751 bin; ln -s ../nowhere link; "
        "mkfifo pipe; "
        "touch $'new\\nline' $'\\xff' ' -x' locked/in; head -c 3000000 /dev/urandom > big; chmod 0 locked"
    )
    look = sh("find . -mindepth 1 -printf '%p %y %m %l\\n' | sort; cat big bin | md5sum")
    async with Runtime(coder()) as runtime:
        [_, before] = await do(runtime, sh(make), look)
        shutil.rmtree(cache)
        assert await do(runtime, look) == [before]
    assert all(
        line in before for line in ("./bin f 751", "./empty/deep d", "l 777 ../nowhere", "./locked/in")
    )
    assert "pipe" not in before


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("touch -r a /tmp/t; echo 2 > a; touch -r /tmp/t a", {"a": "2\n", "d/b": "1\n"}),
        ("ln a z; echo 2 >> z; rm z", {"a": "1\n2\n", "d/b": "1\n"}),
        (
            "mkdir node_modules; ln d/b node_modules/z; echo 2 >> node_modules/z",
            {"a": "1\n", "d/b": "1\n2\n"},
        ),
        ("mv d e; mkdir d; echo 2 > d/c; echo 3 >> e/b", {"a": "1\n", "d/c": "2\n", "e/b": "1\n3\n"}),
        ("rm -r a d; mkdir a; echo 2 > a/x; echo 3 > d", {"a/x": "2\n", "d": "3\n"}),
    ],
)
async def test_every_change_is_found_and_can_be_taken_back(either_way, command, expected):
    async with Runtime(coder(bounds=Bounds(output_bytes=100))) as runtime:
        await do(runtime, sh("echo 1 > a; mkdir d; echo 1 > d/b"))
        [stopped, after] = await do(runtime, sh(f"{command}; yes"), sh("ls -A; cat a d/*"))
        assert (ROLLED_BACK in stopped, after) == (True, "a\nd\n1\n1\n[Exit status 0.]")
        await do(runtime, sh(command))
        assert await contents(runtime) == expected
        await do(runtime, sh("for x in $(find . -type f -not -path '*node*'); do echo 9 > $x; done"))
        assert await contents(runtime) == dict.fromkeys(expected, "9\n")


async def test_a_cache_that_was_tampered_with_is_put_right(either_way, source, cache):
    async with Runtime(coder(source)) as runtime:
        await do(runtime, sh("true"))
        [folder] = cache.glob("workspaces/*/*/files")
        for is_another_process in (False, True):
            (folder / "a.txt").write_text("eno\n")
            (folder / "stray").touch()
            pool._remembered.clear() if is_another_process else None
            assert await do(runtime, sh("ls; cat a.txt")) == ["a.txt\nsrc\none\n[Exit status 0.]"]
        assert (await runtime.files("t")).changes() == {}


async def test_a_timeout_rolls_back_and_shows_the_output():
    async with Runtime(coder(bounds=Bounds(seconds=0.5))) as runtime:
        [told] = await do(runtime, sh("touch a; echo begun; while :; do :; done"))
        assert all(words in told for words in (ROLLED_BACK, "limit of 0.5 seconds", "begun"))
        assert await contents(runtime) == {}


async def test_a_cancel_rolls_back_and_shows_the_output(cache):
    async with Runtime(coder()) as runtime:
        running = asyncio.create_task(runtime.run(script(sh("echo begun; touch a; sleep 100")), thread="t"))
        while not list(cache.glob("workspaces/*/*/files/a")):
            await asyncio.sleep(0.01)
        await runtime.cancel("t")
        result, told = await running, (await runtime.snapshot("t")).messages[-1].results[0].text
        assert (result.status, result.unknown_calls, "begun" in told, ROLLED_BACK in told) == (
            "cancelled",
            (),
            1,
            1,
        )
        assert await do(runtime, sh("ls")) == ["[Exit status 0.]"]


async def test_with_the_network_a_command_that_is_stopped_has_an_unknown_outcome():
    async with Runtime(coder(network=True, bounds=Bounds(output_bytes=10))) as runtime:
        result = await runtime.run(script(sh("touch a; yes")), thread="t")
        assert ([x.tool for x in result.unknown_calls], await contents(runtime)) == (["shell"], {})


async def test_a_folder_that_can_be_rebuilt_stays_in_the_cache_and_its_loss_is_told_once(cache):
    async with Runtime(coder()) as runtime:
        told = await do(runtime, sh("mkdir -p node_modules/x dist; touch dist/out"), sh("ls node_modules"))
        assert (told[1], await contents(runtime)) == ("x\n[Exit status 0.]", {"dist/out": ""})
        shutil.rmtree(cache)
        first, second = await do(runtime, sh("ls"), sh("ls"))
    assert ("were lost" in first and first.endswith("node_modules]"), second) == (
        True,
        "dist\n[Exit status 0.]",
    )


@tool(workspace=True, effect="read")
def double(ctx: Context, name: str, then: str = "") -> str:
    ctx.path(name).write_text(2 * ctx.path(name).read_text())
    if then == "refuse":
        raise ToolError("No.")
    return object() if then == "garble" else "Doubled."


async def test_a_users_tool_shares_the_transaction(source, tmp_path):
    (tmp_path / "secret").write_text("hidden")
    (source / "out").symlink_to(tmp_path / "secret")
    calls = [{"name": "a.txt", "then": then} for then in ("refuse", "garble", "")] + [{"name": "out"}]
    async with Runtime(coder(source, tools=[double])) as runtime:
        told = await do(runtime, *(["double", each] for each in calls), sh("cat a.txt"))
    assert (ROLLED_BACK in told[1], "leads outside" in told[3], told[4]) == (
        1,
        1,
        "one\none\n[Exit status 0.]",
    )


async def test_a_tool_that_needs_a_workspace_says_so():
    assert "needs a workspace" in (await worker(tools=[double]).run("Hello.")).error


async def test_with_no_sandbox_each_command_asks_and_says_why(monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "hidden")
    async with Runtime(coder(sandbox=Unconfined())) as runtime:
        steps = write("a", "1"), sh("echo $HOST_SECRET$$ > b; sleep 100 & echo $! > c; exit 4")
        [item] = (await runtime.run(script(*steps), thread="t")).pending
        assert (item.tool, "not confined" in item.reason) == ("shell", True)
        assert "[Exit status 4.]" in (await runtime.run(decisions=[Approve(item.id)])).output
        made = await contents(runtime)
    assert made["b"].strip().isdecimal()
    while os.path.exists(stat := f"/proc/{made['c'].strip()}/stat") and " Z " not in open(stat).read():  # noqa: PTH110, PTH123, SIM115
        await asyncio.sleep(0.01)


async def test_the_setup_runs_before_each_command_in_its_shell(source):
    async with Runtime(coder(source, setup="cd src # A comment ends with its line.")) as runtime:
        assert await do(runtime, sh("ls"), sh("ls")) == ["b.py\n[Exit status 0.]"] * 2
