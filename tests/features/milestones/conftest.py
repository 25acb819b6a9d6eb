import pytest


@pytest.fixture(autouse=True)
def _stores_are_left_sound(journals_verify):
    pass
