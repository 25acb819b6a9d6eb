import tempfile
from pathlib import Path

import pytest

from tests.support.speed import DISK


@pytest.fixture
def tmp_path():
    """On the disk, since these tests are about locks, syncs and inodes."""
    with tempfile.TemporaryDirectory(dir=DISK) as folder:
        yield Path(folder).resolve()
