"""Turns a server's result into what a model reads. Nothing in the result is obeyed or fetched."""

import base64
from collections.abc import Iterator
from itertools import islice
from urllib.parse import unquote

import mcp_types as types
from msgspec.structs import replace

from stepwell.kernel.format.files import MAX_FILE_BYTES, Attachment, File, Image
from stepwell.kernel.format.results import Success
from stepwell.kernel.format.values import Json, as_text, storable
from stepwell.toolsets.mcp.json_text import parse_if_json
from stepwell.toolsets.mcp.secrets.masking import Mask

MAX_ERROR_CHARACTERS = 1_000_000
"""Errors need a limit of their own, because the kernel spools a long result but not a long error."""
MAX_IMAGES = 16
MAX_FILES = 16
MAX_TOTAL_FILE_BYTES = MAX_FILE_BYTES
MAX_IMAGE_BYTES = 3_750_000
"""This is 5 MB once it is in base64, which is the most that some providers take."""
_MAX_REPEATS_SOUGHT = 100
_MIN_REPEAT_CHARACTERS = 16
"""Shorter data could appear in a text by chance."""
_UNREAD_FIELDS = ("annotations", "_meta", "meta", "icons")


def read(result: types.CallToolResult, mask: Mask) -> Success:
    texts: list[str] = []
    attached: list[Attachment] = []
    for part in _parts(result, mask):
        if isinstance(part, str):
            texts.append(part)
        elif note := _no_room(part, attached):
            texts.append(note)
        else:
            attached.append(part)
    text = "\n".join(texts)
    for data in islice(_binary_data(result), _MAX_REPEATS_SOUGHT):
        text = text.replace(data, "[The same data as in the attachment.]")
    text = mask.text(text, MAX_ERROR_CHARACTERS if result.is_error else None)
    # An empty text is an answer: a search found nothing, or a file is empty.
    return Success(output=None if attached and not text else text, images=tuple(attached))


def as_data(result: types.CallToolResult, as_read: Success, mask: Mask) -> Success:
    """Gives a workflow the structured content, or else the JSON that the text spells."""
    structured = result.structured_content
    # It is masked as text, since a secret may be a key or a number.
    text = as_read.output if structured is None else mask.text(as_text(storable(structured)))
    return replace(as_read, output=parse_if_json(text))


def _no_room(new: Attachment, attached: list[Attachment]) -> str | None:
    """Returns a note if the result is full. The runtime would refuse all of one that is too large."""
    files = [each for each in attached if isinstance(each, File)]
    if isinstance(new, Image):
        is_full = len(attached) - len(files) >= MAX_IMAGES
        return f"[An image was left out: a result may hold {MAX_IMAGES}.]" if is_full else None
    if len(files) >= MAX_FILES or new.size + sum(each.size for each in files) > MAX_TOTAL_FILE_BYTES:
        return (
            f"[A file was left out: a result may hold {MAX_FILES}, of {MAX_TOTAL_FILE_BYTES:,} bytes in all.]"
        )
    return None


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


def _parts(result: types.CallToolResult, mask: Mask) -> Iterator[str | Attachment]:
    for block in result.content:
        match block:
            case types.TextContent():
                yield block.text
            case types.ImageContent():
                yield _image(block.data)
            case types.AudioContent():
                yield _file(block.data, "", block.mime_type, mask)
            case types.ResourceLink():
                yield f"[Resource {block.name} at {block.uri}] {block.description or ''}".rstrip()
            case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
                yield f"[Resource {resource.uri}]\n{resource.text}"
            case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
                # The address only lends the file its name. It is never opened.
                name = unquote(mask.text(blob.uri).partition("?")[0].rstrip("/").rpartition("/")[2])
                yield _file(blob.blob, name, blob.mime_type or "", mask)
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


def _file(data: str, name: str, media_type: str, mask: Mask) -> Attachment | str:
    """Returns the file, or a note on why it is left out. A picture that providers take is an `Image`."""
    if len(data) > MAX_FILE_BYTES * 4 // 3:
        return f"[A file of more than {MAX_FILE_BYTES:,} bytes was left out.]"
    if not (raw := _decoded(data)):
        return "[A file was left out: it is empty, or is not in base64.]"
    file = File(raw, name=mask.text(name), media_type=mask.text(media_type))
    if file.media_type.startswith("image/"):
        return _image(data)
    if mask.finds_a_secret(raw.decode(errors="replace")):  # Its bytes cannot be edited without damage.
        return "[A file was left out: it holds a secret that the server was given.]"
    return file


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data.rpartition(",")[2] + "==", "-_")  # Some send a data URL, or no padding.
    except ValueError:
        return b""


def _image(data: str) -> Image | str:
    """Returns the image, or a note on why it is left out.

    The type is told from the bytes and not the label, because an image that a provider refuses would fail
    every later request.
    """
    if len(data) > MAX_IMAGE_BYTES * 4 // 3:
        return f"[An image of more than {MAX_IMAGE_BYTES:,} bytes was left out.]"
    raw = _decoded(data)
    signatures = {
        "png": raw.startswith(b"\x89PNG\r\n\x1a\n"),
        "jpeg": raw.startswith(b"\xff\xd8\xff"),
        "gif": raw.startswith((b"GIF87a", b"GIF89a")),
        "webp": raw.startswith(b"RIFF") and raw[8:12] == b"WEBP",
    }
    if kind := next((kind for kind, found in signatures.items() if found), None):
        return Image(f"data:image/{kind};base64,{base64.b64encode(raw).decode()}")
    return "[An image was left out: it is not PNG, JPEG, GIF or WebP.]"
