"""A thread's workspace over HTTP."""

import asyncio
import os
import random
import sys
from contextlib import asynccontextmanager
from urllib.parse import quote

import pytest
from fastapi import FastAPI

from stepwell.server import Server, downloads
from stepwell.server.limits import MAX_BODY_BYTES
from tests.server import shop
from tests.server.serving import TOKEN, bearer, client_of, ledger, release, result, run
from tests.support.runs import until
from tests.support.workspaces import coder, fill, script, worker, write

ANN, BOB, CY = bearer("as-ann"), bearer("as-bob"), bearer("as-cy")
W = "/v1/threads/t/workspace"
READS = ("files", "diff", "file?path=a.txt")


def authorize(principal, right, thread):
    """Ann and Bob may reach the files of their own threads. Cy has only the default rights."""
    is_trusted = principal.id in ("ann", "bob") and right in ("download", "upload")
    return thread.owner == principal.id if is_trusted else None


@pytest.fixture
def source(tmp_path):
    return fill(tmp_path / "source", {"a.txt": "one\n", "b.txt": "two\n", "src/c.py": "print(3)\n"})


@pytest.fixture
def server(source):
    agent = coder(source, tools=[shop.hold], subagents=[worker()])
    return Server([agent], store="store.db", token=TOKEN, authenticate=shop.authenticate, authorize=authorize)


async def get(client, url, headers=None, **query):
    return (await client.get(url, params=query or None, headers=headers)).raise_for_status()


async def listed(client, **query):
    page = (await get(client, f"{W}/files", **query)).json()
    return [(item["path"], item["change"], item["size"]) for item in page["items"]]


