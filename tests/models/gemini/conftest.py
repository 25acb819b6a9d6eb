import pytest

from stepwell.models import GeminiModel
from tests.models.gemini import wire
from tests.support.model_server import API_KEY, ModelServer
from tests.support.sdk_types.gemini import check


@pytest.fixture(autouse=True)
def no_ambient_credentials(no_provider_settings, monkeypatch, tmp_path):
    """Given a file, google-auth looks nowhere else, even if the file is missing."""
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def server(no_ambient_credentials, monkeypatch):
    """It stands in for both of Google's addresses, and checks every request against the SDK's types."""
    with ModelServer(default=wire.reply(wire.text("Hello."))) as server:
        server.root = server.url.removesuffix("/v1")
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", server.root)
        monkeypatch.setenv("GOOGLE_VERTEX_BASE_URL", server.root)
        yield server
    for request in server.requests:
        if not request.path.endswith("/chat/completions"):
            check(request.body)


@pytest.fixture
def named(server):
    return lambda name, **options: GeminiModel(name, api_key=API_KEY, **options)


@pytest.fixture
def model(named):
    return named("gemini-3.5-flash")
