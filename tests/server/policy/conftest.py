import pytest

from tests.server.policy import bank


@pytest.fixture
def server():
    return bank.server()
