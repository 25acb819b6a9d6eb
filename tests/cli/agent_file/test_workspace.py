"""The `[workspace]` table."""

import json
from pathlib import Path

import pytest

from stepwell.workspace import Bounds, Container
from tests.cli.agent_file.test_declaration import SECRET, declare, refusal
from tests.cli.helpers import stepwell
from tests.support.model_server import ModelServer, calls
from tests.support.workspaces import fill, needs_bubblewrap


@needs_bubblewrap
def test_a_declared_workspace_runs_commands_in_a_copy_of_its_source(monkeypatch):
    fill(Path("app"), {"repo/a.txt": "one\n", "repo/.env.test": "x", "repo/.env": "y"})
    declare(
        'model = "openai:scripted"\n[workspace]\nsource = "repo"\ninclude = [".env.test"]\n'
        "setup = 'WORD=$WORD-set'\nenv = { WORD = 'up' }\n",
        "app/agent.toml",
    )
    with ModelServer(calls(("shell", {"command": "echo $WORD .env* > a.txt"})), "Done.") as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        [item] = stepwell("run", "app/agent.toml", "Go.", "--thread", "t", "--json").json["pending"]
        assert stepwell("approve", item["id"], "--app", "app/agent.toml").status == 0
    assert stepwell("files", "t", "a.txt").out == "up-set .env.test\n"
    assert Path("app/repo/a.txt").read_text() == "one\n"


def test_an_image_and_limits_reach_the_workspace():
    agent = declare('[workspace]\nimage = "python:3.12"\nrebuilt = ["target"]\nbounds = { seconds = 0.5 }')
    assert (agent.workspace.source, agent.workspace.rebuilt) == (None, {"target"})
    assert agent.workspace.bounds == Bounds(seconds=0.5)
    assert isinstance(agent.capabilities[0].capability.sandbox, Container)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('sorce = "."', "`workspace.sorce` is not a known key"),
        ('source = "${UNSET:-}"', "`workspace.source` is empty"),
        ('network = "no way"', "must be true or false"),
        ('include = ".env"', "must be a list"),
        ('mounts = ["${SECRET}"]', "`workspace.mounts[1]` is missing"),
        ('image = "${SECRET}"', "is not the name of an image"),
        ("bounds = { seconds = 0 }", "must be above 0"),
        ("[workspace.env]\nnetwork = true", "Move it up"),
        (f"setup = {json.dumps(chr(0))}", "no NUL"),
    ],
)
def test_a_slip_is_named_without_what_a_variable_holds(line, said, monkeypatch):
    monkeypatch.setenv("SECRET", SECRET)
    assert said in (error := refusal(f"[workspace]\n{line}\n")) and SECRET not in error


def test_a_thread_of_a_file_that_uses_the_working_folder_goes_on_only_from_there(monkeypatch):
    first, other = fill(Path.cwd() / "first", {}), fill(Path.cwd() / "other", {})
    app, store = str(Path.cwd() / "agent.toml"), ["--store", str(Path.cwd() / "s.db")]
    declare('model = "openai:scripted"\ninstructions = "Work in ${PWD}."\n[workspace]\n', "agent.toml")
    with ModelServer(calls(("write_file", {"path": "a", "content": "1"})), "Done.") as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.chdir(first)
        [item] = stepwell("run", app, "Go.", "--thread", "t", "--json", *store).json["pending"]
        monkeypatch.chdir(other)
        held = stepwell("approve", item["id"], "--app", app, "--json", *store).json
        assert held["status"] == "waiting" and f"began in {first}" in held["error"]
        assert stepwell("files", "t", "a", *store).status != 0
        monkeypatch.chdir(first)
        assert stepwell("run", app, "--thread", "t", *store).out == "Done.\n"
    assert stepwell("files", "t", "a", *store).out == "1"


def test_a_source_is_copied_once_so_it_does_not_tie_a_thread_to_the_working_folder():
    agent = declare('[workspace]\nsource = "${PWD}/src"\n')
    assert (agent.workspace.source, agent.workspace.relative_source) == (Path.cwd() / "src", Path("src"))
    assert len(agent.capabilities) == 1
