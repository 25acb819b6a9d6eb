from dataclasses import replace

import pytest

from stepwell.models.anthropic.model import AnthropicModel
from stepwell.models.wire.endpoint import ANTHROPIC
from tests.models.anthropic import wire
from tests.support.model_server import API_KEY, ModelServer


@pytest.fixture
def server(monkeypatch):
    """It stands in for Anthropic's own address too, so no test can reach that."""
    with ModelServer(default=wire.reply(wire.text(0, "Hello."))) as server:
        monkeypatch.setattr(
            AnthropicModel, "_provider", replace(ANTHROPIC, url=server.url.removesuffix("/v1"))
        )
        yield server


@pytest.fixture
def named(server):
    return lambda name, **options: AnthropicModel(name, api_key=API_KEY, **options)


@pytest.fixture
def model(named):
    return named("claude-opus-5-5")


@pytest.fixture
def other_server():
    with ModelServer(default=wire.reply(wire.text(0, "Hello."))) as server:
        yield server
