"""Headers go to one origin, and nowhere else: not to another server, the store or a log."""

from pathlib import Path

from starlette.responses import RedirectResponse

from stepwell.a2a import http
from tests.a2a.desk import desk
from tests.a2a.plain import rpc_error, served

SECRET = "open-sesame"
HEADERS = {"Authorization": f"Magic {SECRET}"}


async def test_a_card_cannot_point_to_another_origin(plain):
    async with served() as other:
        plain.card.supported_interfaces[0].url = other.url
        assert "another origin" in (await desk(plain.url, headers=HEADERS).run("print")).output
        plain.card.supported_interfaces.add(url=plain.url, protocol_binding="JSONRPC", protocol_version="1.0")
        assert (await desk(plain.url, headers=HEADERS).run("print")).output == "Did: print"
    assert other.requests == []


async def test_a_redirect_is_not_followed(plain):
    async def redirect(method, request, forward):
        return RedirectResponse(other.url) if method else await forward(request)

    plain.intercept = redirect
    async with served() as other:
        assert "status 307" in (await desk(plain.url, headers=HEADERS).run("print")).output
    assert other.requests == []


async def test_a_credential_that_the_server_echoes_is_not_stored_or_shown(plain, caplog):
    async def echo(method, request, forward):
        return rpc_error(-32600, f"Who is {SECRET}?") if method else await forward(request)

    plain.intercept = echo
    result = await desk(plain.url, headers=HEADERS).run("print", store="desk.db")
    assert "Who is [hidden]?" in result.output
    assert {headers["authorization"] for _, headers in plain.requests} == {HEADERS["Authorization"]}
    stored = b"".join(path.read_bytes() for path in Path().glob("desk.db*") if path.is_file())
    assert b"Who is" in stored and SECRET.encode() not in stored and SECRET not in caplog.text


async def test_a_reply_beyond_the_limit_is_not_read(plain, monkeypatch):
    monkeypatch.setattr(http, "MAX_RESPONSE_BYTES", 1000)
    assert "more than 1,000 bytes" in (await desk(plain.url).run("long " * 300)).output
