import asyncio
import logging
import os
import shlex
import socket
import subprocess
import sys
import threading
import webbrowser
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from stepwell import Agent, Answer, Approve
from stepwell.errors import StepwellError, UsageError
from stepwell.mcp import MCPServer, OAuth
from stepwell.testing import call
from stepwell.toolsets.mcp.oauth import logins
from tests.cli.helpers import stepwell
from tests.support.agents import Script
from tests.toolsets.mcp.guarded_server import CLIENT_SECRET, Guarded, visit
from tests.toolsets.mcp.helpers import run


@pytest.fixture
def guarded():
    with Guarded() as server:
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def browsed(monkeypatch):
    """The addresses that the system's browser was asked to open."""
    urls = []
    monkeypatch.setattr(webbrowser, "open", lambda url: (urls.append(url), visit(url)))
    return urls


def our_client(guarded, **options):
    options = {"client_secret": CLIENT_SECRET, **options}
    return MCPServer(url=guarded.url, oauth=OAuth(issuer=guarded.issuer, client_id="ours", **options))


def stored(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file()).decode("latin-1")


async def test_a_run_with_no_login_fails_with_a_command_that_makes_it_work(guarded, browsed, tmp_path):
    failed, _ = await run(server := MCPServer(url=guarded.url))
    assert failed.status == "failed" and not browsed and not (tmp_path / "logins").exists()
    _, *arguments = shlex.split(failed.error.split("`")[1])
    assert arguments == ["mcp", "login", guarded.url]
    assert (await asyncio.to_thread(stepwell, *arguments)).out == "Logged in to 127.0.0.1, for: read.\n"
    await run(server, call("whoami"))
    assert guarded.calls == ["whoami"] and len(browsed) == 1


