"""`stepwell code`, with a scripted model."""

import ast
import codecs
import importlib
import inspect
import json
import os
from pathlib import Path

import pytest

from stepwell.cli.coding import agent
from stepwell.errors import UsageError
from stepwell.workspace import Unconfined, capability
from tests.cli.helpers import posix_only, stepwell, words
from tests.support.model_server import HANG, calls, error, stream
from tests.support.sandboxes import StandIn
from tests.support.workspaces import needs_bubblewrap, on_disk


def write(content, path="a.txt"):
    return calls(("write_file", {"path": path, "content": content}))


def shell(command):
    return calls(("shell", {"command": command}))


def test_the_agent_is_made_only_of_public_names():
    imports = [x for x in ast.parse(inspect.getsource(agent)).body if isinstance(x, ast.ImportFrom)]
    ours = [x for x in imports if x.module.startswith("stepwell")]
    assert {x.module for x in ours} == {"stepwell", "stepwell.errors", "stepwell.workspace"}
    assert all(hasattr(importlib.import_module(x.module), name.name) for x in ours for name in x.names)


def test_a_task_shows_its_diff_and_changes_the_folder_only_when_applied(model, repo):
    (repo / "AGENTS.md").write_text("Write in capitals.")
    before = on_disk(repo)
    model.script(write("TWO\n"), "Done.")
    done = stepwell("code", "repo", "-p", "Make it two.", "--model", "openai:chosen")
    assert (done.status, done.out) == (0, "Done.\n") and "\n-one\n+TWO\n" in done.err
    assert "Write in capitals." in json.dumps(model.requests[0].json["messages"][0])
    assert on_disk(repo) == before
    assert "+TWO" in stepwell(*done.hint("diff")).out
    assert stepwell(*done.hint("code")).status == 0
    assert on_disk(repo) == before | {"a.txt": "TWO\n"}
    model.script("Nothing to do.")
    assert "no file changed" in stepwell("code", "repo", "-p", "Again.").err
    last = model.requests[-1].json
    assert last["model"] == "chosen" and "Make it two." not in json.dumps(last)


def test_the_work_of_a_failed_run_is_not_applied(model, repo):
    model.script(write("half"), error(400))
    failed = stepwell("code", "repo", "-p", "Go.", "--apply", "--json")
    assert (failed.status, failed.json["applied"], failed.json["changes"]) == (1, None, {"a.txt": "changed"})
    assert on_disk(repo) == {"a.txt": "one\n"}


def test_newer_work_is_told_of_and_never_overwritten(model, repo):
    model.script(write("two\n"), "Done.")
    stepwell("code", "repo", "-p", "Go.")
    (repo / "a.txt").write_text("mine")
    refused = stepwell("code", "repo", "--apply", "--json")
    assert (refused.status, refused.json["conflicts"]) == (1, ["a.txt"])
    assert "has changed since this thread copied it: a.txt" in words(refused.err)
    assert on_disk(repo) == {"a.txt": "mine"}


def test_a_line_from_a_pipe_cannot_apply(model, repo):
    model.script(write("two\n"), "Done.")
    piped = stepwell("code", "repo", stdin="Go.\n/apply\n")
    assert piped.status == 2 and "only on a terminal" in piped.err
    assert on_disk(repo) == {"a.txt": "one\n"}


@posix_only
def test_with_no_sandbox_a_command_waits_for_approval(model, repo, monkeypatch):
    monkeypatch.setattr(capability, "_default_sandbox", Unconfined)
    model.script(shell("echo two > a.txt"))
    waiting = stepwell("code", "repo", "-p", "Go.", "--apply")
    assert waiting.status == 3 and "not confined" in words(waiting.err) and "--thread" in waiting.hint("code")
    assert on_disk(repo) == {"a.txt": "one\n"}


@posix_only
def test_a_conversation_on_a_terminal(model, repo, screen):
    model.script(write("two\n"), "First.", write("three\n"), "Second.", stream(HANG))
    terminal = screen("code", "repo")
    terminal.reply("you> ", "Make it two.")
    terminal.expect("-one\r\n+two")
    terminal.reply("you> ", "Make it three.")
    terminal.expect("-two\r\n+three")
    terminal.reply("you> ", "Think for ever.")
    model.wait_for_requests(5)
    terminal.interrupt()
    terminal.expect("Cancelled")
    assert on_disk(repo) == {"a.txt": "one\n"}
    terminal.reply("you> ", "/apply")
    terminal.expect("Applied 1 file")
    assert on_disk(repo) == {"a.txt": "three\n"}
    terminal.reply("you> ", "/rewind")
    terminal.reply("which one?", "2")
    terminal.reply("you> ", "/diff")
    terminal.expect("-one\r\n+two")
    terminal.reply("you> ", "/apply")
    terminal.reply("you> ", "/new")
    terminal.reply("you> ", "/diff")
    terminal.expect("No file has changed.")
    terminal.reply("you> ", "/exit")
    assert terminal.finish() == 0 and on_disk(repo) == {"a.txt": "two\n"}
    assert "has changed since" not in terminal.text


