import hashlib
import hmac
import re
import sys
from urllib.parse import quote

import pytest
from botocore.session import Session

from stepwell import Agent, File, Message, tool
from stepwell.errors import UsageError
from stepwell.models import BedrockModel, Usage, resolve
from stepwell.models.prices import price_of
from tests.models.bedrock import wire
from tests.models.helpers import ask, fault_of, run_script
from tests.support.model_server import API_KEY

NOVA = "us.amazon.nova-pro-v1:0"
PROFILE = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/a1b2c3"
SECRET, TOKEN = "made-up-secret", "made-up/session+0123456789"
EXPIRED = wire.error(403, "The security token included in the request is expired", "ExpiredTokenException")


@pytest.fixture
def account(monkeypatch, server, tmp_path):
    """The environment has the server's address, a region, and a file of credentials that this rewrites."""
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", server.url)
    monkeypatch.setenv("AWS_REGION", "us-west-2")

    def write(token):
        keys = f"aws_access_key_id=TESTKEY\naws_secret_access_key={SECRET}\naws_session_token={token}"
        (tmp_path / "AWS_SHARED_CREDENTIALS_FILE").write_text(f"[default]\n{keys}\n")

    write(TOKEN)
    return write


def verified_scope(request):
    """Works out the signature from what arrived, as AWS documents it, and returns its region and service."""
    pattern = r"AWS4-HMAC-SHA256 Credential=TESTKEY/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    scope, names, signature = re.fullmatch(pattern, request.headers["authorization"]).groups()
    assert {"host", *(name for name in request.headers if name.startswith("x-amz"))} <= set(names.split(";"))
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    canonical = ["POST", quote(request.path), "", headers, names, hashlib.sha256(request.body).hexdigest()]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    key = f"AWS4{SECRET}".encode()
    for step in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{request.headers['x-amz-date']}\n{scope}\n{digest}"):
        key = hmac.digest(key, step.encode(), "sha256")
    assert key.hex() == signature
    return scope.split("/")[1:3]


@pytest.mark.parametrize(("name", "region"), [(NOVA, "us-west-2"), (PROFILE, "eu-west-1")])
async def test_requests_are_signed_with_the_usual_credentials(server, account, name, region):
    await ask(BedrockModel(name, headers={"X-Amzn-Bedrock-Trace": "ENABLED", "authorization": "other"}))
    [request] = server.requests
    assert request.path == f"/v1/model/{name.replace('/', '%2F')}/converse-stream"
    assert verified_scope(request) == [region, "bedrock"]
    assert request.headers["x-amz-security-token"] == TOKEN


async def test_an_api_key_comes_before_other_credentials(server, account, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", API_KEY)
    await ask(resolve(f"bedrock:{NOVA}"))
    [request] = server.requests
    assert request.headers["authorization"] == f"Bearer {API_KEY}" and "x-amz-date" not in request.headers


async def test_a_base_url_gets_the_environments_credentials_only_through_a_session(
    server, account, monkeypatch
):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", API_KEY)
    await ask(BedrockModel(NOVA, base_url=server.url))
    await ask(BedrockModel(NOVA, base_url=server.url, session=Session(), region="ap-south-1"))
    bare, signed = server.requests
    assert not any(secret in str(bare.headers) for secret in (API_KEY, TOKEN, "TESTKEY"))
    assert verified_scope(signed) == ["ap-south-1", "bedrock"]


async def test_expired_credentials_are_looked_for_again(server, account):
    model = BedrockModel(NOVA)
    server.script(EXPIRED, EXPIRED)
    fault = await fault_of(model)
    assert fault.kind == "fatal" and "Renew the AWS credentials" in fault.message
    account("renewed")
    assert (await fault_of(model)).kind == "transient"
    await ask(model)
    assert server.requests[-1].headers["x-amz-security-token"] == "renewed"


async def test_an_error_that_quotes_the_request_shows_no_credential(server, account):
    server.script(wire.error(403, f"It should have been '{TOKEN}'.", "InvalidSignatureException"))
    message = (await fault_of(BedrockModel(NOVA))).message
    assert TOKEN not in message and "Check the AWS credentials" in message


async def test_what_is_missing_is_named(server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", server.url)
    assert "Set AWS_REGION" in (await fault_of(BedrockModel(NOVA))).message
    assert "no credentials" in (await fault_of(BedrockModel(NOVA, region="us-east-1"))).message
    monkeypatch.setenv("AWS_PROFILE", "absent")
    assert "absent" in (await fault_of(BedrockModel(NOVA, region="us-east-1"))).message
    monkeypatch.setitem(sys.modules, "stepwell.models.bedrock.aws", None)
    assert "`bedrock` extra" in (await fault_of(BedrockModel(NOVA))).message
    assert not server.requests


@pytest.mark.parametrize(("region", "domain"), [("eu-west-1", "com"), ("cn-north-1", "com.cn")])
async def test_the_address_follows_from_the_region(region, domain):
    model = BedrockModel(NOVA, api_key=API_KEY, region=region)
    endpoint = await model._endpoint()  # Nothing is sent.
    assert endpoint.url == f"https://bedrock-runtime.{region}.amazonaws.{domain}"
    assert model._origin(endpoint) == "bedrock:amazon.nova-pro-v1:0"


@pytest.mark.parametrize("options", [{"session": "work"}, {"session": Session, "api_key": API_KEY}])
def test_a_session_is_checked(options):
    with pytest.raises(UsageError, match="session"):
        BedrockModel(NOVA, **options)


@pytest.mark.parametrize(
    ("model", "window_tokens", "is_priced"),
    [
        (BedrockModel(NOVA), 300_000, True),
        (BedrockModel("global.anthropic.claude-haiku-4-5-20251001-v1:0"), 200_000, True),
        (BedrockModel("us.anthropic.claude-3-7-sonnet-20250219-v1:0"), 200_000, True),
        (BedrockModel(f"arn:aws:bedrock:us-east-1:123456789012:inference-profile/{NOVA}"), 300_000, True),
        (BedrockModel(PROFILE, base_model=NOVA), 300_000, True),
        (BedrockModel(PROFILE), None, False),
        (BedrockModel("amazon.nova-pro-max-v1:0"), 300_000, False),
    ],
)
def test_windows_and_prices(model, window_tokens, is_priced):
    price = price_of(model)
    assert model.context_window == window_tokens
    assert bool(price and price(Usage(1000, 10, 500), 1.8e9) > 0) == is_priced


def test_botocore_is_not_imported_until_it_is_needed():
    assert run_script("resolve('bedrock:a.b'); print('botocore' in sys.modules)").stdout == "False\n"


async def test_an_agent_reads_a_tools_document_and_cites_it(server, model, path):
    @tool(effect="read")
    def lease() -> File:
        """Gets the lease."""
        return File(b"The rent is 900.", name="lease.txt")

    server.script(
        wire.reply(wire.thinking(0), wire.call(1, "lease"), reason="tool_use"),
        wire.reply(wire.text(0, "900.", citations=[wire.CITATION])),
    )
    result = await Agent(model, tools=[lease]).run(Message.user("What is the rent?"), store=path)
    assert (result.output, [each.title for each in result.citations]) == ("900.", ["lease.txt"])
    assert server.requests[1].json["messages"][1]["content"][0] == wire.SIGNED
    assert result.usage.cost > 0