async def test_tokens_are_in_a_private_file_and_nowhere_else(guarded, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    await (server := MCPServer(url=guarded.url)).login()
    await server.tools()
    guarded.access.clear()
    _, model = await run(server, call("whoami"))
    assert model.told == ["whoami by [token hidden]"]
    assert guarded.grants == ["authorization_code", "refresh_token"]
    elsewhere = stored(tmp_path / "default-store") + caplog.text + repr(model.requests)
    assert "whoami by" in elsewhere and not any(token in elsewhere for token in guarded.issued)
    assert guarded.issued[-1] in stored(tmp_path / "logins")
    assert os.name != "posix" or not any(x.stat().st_mode & 0o77 for x in (tmp_path / "logins").rglob("*"))


async def test_a_login_is_not_sent_to_another_address_or_in_place_of_a_header(guarded):
    await MCPServer(url=guarded.url).login()
    with pytest.raises(StepwellError, match="needs a login"):
        await MCPServer(url=f"{guarded.url}/other").tools()
    with pytest.raises(StepwellError, match=r"Check its `headers`\.$"):
        await MCPServer(url=guarded.url, headers={"Authorization": "Bearer mine"}).tools()


async def test_processes_that_are_refused_together_refresh_once(guarded):
    await (server := MCPServer(url=guarded.url)).login()
    guarded.access.clear()
    refused, both = threading.Event(), threading.Barrier(2)
    guarded.on_refusal = lambda: (refused.set(), both.wait(60))
    code = f"import asyncio, stepwell.mcp as m; asyncio.run(m.MCPServer(url={guarded.url!r}).tools())"
    with subprocess.Popen([sys.executable, "-c", code]) as other:
        assert await asyncio.to_thread(refused.wait, 60)
        assert len(await server.tools()) == 2
    assert other.returncode == 0 and guarded.grants == ["authorization_code", "refresh_token"]


async def test_a_call_that_needs_more_scope_waits_for_the_login(guarded, browsed):
    await (server := MCPServer(url=guarded.url)).login()
    agent = Agent(model := Script(call("erase"), "done"), tools=[server])
    (item,) = (await agent.run("go", thread="t")).pending
    assert f"`stepwell mcp login {guarded.url} --scope write`" in item.reason and len(browsed) == 1
    for too_early in ("maybe", "yes"):
        (item,) = (await agent.run(thread="t", decisions=[Answer(item.id, too_early)])).pending
        assert "--scope write" in item.reason and not guarded.calls
    assert await server.login(["write"]) == ("read", "write")
    assert (await agent.run(thread="t", decisions=[Answer(item.id, "yes")])).output == "done"
    assert guarded.calls == ["erase"] and model.told == ["erase by [token hidden]"]


async def test_a_call_whose_login_is_declined_had_no_effect(guarded):
    guarded.needed = "$(date)"
    await (server := MCPServer(url=guarded.url)).login()
    agent = Agent(model := Script(call("erase"), "done"), tools=[server])
    (item,) = (await agent.run("go", thread="t")).pending
    assert "$(" not in item.reason
    await agent.run(thread="t", decisions=[Answer(item.id, "no")])
    assert "chose not to log in" in model.told[0] and "unknown" not in model.told[0]


async def test_a_run_whose_login_ends_while_it_waits_stalls_and_then_goes_on(guarded, caplog):
    await (server := MCPServer(url=guarded.url)).login()
    agent = Agent(Script(call("whoami"), "done"), tools=[server], default_rule="ask")
    (item,) = (await agent.run("go", thread="t")).pending
    guarded.access.clear()
    guarded.refresh.clear()
    stalled = await agent.run(thread="t", decisions=[Approve(item.id)])
    assert stalled.status == "waiting" and f"stepwell mcp login {guarded.url}" in stalled.error
    assert not any(token in stalled.error + caplog.text for token in guarded.issued)
    await server.login()
    assert (await agent.run(thread="t")).output == "done" and guarded.calls == ["whoami"]


async def test_an_outage_of_the_authorization_server_keeps_the_login(guarded, tmp_path):
    await (server := MCPServer(url=guarded.url)).login()
    guarded.access.clear()
    guarded.is_down = True
    with pytest.raises(StepwellError, match=r"cannot be given a token.*503"):
        await server.tools()
    assert guarded.issued[-1] in stored(tmp_path / "logins")


async def test_logging_out_revokes_the_tokens_and_ends_their_use(guarded, tmp_path):
    await (server := MCPServer(url=guarded.url)).login()
    await server.tools()
    assert [await server.logout(), await server.logout()] == ["revoked", "absent"]
    assert not guarded.refresh and not list((tmp_path / "logins").iterdir())
    with pytest.raises(StepwellError, match="needs a login"):
        await server.tools()


async def test_a_damaged_login_can_be_removed(guarded, tmp_path):
    await (server := MCPServer(url=guarded.url)).login()
    next((tmp_path / "logins").glob("*/*")).write_text("damaged" * 100)
    with pytest.raises(StepwellError, match="log out"):
        await server.tools()
    assert await server.logout() == "deleted"


async def test_a_login_that_fails_says_why_and_leaves_nothing(guarded, tmp_path):
    guarded.declines = True
    with pytest.raises(StepwellError, match="access_denied"):
        await MCPServer(url=guarded.url).login()
    del guarded.metadata["registration_endpoint"]
    with pytest.raises(StepwellError, match="Register one there"):
        await MCPServer(url=guarded.url).login()
    assert not list((tmp_path / "logins").iterdir())


async def test_a_registered_client_comes_back_to_its_address_and_its_secret_is_not_kept(guarded, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        back = f"http://127.0.0.1:{free.getsockname()[1]}/back"
    await (server := our_client(guarded, redirect_uri=back)).login()
    assert [(x["client_id"], x["redirect_uri"]) for x in guarded.authorizations] == [("ours", back)]
    guarded.access.clear()
    assert await server.tools() and CLIENT_SECRET not in stored(tmp_path / "logins")


async def test_a_metadata_document_is_the_clients_id(guarded):
    document = "https://127.0.0.1/client.json"
    await MCPServer(url=guarded.url, oauth=OAuth(client_metadata_url=document)).login()
    (asked,) = guarded.authorizations
    assert asked["client_id"] == document and asked["redirect_uri"].endswith("/cimd/callback")


async def test_client_credentials_need_no_person_and_no_file(guarded, tmp_path):
    options = {"grant": "client_credentials", "scopes": ["read"]}
    _, model = await run(our_client(guarded, **options), call("whoami"), call("erase"))
    assert guarded.calls == ["whoami"] and "Check its `oauth`" in model.told[1]
    assert not guarded.authorizations and not (tmp_path / "logins").exists()
    failed, _ = await run(our_client(guarded, client_secret="a-wrong-secret", **options))
    assert "invalid_client" in failed.error and "a-wrong-secret" not in failed.error


@pytest.mark.parametrize(
    "generate",
    [
        lambda: rsa.generate_private_key(65537, 2048),
        lambda: ec.generate_private_key(ec.SECP256R1()),
        ed25519.Ed25519PrivateKey.generate,
    ],
    ids=["RSA", "EC", "Ed25519"],
)
async def test_a_client_can_prove_itself_with_a_key(guarded, generate):
    guarded.public_key = (key := generate()).public_key()
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    options = {"grant": "client_credentials", "scopes": ["read"], "client_secret": None}
    assert await our_client(guarded, private_key=key.private_bytes(*form).decode(), **options).tools()
    with pytest.raises(StepwellError, match="`private_key` is not"):
        await our_client(guarded, private_key="key.pem", **options).tools()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"client_id": "a"}, "needs an `issuer`"),
        ({"client_secret": "SECRET"}, "Give its `client_id`"),
        ({"client_secret": b"SECRET"}, "not text"),
        ({"grant": "SECRET"}, "unknown"),
        ({"grant": "client_credentials"}, "needs a `client_secret`"),
        ({"redirect_uri": "http://127.0.0.1:1/back"}, "Give `issuer`"),
        ({"scopes": "read"}, "a list"),
    ],
)
def test_settings_that_cannot_work_are_refused_without_being_quoted(options, words):
    with pytest.raises(UsageError, match=words) as caught:
        OAuth(**options)
    assert "SECRET" not in str(caught.value)


