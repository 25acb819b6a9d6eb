"""What commands get of the project's Python and Node. The installations here are made up."""

import os

import pytest

from stepwell.cli.coding import toolchain
from tests.cli.helpers import posix_only, stepwell
from tests.support.model_server import calls
from tests.support.workspaces import fill, needs_bubblewrap

pytestmark = posix_only


def program(file, text):
    fill(file.parent, {file.name: f"#!/bin/sh\n{text}\n"})
    file.chmod(0o755)


@pytest.fixture(autouse=True)
def _no_node(monkeypatch, tmp_path):
    program(tmp_path / "shims/node", "exit 1")
    monkeypatch.setenv("PATH", f"{tmp_path / 'shims'}:{os.environ['PATH']}")


@needs_bubblewrap
def test_commands_run_the_projects_tools_on_the_copy(model, repo):
    editable = ".venv/lib/python3.12/site-packages/app.pth"
    fill(repo, {".venv/pyvenv.cfg": "", ".venv/pip.conf": "", editable: f"{repo}/src", "package.json": "{}"})
    program(repo / ".venv/bin/check", "echo $PYTHONPATH")
    program(repo / "node_modules/.bin/lint", "touch node_modules/cache && echo linted")
    model.script(calls(("shell", {"command": "check; .venv/bin/check; lint; ls .venv"})), "Done.")
    assert stepwell("code", "repo", "-p", "Go.", "--json").json["changes"] == {}
    told = model.requests[1].json["messages"][-1]["content"]
    assert told == "/workspace/src\n/workspace/src\nlinted\nbin\nlib\npyvenv.cfg\n[Exit status 0.]"
    assert not (repo / "node_modules/cache").exists()


def test_a_place_that_the_project_names_is_shown_only_if_it_is_a_python(repo, tmp_path):
    fill(tmp_path, {"python/lib/python3.12/os.py": "", "papers/lib/diary.txt": ""})
    for name, expected in (("python", [tmp_path / "python"]), ("papers", [])):
        fill(repo, {".venv/pyvenv.cfg": f"home = {tmp_path / name}/bin\n"})
        assert toolchain.find(repo).places == [repo / ".venv", *expected]


def test_an_environment_whose_script_sets_variables_is_left_out(repo):
    fill(repo, {"venv/pyvenv.cfg": "home = /usr/bin", "venv/bin/activate": "export PATH\nexport TOKEN=x\n"})
    found = toolchain.find(repo)
    assert not found.mounts and "may be secret" in found.warnings[0]


def test_a_version_managers_shim_is_asked_outside_the_project(repo, tmp_path):
    fill(repo, {"pyproject.toml": "", ".tool-versions": ""})
    program(tmp_path / "shims/python3", f"[ -e .tool-versions ] || echo {tmp_path / 'python'}")
    assert toolchain.find(repo).path == [tmp_path / "python/bin"]
