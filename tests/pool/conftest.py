import sys

import pytest

from tests.pool.cluster import Cluster
from tests.support.postgres import Postgres, programs

TAKEOVER_SECONDS = 3


@pytest.fixture(scope="session")
def own_postgres():
    """One that these tests may stop."""
    if sys.platform == "win32" or not programs():
        pytest.skip("These tests need Postgres and POSIX signals.")
    with Postgres(fsync="off") as server:
        yield server


@pytest.fixture(scope="module")
def _clusters():
    clusters = []
    yield clusters
    for cluster in clusters:
        cluster.close()


@pytest.fixture
async def pool(own_postgres, _clusters, tmp_path):
    """Workers are slow to start, so a test that passes its audit leaves them to the next."""
    if _clusters and not _clusters[0].has_passed:
        _clusters.pop().close()
    if not _clusters:
        _clusters.append(Cluster(own_postgres, tmp_path, TAKEOVER_SECONDS))
    async with _clusters[0].connected() as cluster:
        yield cluster