def test_oauth_excludes_a_command_and_other_credentials():
    for options in ({"command": "x"}, {"url": "http://127.0.0.1/", "headers": {"authorization": "x"}}):
        with pytest.raises(UsageError, match="Give one"):
            MCPServer(oauth=OAuth(), **options)


@pytest.mark.parametrize("rest", ["/mcp?key=k3y", "/s/NzQ1ZDk4YTAtk3y/mcp"])
def test_the_remedy_quotes_no_address_that_may_hold_a_key(rest):
    remedy = logins.remedy(MCPServer(url=f"http://127.0.0.1{rest}", name="desk")._target)
    assert "k3y" not in remedy and "`stepwell mcp login APP desk`" in remedy


def test_the_command_finds_a_server_and_its_settings_in_an_app(guarded, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DESK_SECRET", CLIENT_SECRET)
    Path("agent.toml").write_text(
        f"""
        servers.local.command = "local"
        servers.other.url = "{guarded.url}/other"
        [servers.desk]
        url = "{guarded.url}"
        oauth = {{ issuer = "{guarded.issuer}", client_id = "ours", client_secret = "${{DESK_SECRET}}" }}
        """
    )
    for name, words in (([], "other, desk"), (["local"], "takes no login"), (["none"], "named 'none'")):
        refused = stepwell("mcp", "login", "agent.toml", *name)
        assert refused.status == 2 and words in refused.err
    assert "for: write." in stepwell("mcp", "login", "agent.toml", "desk", "--scope", "write").out
    assert guarded.authorizations[0]["client_id"] == "ours"
    assert stepwell("mcp", "logout", "agent.toml", "desk").out == "Logged out of desk.\n"
    assert not Path(os.environ["STEPWELL_STORE"]).exists()


def test_a_login_needs_a_server():
    assert "See `stepwell mcp login --help`" in stepwell("mcp", "login").err
