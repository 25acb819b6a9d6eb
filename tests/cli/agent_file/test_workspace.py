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
