import os

import pytest

from stepwell.models import BedrockModel
from tests.models.bedrock import wire
from tests.support.model_server import API_KEY, ModelServer
from tests.support.sdk_types.bedrock import check


@pytest.fixture(autouse=True)
def no_aws_account(monkeypatch, tmp_path):
    """botocore must find none of the developer's settings, and ask no metadata service for credentials."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / name))


@pytest.fixture
def server():
    """Every request that it gets must be valid."""
    with ModelServer(default=wire.reply(wire.text(0, "Hello."))) as server:
        yield server
    for request in server.requests:
        check(request.json)


@pytest.fixture
def named(server):
    return lambda name, **options: BedrockModel(name, base_url=server.url, api_key=API_KEY, **options)


@pytest.fixture
def model(named):
    return named("us.anthropic.claude-sonnet-4-6")
