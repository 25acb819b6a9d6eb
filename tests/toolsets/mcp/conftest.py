import pytest

from tests.toolsets.mcp.helpers import Site


@pytest.fixture
def site(tmp_path):
    made = Site(tmp_path / "site")
    yield made
    made.stop()
