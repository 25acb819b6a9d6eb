"""Features that were built apart, used together. Each test runs on both stores, and leaves them sound."""

import pytest

from stepwell import Runtime


@pytest.fixture(autouse=True)
async def _journals_verify(store_kind, tmp_path):
    yield
    for path in tmp_path.rglob("*.db"):
        async with Runtime(store=path) as runtime:
            assert await runtime.verify() == []
