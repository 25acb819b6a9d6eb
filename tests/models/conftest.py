import os
import socket

import pytest

from stepwell.models import ChatCompletionsModel, ResponsesModel
from stepwell.models.local.server import Server, server_command
from stepwell.models.local.weights import DEFAULT_REPOSITORY, find_weights
from tests.support.model_server import API_KEY, ModelServer, message_item, response_stream

PROVIDER_VARIABLES = (
    "OPENAI_",
    "ANTHROPIC_",
    "AZURE_OPENAI_",
    "DEEPSEEK_",
    "GEMINI_",
    "GOOGLE_",
    "GROQ_",
    "MISTRAL_",
    "OLLAMA_",
    "OPENROUTER_",
)


@pytest.fixture(autouse=True)
def no_provider_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith(PROVIDER_VARIABLES)]:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def server():
    with ModelServer(default="Hello.") as server:
        yield server


@pytest.fixture
def model(server):
    return ChatCompletionsModel("small", base_url=server.url, api_key=API_KEY)


@pytest.fixture
def responses_model(server):
    server.default = response_stream(message_item("Hello."))
    return ResponsesModel("small", base_url=server.url, api_key=API_KEY)


@pytest.fixture(params=["model", "responses_model"])
def either_model(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def server_in_environment(server, monkeypatch):
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    return server


@pytest.fixture
def dead_url():
    with socket.socket() as reserved:  # Bound, so that it is ours, but not listening.
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture(scope="session")
def real_server():
    """The endpoint (`url`, ending in /v1, and `api_key`) of llama.cpp serving SmolLM2, in all three formats.

    The first use downloads the model, so a test needs a long timeout. Mark it `xdist_group("real_model")`
    too, so that a parallel run has one server at a time.
    """
    pytest.importorskip("xllamacpp", reason="needs the local extra")
    server = Server(server_command(), find_weights(DEFAULT_REPOSITORY))
    yield server.endpoint
    server.stop()
