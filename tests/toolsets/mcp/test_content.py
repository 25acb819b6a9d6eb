import base64
import json
from pathlib import Path

import mcp_types as types
import pytest

from stepwell import File, Image, Workflow
from stepwell.testing import call
from stepwell.toolsets.mcp import content
from stepwell.toolsets.mcp.secrets.masking import Mask
from tests.support.documents import pdf
from tests.toolsets.mcp.helpers import offer, raw_server, run

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n....").decode()


def read(*blocks, **fields):
    blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
    return content.read(types.CallToolResult.model_validate({"content": blocks, **fields}), Mask(()))


def image(data):
    return {"type": "image", "data": data, "mimeType": "image/jpeg"}


def test_text_stays_text():
    assert read('{"type": "error"}', "two").output == '{"type": "error"}\ntwo'


def test_an_image_is_typed_by_its_bytes():
    blob = {"type": "resource", "resource": {"uri": "file:///a", "blob": PNG, "mimeType": "image/png"}}
    assert read(image(PNG), blob).images == (Image(f"data:image/png;base64,{PNG}"),) * 2


@pytest.mark.parametrize("data", ["PHN2Zz4=", "not base64 é", PNG + "A" * 5_000_000], ids=len)
def test_an_image_that_a_provider_would_refuse_is_left_out(data):
    result = read(image(data))
    assert not result.images and "left out" in result.output


def blob(data, uri="file:///b", **fields):
    return {"type": "resource", "resource": {"uri": uri, "blob": base64.b64encode(data).decode(), **fields}}


def test_a_link_is_described_and_never_opened():
    result = read(
        {"type": "resource_link", "name": "log", "uri": Path(__file__).as_uri(), "mimeType": "text/plain"},
        {"type": "resource", "resource": {"uri": "file:///a", "text": "hello"}},
    )
    assert result.output == f"[Resource log at {Path(__file__).as_uri()}]\n[Resource file:///a]\nhello"
    assert not result.images


def test_audio_and_blobs_become_files():
    audio = {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}
    result = read(audio, blob(b"a,b", "file:///tmp/the%20rent.csv?v=1"), blob(base64.b64decode(PNG)))
    assert result.output is None and result.images == (
        File(bytes(3), media_type="audio/wav"),
        File(b"a,b", name="the rent.csv", media_type="text/csv"),
        Image(f"data:image/png;base64,{PNG}"),
    )


def test_a_file_that_is_empty_too_large_or_one_too_many_is_left_out(monkeypatch):
    monkeypatch.setattr(content, "MAX_FILE_BYTES", 90)
    monkeypatch.setattr(content, "MAX_TOTAL_FILE_BYTES", 90)
    for sizes, kept in (([0], 0), ([91], 0), ([60, 60], 1), ([1] * 17, content.MAX_FILES)):
        result = read(*(blob(b"x" * size) for size in sizes))
        assert len(result.images) == kept and "left out" in result.output


def test_a_file_gives_away_no_secret():
    blocks = [blob(b"key: hunter2-hunter2"), blob(b"text", "file:///hunter2-hunter2.txt")]
    result = types.CallToolResult.model_validate({"content": blocks})
    success = content.read(result, Mask([("KEY", "hunter2-hunter2")]))
    assert "holds a secret" in success.output and [x.name for x in success.images] == ["[KEY hidden].txt"]


async def test_a_model_reads_the_document_that_a_server_returns():
    result = {"content": [blob(pdf("The rent is 900."), "file:///lease.pdf", mimeType="application/pdf")]}
    raw = json.dumps({"jsonrpc": "2.0", "id": 0, "result": result}).replace("I", r"\u0049")
    _, model = await run(raw_server(offer("get")), call("get", raw=raw.replace('"id": 0', '"id": ID') + "\n"))
    assert "lease.pdf" in model.told[0] and "The rent is 900." in model.told[0]


def test_structured_content_is_shown_unless_it_repeats_the_text():
    assert read(structuredContent={"a": 1}).output == '{"a":1}'
    assert read("Found one.", structuredContent={"a": 1}).output == 'Found one.\n{"a":1}'
    assert read('{ "a": 1 }', structuredContent={"a": 1}).output == '{ "a": 1 }'
    assert read("hello", structuredContent={"result": "hello"}).output == "hello"


def test_sizes_are_bounded():
    assert len(read("x" * 2_000_000).output) == 2_000_000  # The kernel spools it.
    assert read("x" * 2_000_000, isError=True).output.endswith("x [cut from 2,000,000 characters]")
    assert len(read(*[image(PNG)] * 20).images) == content.MAX_IMAGES


def test_an_image_is_not_repeated_as_base64_text():
    spelled_out = {**image(PNG), "annotations": None, "_meta": None}
    for structured in ({"result": [spelled_out]}, {"result": spelled_out}, spelled_out):
        assert read(image(PNG), structuredContent=structured).output is None
    told = read(f'{{"png": "{PNG}"}}', image(PNG), structuredContent={"width": 640, "shot": PNG}).output
    assert PNG not in told and '"width":640' in told


@pytest.mark.parametrize("data", [f"data:image/png;base64,{PNG}", PNG + "AA"], ids=["data URL", "unpadded"])
def test_an_image_in_loose_base64_is_read(data):
    (found,) = read(image(data)).images
    assert found.url.startswith(f"data:image/png;base64,{PNG}")


def test_an_empty_result_is_an_empty_text():
    assert read().output == read("").output == read("", structuredContent={"result": ""}).output == ""


@pytest.mark.parametrize("structured", [{}, {"structuredContent": {"id": 1}}])
@pytest.mark.parametrize(("key", "expected"), [("id", 1), (None, '{"id": 1}')])
async def test_a_node_gives_data_if_a_field_of_it_is_taken(structured, key, expected):
    result = {"content": [{"type": "text", "text": '{"id": 1}'}], **structured}
    raw = f'{{"jsonrpc": "2.0", "id": ID, "result": {json.dumps(result)}}}\n'
    flow = Workflow("flow", tools=[raw_server(offer("get"))])
    node = flow.tool("get", {"raw": raw})
    flow.returns(node[key] if key else node)
    assert (await flow.run()).output == expected
