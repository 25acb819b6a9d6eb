import asyncio
import json
import threading

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.oauth2.credentials import Credentials

from stepwell.errors import UsageError
from stepwell.models import GeminiModel, resolve
from stepwell.models.gemini.vertex import provider_at
from tests.models.gemini import wire
from tests.models.helpers import ask, fault_of
from tests.support import model_server
from tests.support.model_server import API_KEY, ModelServer

MODEL = "publishers/google/models/a:streamGenerateContent?alt=sse"


def token(value, seconds=3600):
    return model_server.whole({"access_token": value, "expires_in": seconds})


@pytest.fixture
def issuer():
    with ModelServer(default=token("an-access-token-of-ours")) as issuer:
        yield issuer


@pytest.fixture
def credentials(issuer):
    secrets = {"refresh_token": "refresh", "client_id": "id", "client_secret": "secret"}
    return Credentials(None, token_uri=issuer.url, quota_project_id="billed", **secrets)


@pytest.fixture
def model(server, credentials):
    return GeminiModel("a", project="mine", credentials=credentials)


async def test_the_spec_reads_googles_variables_and_key_file(server, issuer, monkeypatch, tmp_path):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {
        "type": "service_account",
        "project_id": "of-the-key",
        "client_email": "robot@accounts.example",
    }
    (tmp_path / "key.json").write_text(
        json.dumps({**account, "private_key": key.decode(), "token_uri": issuer.url})
    )
    monkeypatch.setenv("GOOGLE_API_KEY", API_KEY)
    await ask(resolve("vertex:a"))
    await ask(resolve("vertex:a"))
    assert len(issuer.requests) == 1
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "mine")
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", "europe-west4")
    await ask(resolve("vertex:a"))
    first, _, last = server.requests
    assert first.path == f"/v1beta1/projects/of-the-key/locations/global/{MODEL}"
    assert last.path == f"/v1beta1/projects/mine/locations/europe-west4/{MODEL}"
    assert first.headers["authorization"] == "Bearer an-access-token-of-ours"
    assert API_KEY not in str(first.headers)


async def test_a_token_is_renewed_when_it_is_about_to_expire(server, issuer, model):
    issuer.script(token("short", seconds=1), token("long"))
    for _ in range(3):
        await ask(model)
    assert [each.headers["authorization"][7:] for each in server.requests] == ["short", "long", "long"]
    assert server.requests[0].headers["x-goog-user-project"] == "billed"


async def test_calls_share_a_renewal_which_neither_blocks_the_loop_nor_ends_with_a_cancel(issuer, model):
    release = threading.Event()
    issuer.script(model_server.Reply((release, *token("slow").steps)))
    cancelled, *others = (asyncio.create_task(ask(model)) for _ in range(3))
    await asyncio.to_thread(issuer.wait_for_requests, 1)
    cancelled.cancel()
    await asyncio.wait([cancelled])
    release.set()
    assert [reply.message.text for reply in await asyncio.gather(*others)] == ["Hello."] * 2
    assert len(issuer.requests) == 1


async def test_refused_credentials_are_fatal_and_the_next_call_tries_again(issuer, model):
    issuer.script(model_server.error(400, {"error": "invalid_grant", "error_description": "Revoked."}))
    fault = await fault_of(model)
    assert fault.kind == "fatal"
    assert "Revoked" in fault.message
    assert (await ask(model)).message.text == "Hello."


async def test_an_issuer_that_hangs_up_may_be_tried_again(issuer, model):
    issuer.script(model_server.DISCONNECT)
    assert (await fault_of(model)).kind == "transient"


async def test_a_token_is_not_shown_in_an_error(server, model):
    server.script(wire.error(401, "an-access-token-of-ours has no access."))
    assert "[key] has no access" in (await fault_of(model)).message


async def test_what_is_missing_is_named(server, credentials):
    assert "GOOGLE_APPLICATION_CREDENTIALS" in (await fault_of(resolve("vertex:a"))).message
    assert "GOOGLE_CLOUD_PROJECT" in (await fault_of(GeminiModel("a", credentials=credentials))).message


async def test_neither_a_key_nor_an_address_in_code_uses_the_default_credentials(server):
    await ask(GeminiModel("a", vertex=True, api_key=API_KEY))
    await ask(GeminiModel("a", project="mine", base_url=server.root))
    keyed, bare = server.requests
    assert (keyed.path, keyed.headers["x-goog-api-key"]) == (f"/v1beta1/{MODEL}", API_KEY)
    assert "authorization" not in {**keyed.headers, **bare.headers}


def test_the_host_follows_from_the_location():
    hosts = ["aiplatform", "aiplatform.eu.rep", "us-east5-aiplatform"]
    urls = [provider_at(location).url for location in ("global", "eu", "us-east5")]
    assert urls == [f"https://{host}.googleapis.com" for host in hosts]
    with pytest.raises(UsageError, match="GOOGLE_CLOUD_LOCATION"):
        GeminiModel("a", location="other.example/")
