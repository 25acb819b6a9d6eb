"""Features that were built apart, used together. Each test runs on both stores, and leaves them sound."""

import pytest


@pytest.fixture(autouse=True)
def _stores_are_left_sound(journals_verify):
    pass
