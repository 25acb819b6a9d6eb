"""Replies that the SDK alone would refuse or wait out."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from stepwell.mcp import MCPServer
from stepwell.testing import call
from stepwell.toolsets.mcp.wire import decoding, noise
from tests.toolsets.mcp.helpers import offer, raw_server, run


def line(result):
    return f'{{"jsonrpc": "2.0", "id": ID, "result": {json.dumps(result)}}}\n'


def saying(text):
    return line({"content": [{"type": "text", "text": text}]})


async def told(*replies):
    _, model = await run(raw_server(offer("act"), timeout=30), *(call("act", raw=raw) for raw in replies))
    return model.told


async def test_a_loosely_formed_result_is_read():
    text = {"type": "text", "text": "A77"}
    results = [
        ({"structuredContent": {"order": "A77"}}, '{"order":"A77"}'),
        ({"content": None, "structuredContent": ["A77"], "isError": None}, '{"result":["A77"]}'),
        ({"order": "A77"}, '{"order":"A77"}'),
        ({"content": "A77", "isError": "false"}, "A77"),
        ({"content": {**text, "annotations": {"priority": 5}}}, "A77"),
        ({"content": [None, {"type": "text", "text": {"n": 1}}, text]}, '{"n":1}\nA77'),
        ({"content": [{"type": "json", "json": 1}, text]}, '{"type":"json","json":1}\nA77'),
        (
            {"content": [{"type": "video", "mimeType": "video/mp4", "data": "AAAA"}, text]},
            "[Content of the type video was left out.]\nA77",
        ),
    ]
    assert await told(*(line(result) for result, _ in results)) == [text for _, text in results]


async def test_damaged_text_costs_only_the_damaged_character():
    error = '{"jsonrpc": "2.0", "id": ID, "error": {"code": 1, "message": "No \\ud83d"}}\n'
    *texts, failure = await told(saying("\ude00 😀 \\ud83d \ud83d"), saying("caf?").replace("?", "é"), error)
    assert texts == ["\ufffd 😀 \\ud83d \ufffd", "caf\ufffd"] and "No \ufffd" in failure


async def test_half_an_emoji_in_a_description_does_not_cost_the_tools():
    _, model = await run(raw_server({**offer("act"), "description": "Ship \ud83d"}))
    assert model.requests[0].tools[0].description == "Ship \ufffd"


def test_a_message_reads_the_same_wherever_it_is_cut_into_pieces():
    message = b'\xef\xbb\xbf"\\ud83d\\ude00 \\\\ud83d \\\\\\ud83d\\n\\ud83d\\ud83d\\ude00 \xc3\xa9\xff"'
    for size in range(1, len(message)):
        decoder = decoding.Decoder()
        pieces = [decoder.decode(message[start : start + size]) for start in range(0, len(message), size)]
        assert json.loads("".join(pieces)) == "😀 \\ud83d \\\ufffd\n\ufffd😀 é\ufffd"


async def test_an_answer_is_found_behind_noise(monkeypatch):
    monkeypatch.setattr(noise, "GRACE_SECONDS", 0)
    noises = ["Working...", "\xff\xfe\x1b[2K50%\r", '{"level": "info", "id": 1}', "{'a': 1}\n[1]\n", "\n\n"]
    replies = [start + saying("A77") for start in noises] + [saying("A77").replace("\n", "Bye\n")]
    assert await told(*replies) == ["A77"] * len(replies)


async def test_a_log_of_a_message_is_not_taken_for_the_answer(monkeypatch):
    monkeypatch.setattr(noise, "GRACE_SECONDS", 600)
    assert await told("Upstream said " + saying("other") + saying("A77")) == ["A77"]
    monkeypatch.setattr(noise, "GRACE_SECONDS", 0)
    ours = "Got " + line({"action": "decline"}) + 'Got {"jsonrpc": "2.0", "id": ID, "method": "tools/call"}\n'
    assert await told(ours + "Now " + saying("A77")) == ["A77"]


async def test_a_malformed_answer_fails_its_call_without_a_timeout(monkeypatch):
    monkeypatch.setattr(noise, "GRACE_SECONDS", 0)
    first, second = await told(line(None), '{"jsonrpc": "2.0", "id": ID, "error": "Out of stock"}\n')
    assert "not valid MCP" in first and "Out of stock" in second


class Shop(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        about = {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "serverInfo": {"name": "s", "version": ""},
        }
        replies = {"initialize": line(about), "tools/list": line({"tools": [offer("act")]})}
        reply = {**replies, "tools/call": saying("A77 ? \ud83d").replace("?", "é")}.get(request["method"])
        body = (reply or "").replace("ID", str(request.get("id")))
        is_stream = self.path == "/events"
        self.send_response(200 if reply else 404 if "id" in request else 202)
        self.send_header("content-type", "text/event-stream" if is_stream else "application/json")
        self.end_headers()
        self.wfile.write((f"data: {body}\n" if is_stream else body).encode("latin-1"))

    def log_message(self, *words):
        pass


@pytest.mark.parametrize("path", ["json", "events"])
async def test_damaged_text_is_read_over_http_too(path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Shop) as shop:
        threading.Thread(target=shop.serve_forever, args=(0.01,), daemon=True).start()
        try:
            _, model = await run(MCPServer(url=f"http://127.0.0.1:{shop.server_port}/{path}"), call("act"))
        finally:
            shop.shutdown()
    assert model.told == ["A77 \ufffd \ufffd"]
