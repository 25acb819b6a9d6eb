"""Reads a document or a recording from a block in any of the providers' formats."""

from stepwell.kernel.format.files import MEDIA_TYPES, File
from stepwell.kernel.format.values import Json, clean


def read_file(block: Json) -> File | None:
    """Returns None if the block holds neither a file nor its address. Raises UsageError if it is damaged."""
    match block:
        case {"type": "file", "file": {"file_data": str(data)} as named} if data:
            return _file(_as_url(data), named.get("filename"))
        case {"type": "input_file", "file_data": str(data)} if data:
            return _file(_as_url(data), block.get("filename"))
        case {"type": "input_file", "file_url": str(url)}:
            return _file(url, block.get("filename"), block.get("media_type"))
        case {"type": "input_audio", "input_audio": {"data": str(data), "format": str(suffix)}}:
            return _file(_as_url(data), "", MEDIA_TYPES.get(suffix, f"audio/{suffix}"))
        case {"type": "document", "source": dict(source)}:
            return _document(source, block.get("title"))
    return None


def _document(source: dict[str, Json], title: Json) -> File | None:
    match source:
        case {"type": "base64", "data": str(data)}:
            return _file(f"data:;base64,{data}", title, source.get("media_type"))
        case {"type": "url", "url": str(url)}:
            return _file(url, title, MEDIA_TYPES["pdf"])  # Anthropic takes no other type by its address.
        case {"type": "text", "data": str(text)} | {"type": "content", "content": str(text)}:
            return _file(clean(text).encode(), title, "text/plain")
        case {"type": "content", "content": list(blocks)}:
            texts = [each.get("text") if isinstance(each, dict) else None for each in blocks]
            if all(isinstance(text, str) for text in texts):
                return _file(clean("\n\n".join(map(str, texts))).encode(), title, "text/plain")
    return None


def _as_url(data: str) -> str:
    """The same field may hold bare base64, a `data:` URL or, at OpenRouter, an address."""
    return data if data.startswith(("data:", "https://", "http://")) else f"data:;base64,{data}"


def _file(source: str | bytes, name: Json, media_type: Json = None) -> File:
    return File(source, name=name or "", media_type=media_type or "")
