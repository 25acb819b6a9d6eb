"""Files, a provider's tools and citations, through the API and the chat protocols."""

import json

import pytest

from stepwell import File
from stepwell.server import Server, submission
from stepwell.server.problems import Problem
from tests.server import library, shop
from tests.server.protocols import test_ag_ui as ag_ui
from tests.server.protocols import test_ai_sdk as ai_sdk
from tests.server.serving import TOKEN, bearer, run
from tests.support.documents import pdf

LEASE = File(pdf("The rent is 900."), name="lease.pdf")
ANN = bearer("as-ann")


@pytest.fixture
def server():
    return Server(library.agent(), store="store.db", token=TOKEN, authenticate=shop.authenticate)


async def sent(client, file, **fields):
    """Returns the run, and its file as a record shows it."""
    done = await run(client, "Read.", ANN, files=[file], **fields)
    records = (await client.get(f"/v1/threads/{done['thread']}/records", headers=ANN)).json()["items"]
    return done, next(x for x in records if "request" in x)["request"]["messages"][0]["parts"][1]


async def test_a_file_is_read_and_only_its_threads_readers_get_it_back(client):
    done, shown = await sent(client, {"url": LEASE.data_url, "name": LEASE.name})
    assert "The rent is 900." in done["result"]["text"]
    assert (shown["name"], shown["size"]) == (LEASE.name, LEASE.size)
    assert not shown.keys() & {"source", "data", "text"}
    path = f"/v1/threads/{done['thread']}/files/{shown['ref']}"
    assert (await client.get(path, headers=ANN)).content == LEASE.data
    await run(client, "Hello.", bearer("as-bob"), thread="own")
    for other in (path, f"/v1/threads/own/files/{shown['ref']}"):
        assert (await client.get(other, headers=bearer("as-bob"))).status_code == 404
    assert (await client.get(f"{path}-text")).status_code == 404


@pytest.mark.parametrize(
    ("name", "media_type", "saved_as"),
    [
        ('../a"; b.html', "text/html", "a__ b.html"),
        (".é.svg", "image/svg+xml", "_.svg"),
        ("", "text/csv", "file.csv"),
    ],
)
async def test_a_download_is_never_a_page(client, name, media_type, saved_as):
    done, shown = await sent(client, {"url": "data:,<p>Hello", "name": name, "media_type": media_type})
    headers = (await client.get(f"/v1/threads/{done['thread']}/files/{shown['ref']}")).headers
    assert headers["content-disposition"].startswith(f'attachment; filename="{saved_as}"; ')
    assert (headers["content-type"], headers["x-content-type-options"]) == (
        "application/octet-stream",
        "nosniff",
    )
    assert "sandbox" in headers["content-security-policy"]


async def test_a_document_of_ten_megabytes_gets_through(client):
    file = File(bytes(10_000_000), media_type="audio/mpeg")
    assert (await sent(client, {"url": file.data_url}))[1]["size"] == file.size


async def test_a_client_names_no_path_and_no_ref(client, server, tmp_path):
    (path := tmp_path / "private.txt").write_text("Private.")
    for url in (str(path), path.as_uri(), "file-0123", "data:;base64,?", "https://[x"):
        assert (
            await client.post("/v1/runs", json={"input": "Read.", "files": [{"url": url}]})
        ).status_code == 422
        part = {"type": "file", "mediaType": "text/plain", "url": url}
        await ai_sdk.post(client, ai_sdk.user("Read.", "u1", part), status=422)
        for kind in ("url", "file"):
            part = {"type": "document", "source": {"type": kind, "value": url}}
            assert await ag_ui.post(client, ag_ui.user([part])) == 422
    assert await server.runtime.runs() == []
    for file in (File(ref="file-0123", size=5), File(url=path.as_uri())):
        with pytest.raises(Problem, match="hold its own data"):
            submission._check_attachment(file)


async def test_the_api_gives_sources_and_only_an_inspector_their_origin(client):
    done = await run(client, "search", ANN)
    assert done["result"]["citations"][0] == {"url": library.PAGE, "title": "Hours", "quote": "From nine."}
    assert done["result"]["usage"]["reasoning_tokens"] == 3
    path = f"/v1/threads/{done['thread']}/events"
    owners, inspectors = (await client.get(path, headers=ANN)).text, (await client.get(path)).text
    assert (library.FOUND.text in owners, "hidden" in owners, "hidden-origin" in inspectors) == (
        True,
        False,
        True,
    )


async def test_use_chat_sends_and_gets_files(sdk, client):
    await (chat := ai_sdk.Chat(sdk, client.base_url)).open(token="as-ann")
    part = {"type": "file", "mediaType": "application/pdf", "filename": LEASE.name, "url": LEASE.data_url}
    answer = await chat.do("sendMessage", {"text": "Read.", "files": [part]})
    assert (LEASE.name in answer, "The rent is 900." in answer) == (True, True)
    await chat.say("fetch")
    await chat.do("sendMessage")
    small, large = chat.parts("file")
    assert (File(small["url"]).data, large["mediaType"]) == (library.NOTES, "image/png")
    assert (await client.get(large["url"], headers=ANN)).content == library.LARGE_PICTURE


async def test_use_chat_gets_a_providers_tool_and_its_sources_once(sdk, client):
    await (chat := ai_sdk.Chat(sdk, client.base_url)).open()
    await chat.say("search")
    assert (chat.requests, chat.parts("tool-")[0]["output"]) == (1, library.FOUND.text)
    await chat.say("search and refund")
    await chat.approve(chat.parts("tool-refund")[0])
    assert chat.tools == [(name, "output-available") for name in ("web_search", "refund")]
    shown = [(x["type"], x.get("url"), x["title"]) for x in chat.parts("source")]
    assert shown == [("source-url", library.PAGE, "Hours"), ("source-document", None, "A script")]
    assert (chat.toolCalls, "hidden" in json.dumps(chat.messages)) == ([], False)


async def test_ag_ui_sends_and_gets_files_and_sources(script, client, server):
    def part(kind, file):
        source = {"type": "data", "value": file.base64, "mimeType": file.media_type}
        return {"type": kind, "source": source, "metadata": {"filename": file.name}}

    given = [LEASE, File(b"sound", name="call.mp3")]
    chat = ag_ui.Chat(script, client.base_url)
    await chat.run(add=[ag_ui.user(list(map(part, ("document", "audio"), given)))])
    kept = (await server.runtime.snapshot("t")).messages[0].parts
    assert [(x.name, x.data_url) for x in kept] == [(x.name, x.data_url) for x in given]

    _, small, large = (await chat.run("fetch")).messages[-2]["content"]
    assert (small, large["type"]) == (part("document", File(library.NOTES, name="notes.txt")), "image")
    assert (await client.get(large["source"]["value"])).content == library.LARGE_PICTURE

    await (await chat.run("search")).run()
    ran, cited = [x["content"] for x in chat.messages if x["role"] == "activity"]
    assert ran == {"tool": "web_search", "text": library.FOUND.text}
    assert [x["url"] for x in cited["citations"]] == [library.PAGE, None]
    assert "hidden" not in json.dumps(chat.messages)
