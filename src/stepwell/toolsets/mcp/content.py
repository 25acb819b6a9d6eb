"""Turns a server's result into what a model reads. Nothing in the result is obeyed or fetched."""

import base64
from collections.abc import Iterator
from itertools import islice

import mcp_types as types

from stepwell.kernel.format.messages import Image
from stepwell.kernel.format.results import Success
from stepwell.kernel.format.values import Json, as_text, storable
from stepwell.toolsets.mcp.json_text import parse_if_json
from stepwell.toolsets.mcp.secrets.masking import Mask

MAX_ERROR_CHARACTERS = 1_000_000
"""Errors need a limit of their own, because the kernel spools a long result but not a long error."""
MAX_IMAGES = 16
MAX_IMAGE_BYTES = 3_750_000
"""This is 5 MB once it is in base64, which is the most that some providers take."""
_MAX_REPEATS_SOUGHT = 100
_MIN_REPEAT_CHARACTERS = 16
"""Shorter data could appear in a text by chance."""
_UNREAD_FIELDS = ("annotations", "_meta", "meta", "icons")


def read(result: types.CallToolResult, mask: Mask) -> Success:
    texts: list[str] = []
    images: list[Image] = []
    for part in _parts(result):
        if isinstance(part, str):
            texts.append(part)
        elif len(images) < MAX_IMAGES:
            images.append(part)
        else:
            texts.append(f"[An image was left out: a result may hold {MAX_IMAGES}.]")
    text = "\n".join(texts)
    for data in islice(_binary_data(result), _MAX_REPEATS_SOUGHT):
        text = text.replace(data, "[The same data as in the attachment.]")
    text = mask.text(text, MAX_ERROR_CHARACTERS if result.is_error else None)
    # An empty text is an answer: a search found nothing, or a file is empty.
    return Success(output=None if images and not text else text, images=tuple(images))


def _binary_data(result: types.CallToolResult) -> Iterator[str]:
    """Yields the base64 of each block. Structured content often repeats it, and a model cannot read it."""
    for block in result.content:
        match block:
            case (
                types.ImageContent(data=data)
                | types.AudioContent(data=data)
                | types.EmbeddedResource(resource=types.BlobResourceContents(blob=data))
            ) if len(data) >= _MIN_REPEAT_CHARACTERS:
                yield data


def _parts(result: types.CallToolResult) -> Iterator[str | Image]:
    for block in result.content:
        match block:
            case types.TextContent():
                yield block.text
            case types.ImageContent():
                yield _image(block.data)
            case types.AudioContent():
                yield f"[Audio ({block.mime_type}) was left out.]"
            case types.ResourceLink():
                yield f"[Resource {block.name} at {block.uri}] {block.description or ''}".rstrip()
            case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
                yield f"[Resource {resource.uri}]\n{resource.text}"
            case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
                is_image = (blob.mime_type or "").startswith("image/")
                yield _image(blob.blob) if is_image else f"[Resource {blob.uri} is binary, and was left out.]"
    if result.structured_content is not None and not _is_repeated(result):
        yield as_text(storable(result.structured_content))


def _is_repeated(result: types.CallToolResult) -> bool:
    """Says whether the structured content only repeats the blocks.

    Most servers send both, either as the same JSON or with the blocks wrapped in an object of one key.
    """
    structured, blocks = result.structured_content, result.content
    texts = [block.text for block in blocks if isinstance(block, types.TextContent)]
    candidates = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        candidates += structured.values()
    parsed_texts = [parse_if_json(text) for text in texts]
    whole_blocks = [without_unused_fields(block.model_dump(by_alias=True, mode="json")) for block in blocks]
    return bool(blocks) and any(
        candidate in (*texts, *parsed_texts, texts, parsed_texts)
        or [
            without_unused_fields(item)
            for item in (candidate if isinstance(candidate, list) else [candidate])
        ]
        == whole_blocks
        for candidate in candidates
    )


def without_unused_fields(block: Json) -> Json:
    """Returns a block without its null fields, and without the fields that Stepwell never reads."""
    if not isinstance(block, dict):
        return block
    kept = {key: item for key, item in block.items() if item is not None and key not in _UNREAD_FIELDS}
    if isinstance(resource := kept.get("resource"), dict):
        kept["resource"] = without_unused_fields(resource)
    return kept


def _image(data: str) -> Image | str:
    """Returns the image, or a note on why it is left out.

    The type is told from the bytes and not the label, because an image that a provider refuses would fail
    every later request.
    """
    if len(data) > MAX_IMAGE_BYTES * 4 // 3:
        return f"[An image of more than {MAX_IMAGE_BYTES:,} bytes was left out.]"
    try:
        raw = base64.b64decode(data.rpartition(",")[2] + "==")  # Some send a data URL, or no padding.
    except ValueError:
        raw = b""
    signatures = {
        "png": raw.startswith(b"\x89PNG\r\n\x1a\n"),
        "jpeg": raw.startswith(b"\xff\xd8\xff"),
        "gif": raw.startswith((b"GIF87a", b"GIF89a")),
        "webp": raw.startswith(b"RIFF") and raw[8:12] == b"WEBP",
    }
    if kind := next((kind for kind, found in signatures.items() if found), None):
        return Image(f"data:image/{kind};base64,{base64.b64encode(raw).decode()}")
    return "[An image was left out: it is not PNG, JPEG, GIF or WebP.]"
