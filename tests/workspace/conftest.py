import pytest

from tests.support.workspaces import fill


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch, journals_verify):
    monkeypatch.setenv("STEPWELL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def source(tmp_path):
    return fill(tmp_path / "source", {"a.txt": "one\n", "src/b.py": "print(2)\n"})
