import base64

import mcp_types as types
import pytest

from stepwell import Image
from stepwell.toolsets.mcp import content
from stepwell.toolsets.mcp.secrets.masking import Mask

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


def test_other_content_is_described():
    result = read(
        {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
        {"type": "resource_link", "name": "log", "uri": "file:///log"},
        {"type": "resource", "resource": {"uri": "file:///a", "text": "hello"}},
        {"type": "resource", "resource": {"uri": "file:///b", "blob": "AAAA"}},
    )
    assert result.output.splitlines() == [
        "[Audio (audio/wav) was left out.]",
        "[Resource log at file:///log]",
        "[Resource file:///a]",
        "hello",
        "[Resource file:///b is binary, and was left out.]",
    ]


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