@asynccontextmanager
async def connection(client, line, *headers):
    """A client of the test's server that sends only a request's head, and reads only when it is told to."""
    reader, writer = await asyncio.open_connection("127.0.0.1", client.base_url.port)
    writer.write("\r\n".join([f"{line} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode())
    try:
        yield reader
    finally:
        writer.close()


async def test_files_are_listed_compared_and_downloaded_at_any_cursor(client):
    await run(client, script(write("a.txt", "1\n"), ["delete_file", {"path": "b.txt"}]), thread="t")
    first = (await get(client, f"{W}/files")).json()["at"]
    await run(client, script(write("a.txt", "uno\n"), write("d", "")), thread="t")

    changes = [("a.txt", "changed", 4), ("b.txt", "deleted", None), ("d", "added", 0)]
    assert await listed(client) == [*changes, ("src/c.py", None, 9)]
    assert await listed(client, changed=True) == changes
    assert await listed(client, changed=True, since=first) == [changes[0], changes[2]]
    assert await listed(client, changed=True, at=first) == [("a.txt", "changed", 2), changes[1]]
    for query, text in (({}, "uno\n"), ({"at": first}, "1\n"), ({"at": "0-0"}, "one\n")):
        assert (await get(client, f"{W}/file", path="a.txt", **query)).text == text
    assert (await get(client, f"{W}/file", path="d")).content == b""
    for query, lines in (({}, "-one\n+uno"), ({"at": first}, "-one\n+1"), ({"since": first}, "-1\n+uno")):
        assert lines in (await get(client, f"{W}/diff", **query)).text
    wrong = {"file?path=b.txt": 404, "file?path=src": 404, "file?path=../a": 422, "diff?since=x": 422}
    assert {path: (await client.get(f"{W}/{path}")).status_code for path in wrong} == wrong


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such names.")
async def test_odd_names_are_paged_downloaded_and_kept_out_of_headers(server, source):
    names = [
        b"\xff.txt",
        b"\xfe.txt",
        b'a\r\nSet-Cookie: b="c"',
        "å +%41&#?;\\.html".encode(),
        b"...",
        b"\x1f",
    ]
    fill(source, {os.fsdecode(name): name for name in names[1:]})
    (source / "inside").symlink_to("a.txt")
    (source / "outside").symlink_to(os.fsdecode(b"../\xff"))
    app = FastAPI(lifespan=server.lifespan)
    app.mount("/agents", server)
    async with client_of(app, prefix="/agents") as client:
        await run(client, "Hello.", thread="x/t")
        folder = "/v1/threads/x%2Ft/workspace"
        put = await client.put(f"{folder}/file?path={quote(names[0])}", content=names[0])
        assert put.json() == {"thread": "x/t", "path": "\ufffd.txt"}
        items, query = [], {}
        while query.get("after", "") is not None:
            page = (await get(client, f"{folder}/files", limit=1, **query)).json()
            items, query = items + page["items"], {"after": page["next"], "at": page["at"]}
        answers = [await get(client, client.base_url.join(item["url"])) for item in items if item["url"]]
        assert (await get(client, f"{folder}/file", path="inside")).text == "one\n"
        assert (await client.get(f"{folder}/file?path=outside")).status_code == 422
        assert '"b/\\377.txt"' in (await get(client, f"{folder}/diff")).text
    assert sorted(x.content for x in answers) == sorted([*names, b"one\n", b"two\n", b"print(3)\n"])
    assert [item["link_target"] for item in items if not item["url"]] == ["a.txt", "../\ufffd"]
    for answer in answers:
        kind, plain, _ = answer.headers["content-disposition"].split("; ")
        assert (kind, plain.count('"'), plain.isascii() and plain.isprintable()) == ("attachment", 2, True)
        assert (answer.headers["content-type"], answer.cookies) == ("application/octet-stream", {})


async def test_an_owner_needs_rights_of_its_own_and_learns_nothing_of_the_files_from_records(client, server):
    done = await run(
        client, script(write("d", "4"), ["worker", {"task": script(write("e", "5"))}]), CY, thread="t"
    )
    await server.runtime.rewind(done["thread"], (await run(client, "Hello.", CY, thread="t"))["id"])
    for path in READS:
        assert (await client.get(f"{W}/{path}", headers=CY)).status_code == 403
    for thread in ("t", "new"):
        path = f"/v1/threads/{thread}/workspace/file?path=a.txt&agent=coder"
        assert (await client.put(path, headers=CY)).status_code == 403
    records = (await get(client, f"/v1/threads/{done['thread']}/records")).json()["items"]
    by_type = {record["type"]: record for record in records}
    assert (
        by_type["child_ended"]["report"]["files"][0]["base"] == by_type["files_changed"]["change"]["version"]
    )
    versions = by_type["rewound"]["cut"]["workspace"]
    (child,) = by_type["children_spawned"]["children"]
    for path in ("t/records", "t/events?children=true", f"{quote(child['thread'], safe='')}/records"):
        shown = (await get(client, f"/v1/threads/{path}", CY)).text
        assert [name for name in ("current", "source") if versions[name] in shown] == [], path


async def test_anothers_thread_its_child_and_its_fork_look_absent(client):
    root = (await run(client, script(["worker", {"task": script(write("d", "4"))}]), ANN, thread="t"))[
        "thread"
    ]
    (child,) = (await get(client, "/v1/threads", ANN, parent="t")).json()["items"]
    fork = (await client.post("/v1/threads/t/fork", headers=ANN)).json()
    requests = [("GET", path) for path in READS] + [("PUT", "file?path=a.txt")]

    async def ask(thread, who):
        folder = f"/v1/threads/{quote(thread, safe='')}/workspace"
        answers = [await client.request(method, f"{folder}/{path}", headers=who) for method, path in requests]
        return [(answer.status_code, answer.text.replace(thread, "ID")) for answer in answers]

    # With `agent`, an id that is taken gives Bob a thread of his own, as any other id does.
    own = await client.put(f"/v1/threads/{root}/workspace/file?path=x&agent=coder", headers=BOB)
    assert (own.json()["thread"] != root, len(await listed(client, headers=ANN))) == (True, 4)
    await client.delete(f"/v1/threads/{own.json()['thread']}")
    absent = await ask("no-such-id", BOB)
    assert {status for status, _ in absent} == {404}
    for thread, upload_status in ((root, 200), (child["id"], 422), (fork["id"], 200)):
        assert await ask(thread, BOB) == absent
        assert [status for status, _ in await ask(thread, ANN)] == [200, 200, 200, upload_status]


async def test_uploads_start_a_thread_and_its_first_run_finds_them(client):
    assert (await client.put(f"{W}/file?path=a.txt", headers=ANN)).status_code == 404
    assert (await client.put(f"{W}/file?path=a.txt&agent=worker", headers=ANN)).status_code == 404
    uploads = [
        client.put(f"{W}/file?path={x}&agent=coder", content=x, headers=ANN) for x in ("a.txt", "in/b")
    ]
    assert [answer.status_code for answer in await asyncio.gather(*uploads)] == [200, 200]
    assert await listed(client, headers=ANN) == [("a.txt", "added", 5), ("in/b", "added", 4)]
    message = script(["read_file", {"path": "a.txt"}])
    assert (await run(client, message, ANN, thread="t"))["result"]["output"] == '["a.txt"]'
    assert (await get(client, "/v1/threads/t", ANN)).json()["title"] == message


async def test_an_upload_reaches_a_run_that_is_at_work(client):
    message = script(["hold", {}], ["read_file", {"path": "a.txt"}])
    started = (await client.post("/v1/runs", json={"input": message, "thread": "t"})).json()
    await until(ledger)
    assert (await client.put(f"{W}/file?path=a.txt", content="new")).status_code == 200
    release()
    told = """["let go", "[Notice] The user put 'a.txt' in the workspace.", "new"]"""
    assert (await result(client, started["id"]))["output"] == told


async def test_an_upload_is_refused_before_its_body_is_sent(client):
    thread = (await run(client, "Hello.", CY, thread="t"))["thread"]
    line, token = f"PUT /v1/threads/{thread}/workspace/file?path=x", f"Authorization: Bearer {TOKEN}"
    for status, size, *headers in (
        (413, MAX_BODY_BYTES + 1, token),
        (403, 5, "Authorization: Bearer as-cy"),
        (403, 5, token, "Origin: https://other.test"),
        (415, 5, token, "Content-Type: multipart/form-data; boundary=x"),
        (415, 5, token, "Content-Encoding: gzip"),
    ):
        async with connection(client, line, f"Content-Length: {size}", *headers) as reader:
            assert int((await reader.readline()).split()[1]) == status, headers
    asked = {"Origin": "https://other.test", "Access-Control-Request-Method": "PUT"}
    assert "access-control-allow-origin" not in (await client.options(f"{W}/file", headers=asked)).headers
    assert (await client.post(f"{W}/file?path=x", content="x")).headers["allow"] == "GET, PUT"


async def test_a_large_file_comes_back_whole_and_a_reader_that_stops_is_cut_off(client, monkeypatch, caplog):
    data = random.Random(0).randbytes(1 << 20) * 20 + b"end"
    (await client.put(f"{W}/file?path=big&agent=coder", content=data)).raise_for_status()
    assert (await get(client, f"{W}/file", path="big")).content == data
    monkeypatch.setattr(downloads, "SLOW_READER_SECONDS", 0.05)
    async with connection(client, f"GET {W}/file?path=big", f"Authorization: Bearer {TOKEN}") as reader:
        await until(lambda: "without completing" in caplog.text)
        received = await reader.read()
    assert (b"content-length: %d" % len(data) in received, len(received) < len(data)) == (True, True)
