from pathlib import Path

import pytest

from tests.support.model_server import ModelServer
from tests.support.workspaces import fill


@pytest.fixture(autouse=True)
def model(_project, monkeypatch, tmp_path):
    with ModelServer() as server:
        own = {"STEPWELL_MODEL": "openai:scripted", "XDG_STATE_HOME": str(tmp_path / "state")}
        for name, value in (server.environment | own | {"LOCALAPPDATA": own["XDG_STATE_HOME"]}).items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def repo(tmp_path) -> Path:
    return fill(tmp_path / "repo", {"a.txt": "one\n"})