@needs_bubblewrap
def test_the_same_command_after_a_kill_finishes_the_task_once(model, repo, start):
    command = ("code", "repo", "-p", "Add a line.", "--apply")
    model.script(shell("echo two >> a.txt"), stream(HANG), "Done.")
    child = start(*command)
    model.wait_for_requests(2)
    child.kill()
    child.wait()
    assert on_disk(repo) == {"a.txt": "one\n"}
    assert stepwell(*command).out == "Done.\n"
    assert on_disk(repo) == {"a.txt": "one\ntwo\n"} and len(model.requests) == 3


@needs_bubblewrap
def test_the_value_of_a_variable_reaches_commands_and_no_hint(model, repo):
    model.script(shell("echo ${#TOKEN} > a.txt"), "Done.")
    done = stepwell("code", "repo", "-p", "Go.", "--env", "TOKEN=hunter2")
    assert "\n+7\n" in done.err and "hunter2" not in done.err


@needs_bubblewrap
def test_an_image_runs_commands_in_a_container(model, repo, tmp_path, monkeypatch):
    engine = StandIn(tmp_path)
    (engine.folder / "podman").symlink_to(engine.program)
    monkeypatch.setenv("PATH", f"{engine.folder}:{os.environ['PATH']}")
    model.script(shell("echo two > a.txt"), "Done.")
    assert "\n+two\n" in stepwell("code", "repo", "-p", "Go.", "--image", "tools:1").err
    assert "tools:1" in engine.calls("run")[0]
    model.script(shell("true"), "Done.", "Hello.", "Hello.")
    assert "run in the image tools:1" in words(stepwell("code", "repo", "-p", "Again.").err)
    assert len(engine.calls("run")) == 2
    stepwell("code", "repo", "-p", "Hello.", "--image", "")
    assert "tools:1" not in stepwell("code", "repo", "-p", "Hello again.").err


def test_each_slip_is_told_what_to_do(model, repo, monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    monkeypatch.setenv("USERPROFILE", str(Path("home").absolute()))
    stepwell("run", "shop.py", "hello", "--thread", "shop")
    for arguments, said in {
        "typo": "is not a folder",
        ".": "all of your home folder",
        "repo --apply": "no thread",
        "repo --json": "needs a task",
        "repo --new --thread t": "either",
        "repo --env UNSET": "not set",
        "repo --mount nothing": "nothing at",
        "repo --store .stepwell/stepwell.db --thread shop": "not one of",
    }.items():
        outcome = stepwell("code", *arguments.split())
        assert outcome.status == 2 and said in words(outcome.err + outcome.out), arguments
    assert not model.requests


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_guide_is_read_however_it_was_saved(repo, encoding):
    (repo / "AGENTS.md").write_bytes("Café\r\nrules\r\n".encode(encoding))
    assert agent.read_guide(repo) == "Café\nrules"


@pytest.mark.parametrize("data", [b"caf\xe9", codecs.BOM_UTF32_LE + bytes(4), b"x" * 100_001], ids=range(3))
def test_a_guide_that_cannot_be_read_is_refused(repo, data):
    (repo / "AGENTS.md").write_bytes(data)
    with pytest.raises(UsageError, match=r"UTF-8|over the limit"):
        agent.read_guide(repo)


@posix_only
def test_the_guide_may_be_a_link_only_to_a_page_of_the_project(repo):
    (repo / "AGENTS.md").symlink_to("RULES.md")
    (repo / "RULES.md").write_text("Rules.")
    assert agent.read_guide(repo) == "Rules."
    for target in (repo / ".env", repo.parent / "notes.md"):
        target.write_text("Private.")
        (repo / "RULES.md").unlink()
        (repo / "RULES.md").symlink_to(target)
        with pytest.raises(UsageError, match="is a link"):
            agent.read_guide(repo)
