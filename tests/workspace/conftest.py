import pytest

from tests.support.workspaces import fill


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch, journals_verify):
    monkeypatch.setenv("STEPWELL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def _own_git_settings(tmp_path, monkeypatch):
    """What the developer has git ignore must not change what is copied."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config/git/config"))


@pytest.fixture
def source(tmp_path):
    return fill(tmp_path / "source", {"a.txt": "one\n", "src/b.py": "print(2)\n"})
