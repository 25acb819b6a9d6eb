"""`files`, `diff`, `apply` and `rewind`."""

import asyncio
import base64
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from stepwell import Context, Rule, Runtime, tool
from stepwell.workspace import Workspace
from tests.cli.helpers import HOSTILE, assert_harmless, posix_only, process, stepwell, words
from tests.support.workspaces import coder, do, fill, on_disk, script, worker, write

SOURCE = {"a.txt": "one\n", "src/b.py": "print(2)\n"}
BYTES = bytes(range(256))


@tool(workspace=True, effect="read")
def draw(ctx: Context, name: str) -> str:
    """Make a file that is not text."""
    ctx.path(name).write_bytes(BYTES)
    return "Drawn."


def run(*steps, thread="t"):
    async def work():
        async with Runtime(coder("source", tools=[draw]), store=".stepwell/stepwell.db") as runtime:
            await do(runtime, *steps, thread=thread)

    asyncio.run(work())


@pytest.fixture(autouse=True)
def source(_project):
    return fill(Path("source"), SOURCE)


def test_files_are_listed_printed_and_saved():
    run(write("src/c.py", "é\r\n"), ["draw", {"name": "x.bin"}])
    assert stepwell("files", "t").out == "a.txt\nsrc/b.py\nsrc/c.py\nx.bin\n"
    assert stepwell("files", "t", "./src/", "--json").json["files"] == [
        {"path": "src/b.py", "size": 9, "change": None},
        {"path": "src/c.py", "size": 4, "change": "added"},
    ]
    assert stepwell("files", "t", "src/c.py").out == "é\r\n"
    assert base64.b64decode(stepwell("files", "t", "x.bin", "--json").json["base64"]) == BYTES
    assert stepwell("files", "t", "x.bin", "-o", "saved").status == 0
    assert Path("saved").read_bytes() == BYTES


def test_each_slip_is_told_what_to_do():
    run(write("a.txt", "two\n"))
    stepwell("run", "shop.py", "hello", "--thread", "plain")
    for arguments, said in {
        "files t nothing": "stepwell files t",
        "files t ../shop.py": "has no file",
        "files t src -o saved": "saves one file",
        "files t a.txt -o .stepwell/stepwell.db": "is a database",
        "files plain": "has no workspace",
        "diff nobody": "nobody",
        "diff t --since yesterday": "is not a cursor",
        "apply t typo": "is not a folder",
        "rewind t --back 2": "from 1 to 1",
        "rewind t --back 1 --list": "only one of",
    }.items():
        outcome = stepwell(*arguments.split())
        assert (outcome.status, outcome.out) == (2, "") and said in words(outcome.err), arguments


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_git_applies_a_piped_diff_with_its_binary_files(source):
    fill(source, {"changed.bin": b"\0", "gone.bin": b"\0"})
    drawn = [["draw", {"name": name}] for name in ("x y.bin", "changed.bin")]
    run(write("a.txt", "é\r\nno end"), *drawn, ["delete_file", {"path": "gone.bin"}])
    patch = process("diff", "t", PYTHONIOENCODING="ascii").out.encode()
    subprocess.run(["git", "apply"], input=patch, cwd=source, check=True, capture_output=True)
    assert (source / "a.txt").read_bytes() == "é\r\nno end".encode()
    assert (source / "x y.bin").read_bytes() == (source / "changed.bin").read_bytes() == BYTES
    assert not (source / "gone.bin").exists()


@posix_only
def test_a_terminal_is_sent_no_control_character(screen):
    hostile = HOSTILE.replace("\x00", "")
    run(write("\x1b[2J.txt", hostile))
    assert_harmless(stepwell("files", "t").out + stepwell("apply", "t", "source").out)
    for shown in (screen("diff", "t"), screen("files", "t", "\x1b[2J.txt")):
        assert shown.finish() == 0 and "[bold red]x[/] \\u001b[2J" in shown.text
        assert not set(shown.text) & set("\x07\x9b\r\x08\u202e") and "\x1b[2J" not in shown.text


def test_apply_takes_the_work_of_a_run_that_waits_only_if_asked(source):
    agent = worker(capabilities=[Workspace("source")], rules=[Rule.ask("delete_file")])

    async def work():
        async with Runtime(agent, store=".stepwell/stepwell.db") as runtime:
            await runtime.run(script(write("new.txt", "x"), ["delete_file", {"path": "a.txt"}]), thread="t")

    asyncio.run(work())
    refused = stepwell("apply", "t", "source")
    assert refused.status == 2 and "has not ended" in words(refused.err)
    assert stepwell("apply", "t", "source", "--unfinished").out == "new.txt\n"


def test_apply_writes_the_changes_once_and_never_over_newer_work(source):
    run(write("a.txt", "the agent's"), write("new.txt", "new"))
    (source / "a.txt").write_text("mine")
    refused = stepwell("apply", "t", "source", "--json")
    assert (refused.status, refused.json["kind"], refused.json["paths"]) == (1, "ApplyConflict", ["a.txt"])
    assert (plain := stepwell("apply", "t", "source")).status == 1 and "a.txt" in plain.err
    assert on_disk(source) == {"a.txt": "mine", os.path.normpath("src/b.py"): "print(2)\n"}
    fill(source, SOURCE)
    assert stepwell("apply", "t", "source").out == "a.txt\nnew.txt\n"
    assert (source / "a.txt").read_text() == "the agent's"
    assert stepwell("apply", "t", "source", "--json").json["applied"] == []


def test_rewind_goes_back_by_messages_also_through_earlier_rewinds():
    def text(thread):
        return stepwell("files", thread, "a.txt").out

    def listed(thread):
        return stepwell("rewind", thread, "--list", "--json").json["messages"]

    for content in ("first", "second", "third"):
        run(write("a.txt", content))
    assert stepwell("rewind", "t", "--back", "2", "--new-thread", "u").out == "u\n"
    run(write("a.txt", "other"), thread="u")
    assert (text("t"), text("u")) == ("third", "other")
    other, first = listed("u")
    assert "other" in other["text"] and "first" in first["text"] and first["source"] == "t"
    assert text(stepwell("rewind", "u").out.strip()) == "first"
    start = stepwell("rewind", "u", "--back", "2", "--json").json["thread"]
    assert text(start) == "one\n" and listed(start) == []
    third, second, _ = listed("t")
    between = stepwell("diff", "t", "--since", second["at"], "--at", third["at"]).out
    assert "\n-first" in between and "\n+second" in between
    assert text(stepwell("rewind", "t", "--at", third["at"]).out.strip()) == "second"
