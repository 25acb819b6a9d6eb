import asyncio
import gzip
import json
import shutil
import ssl
import subprocess
from base64 import b64encode

import anthropic
import openai
import pytest

from stepwell.models import AnthropicModel, ChatCompletionsModel
from stepwell.models.wire.proxies import proxy_for
from tests.models.helpers import ask, fault_of
from tests.support.model_server import API_KEY, DONE, HANG, ModelServer, Reply, chunk, error

PRIVATE = {"X-Gateway": "a-pass-of-ours"}


@pytest.fixture
def proxy(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with ModelServer(default="By proxy.") as proxy:
        monkeypatch.setenv("ALL_PROXY", proxy.url.removesuffix("/v1").replace("//", "//me:p%40ssword@"))
        yield proxy


@pytest.mark.parametrize(
    ("kind", "sdk_client"),
    [(ChatCompletionsModel, openai.AsyncOpenAI), (AnthropicModel, anthropic.AsyncAnthropic)],
)
async def test_a_request_has_the_headers_that_the_sdk_would_send(server, monkeypatch, kind, sdk_client):
    for prefix in ("OPENAI", "ANTHROPIC"):
        monkeypatch.setenv(f"{prefix}_BASE_URL", server.url)
        monkeypatch.setenv(f"{prefix}_API_KEY", API_KEY)
        monkeypatch.setenv(f"{prefix}_CUSTOM_HEADERS", f"X-From: {prefix}: here \nno colon\nX-Team: theirs")
    monkeypatch.setenv("OPENAI_ORG_ID", "org")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "project")
    server.default = error(400)
    async with sdk_client() as own:
        for client in (None, own):
            await fault_of(kind("a", client=client, headers={"x-TEAM": "mine"}))
    ours, theirs = (
        {
            name: x
            for name, x in sent.headers.items()
            if not name.startswith(("x-stainless", "user-agent", "conn"))
        }
        for sent in server.requests
    )
    assert ours == theirs
    assert ours["x-team"] == "mine"


async def test_a_query_in_the_base_url_is_kept(server):
    await ask(ChatCompletionsModel("a", base_url=f"{server.url}/?version=2"))
    assert server.requests[0].path == "/v1/chat/completions?version=2"


async def test_a_proxy_gets_its_password_and_no_request_for_loopback(model, proxy):
    assert (await ask(model)).message.text == "Hello."
    remote = ChatCompletionsModel("a", base_url="http://model.test/v1")
    assert (await ask(remote)).message.text == "By proxy."
    [sent] = proxy.requests
    assert sent.path == "http://model.test/v1/chat/completions"
    assert sent.headers["proxy-authorization"] == f"Basic {b64encode(b'me:p@ssword').decode()}"


async def test_a_tunnel_that_the_proxy_refuses_shows_no_password(proxy):
    fault = await fault_of(ChatCompletionsModel("a", base_url="https://model.test/v1"))
    assert fault.kind == "transient"
    assert "501" in fault.message and "ssword" not in fault.message


async def test_a_proxy_of_another_kind_is_fatal_and_not_quoted(proxy, dead_url, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", dead_url.replace("http://", "socks5://me:password@"))
    fault = await fault_of(ChatCompletionsModel("a", base_url="http://model.test/v1"))
    assert fault.kind == "fatal"
    assert "ALL_PROXY" in fault.message and "password" not in fault.message


@pytest.mark.parametrize(
    ("exemptions", "exempt", "other"),
    [
        ("other.test, Model.test", "https://eu.model.test", "https://supermodel.test"),
        (".model.test", "https://eu.model.test", "https://model.test"),
        ("*.model.test", "https://eu.model.test", "https://model.test"),
        ("model.test:443", "https://model.test", "https://model.test:8443"),
        ("http://model.test", "http://model.test", "https://model.test"),
        ("192.0.2.0/24", "http://192.0.2.7:8000", "http://198.51.100.7"),
        ("192.0.2.0/24,192.0.2.1:x,[", "http://192.0.2.0", "http://model.test"),
        ("2001:db8::1", "http://[2001:db8::1]", "http://[2001:db8::2]"),
        ("", "http://localhost:8000", "http://model.test"),
    ],
)
def test_no_proxy_exempts_domains_ports_and_networks(exemptions, exempt, other):
    settings = {"http": "proxy.test:1", "https": "proxy.test:1", "all": "unused", "no": exemptions}
    assert (proxy_for(exempt, settings), proxy_for(other, settings)) == (None, "http://proxy.test:1")
    assert proxy_for(other, settings | {"no": "a.test,*"}) is None


async def test_a_redirect_keeps_credentials_only_at_the_same_server(server):
    model = ChatCompletionsModel("a", base_url=server.url, api_key=API_KEY, headers=PRIVATE)
    with ModelServer("Moved.") as elsewhere:
        server.script(error(307, "", {"Location": "/v2"}), error(308, "", {"Location": elsewhere.url}))
        assert (await ask(model)).message.text == "Moved."
    (first, second), [third] = server.requests, elsewhere.requests
    assert (second.path, second.headers) == ("/v2", first.headers)
    assert third.body == first.body
    assert not {"authorization", "x-gateway"} & set(third.headers)


async def test_a_see_other_is_fetched_and_a_circle_is_fatal(server, model):
    server.pages["/result"] = {"choices": [{"message": {"content": "Late."}, "finish_reason": "stop"}]}
    server.script(error(303, "", {"Location": "/result"}))
    assert (await ask(model)).message.text == "Late."
    server.default = error(307, "", {"Location": "/again"})
    assert (await fault_of(model)).kind == "fatal"


async def test_a_reply_that_is_compressed_unasked_is_read(server, model):
    body = gzip.compress(f"data: {json.dumps(chunk('stop', content='Small.'))}\n\n".encode() + DONE)
    server.script(Reply((body,), headers={"Content-Encoding": "gzip"}))
    assert (await ask(model)).message.text == "Small."


async def test_an_error_body_without_end_is_cut_short(server, model):
    server.script(Reply((b"busy " * 20_000, HANG), 503))
    assert "busy busy" in (await fault_of(model)).message


async def test_no_call_waits_for_a_connection():
    count, writers, all_here = 150, [], asyncio.Event()  # aiohttp's own limit is 100.

    async def answer(reader, writer):
        await reader.readuntil(b"]}")
        writers.append(writer)
        if len(writers) == count:
            all_here.set()
        await all_here.wait()
        writer.write(
            b"HTTP/1.1 200 OK\r\n\r\ndata: %s\n\n" % json.dumps(chunk("stop", content="Hi")).encode()
        )
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0, backlog=count) as listener:
        model = ChatCompletionsModel("a", base_url=f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}")
        replies = await asyncio.gather(*(ask(model) for _ in range(count)))
    assert {reply.message.text for reply in replies} == {"Hi"}


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_a_private_authority_is_trusted_only_if_it_is_named(server, tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test -addext"
    arguments = ["subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*command.split(), *arguments], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    model = ChatCompletionsModel("a", base_url=server.use_tls(context))
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    untrusted = asyncio.run(fault_of(model))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    unreadable = asyncio.run(fault_of(model))
    assert "not trusted" in untrusted.message and "cannot be loaded" in unreadable.message
    assert all(each.kind == "fatal" and "SSL_CERT_FILE" in each.message for each in (untrusted, unreadable))
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert asyncio.run(ask(model)).message.text == "Hello."
