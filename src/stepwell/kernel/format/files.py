"""Documents, pictures and sound in a conversation."""

from base64 import b64decode, b64encode
from typing import Any
from urllib.parse import unquote, unquote_to_bytes, urlsplit

from msgspec import field
from msgspec.structs import force_setattr

from stepwell.kernel.errors import UsageError
from stepwell.kernel.format.values import Tagged

MAX_FILE_BYTES = 50_000_000
MAX_NAME_CHARACTERS = 255
UNKNOWN_TYPE = "application/octet-stream"
_OFFICE = "application/vnd.openxmlformats-officedocument"
# `mimetypes` answers differently from one machine to the next, and what it says would be stored.
MEDIA_TYPES = {
    "pdf": "application/pdf",
    "txt": "text/plain",
    "md": "text/markdown",
    "csv": "text/csv",
    "html": "text/html",
    "htm": "text/html",
    "json": "application/json",
    "xml": "application/xml",
    "doc": "application/msword",
    "xls": "application/vnd.ms-excel",
    "docx": f"{_OFFICE}.wordprocessingml.document",
    "xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    "pptx": f"{_OFFICE}.presentationml.presentation",
    "png": "image/png",
    "jpg": "image/jpeg",
    "jpeg": "image/jpeg",
    "gif": "image/gif",
    "webp": "image/webp",
    "mp3": "audio/mpeg",
    "wav": "audio/wav",
    "ogg": "audio/ogg",
    "flac": "audio/flac",
    "aac": "audio/aac",
    "m4a": "audio/mp4",
    "mp4": "video/mp4",
}


class Image(Tagged, frozen=True, tag="image"):
    """A picture, in a message or in a tool's result."""

    url: str
    """An `https:` address, or a `data:` URL that holds the image itself."""


class File(Tagged, frozen=True, tag="file"):
    """A document, a picture or a recording, in a message or in a tool's result.

    A record holds only its `ref`. A model and a snapshot get it with its `data` and its `text`.

    Args:
        source: A `Path`, which is read at once, or bytes, or a URL. A `str` is never taken for a path.
        name: What the model is told that it is called. The default comes from the path or the URL.
        media_type: The default comes from its content and its name.
    """

    source: Any = None
    name: str = ""
    media_type: str = ""
    url: str = ""
    """Its address, if it was given as one. Stepwell never fetches that, but a provider may."""
    data: bytes = b""
    text: str = ""
    """The text that could be extracted from it."""
    ref: str = ""
    """The name under which its thread stores it, which comes from its SHA-256."""
    size: int = 0
    """Its length in bytes."""
    pages: int = 0
    _text_size: int = field(default=0, name="text_size")
    _tokens: int = field(default=0, name="tokens")
    _problem: str = field(default="", name="problem")
    """Why no text could be extracted, or not all of it."""
    _was_image: bool = field(default=False, name="was_image")
    """It was given as an `Image`, and a snapshot gives it back as one."""

    def __post_init__(self) -> None:
        if self.source is not None:
            for name, value in _read(self.source, self.name, self.media_type).items():
                force_setattr(self, name, value)
            force_setattr(self, "source", None)

    def __repr__(self) -> str:
        where = repr(self.url) if self.url else f"<{self.size:,} bytes>"
        return f"File({where}, name={self.name!r}, media_type={self.media_type!r})"

    @property
    def base64(self) -> str:
        """Its bytes, encoded as base64."""
        return b64encode(self.data).decode()

    @property
    def data_url(self) -> str:
        """Its address if it has one, and otherwise a `data:` URL that holds it."""
        return self.url or f"data:{self.media_type};base64,{self.base64}"

    @property
    def _text_ref(self) -> str:
        """It holds the text's size, since the same bytes may give another text when they are sent again."""
        return f"{self.ref}-{self._text_size}-text"

    @property
    def _label(self) -> str:
        facts = [
            self.media_type,
            *([f"{self.pages} page(s)"] if self.pages else []),
            *filter(None, [self.url]),
        ]
        return f"{self.name!r} ({', '.join(facts)})" if self.name else f"({', '.join(facts)})"

    def as_text(self) -> str:
        """What is sent in its place to a model that cannot take it."""
        if not self.text:
            return (
                f"[The file {self._label} is attached, but you cannot be shown it. {self._problem}".strip()
                + "]"
            )
        opening = f"[The text of the file {self._label} follows. {self._problem}".strip()
        return f"{opening}]\n{self.text}\n[The file ends.]"


Attachment = Image | File


def _read(source: Any, name: object, media_type: object) -> dict[str, Any]:
    """This runs where the user makes the `File`, so the path may be gone by the time that it is sent."""
    if not (isinstance(name, str) and isinstance(media_type, str)):
        raise UsageError("A file's `name` and `media_type` must be text.")
    url, data = "", b""
    if isinstance(source, bytes | bytearray | memoryview):
        data = bytes(source)
    elif hasattr(source, "read_bytes"):
        name, data = name or source.name, _read_path(source)
    elif isinstance(source, str) and source[:5].lower() == "data:":
        stated, data = _read_data_url(source)
        media_type = media_type or stated
    elif isinstance(source, str) and source.lower().startswith(("https://", "http://")):
        url, name = source, name or unquote(urlsplit(source).path.rpartition("/")[2])
    else:
        raise UsageError(
            f"File({source!r:.60}) takes a `Path`, bytes, or an https or `data:` URL. A `str` is never a "
            "path, so for a local file write `File(Path(...))`."
        )
    _check_size(len(data))
    name = "".join(x if x.isprintable() else " " for x in name)[-MAX_NAME_CHARACTERS:].strip()
    media_type = media_type.partition(";")[0].strip().lower()
    kind, _, subtype = media_type.partition("/")
    if media_type == UNKNOWN_TYPE or not (kind.isalpha() and _is_token(subtype)):
        suffixes = (x.rpartition(".")[2].lower() for x in (name, urlsplit(url).path))
        media_type = next((MEDIA_TYPES[x] for x in suffixes if x in MEDIA_TYPES), UNKNOWN_TYPE)
    media_type = _type_by_content(data) or media_type
    return {"name": name, "media_type": media_type, "url": url, "data": data, "size": len(data)}


def _is_token(text: str) -> bool:
    return 0 < len(text) < 128 and text.isascii() and all(x.isalnum() or x in "+-._" for x in text)


def _read_path(path: Any) -> bytes:
    try:
        if not path.is_file():
            raise UsageError(f"{str(path)!r} is not a file. Check the path.")
        _check_size(path.stat().st_size)
        return bytes(path.read_bytes())
    except OSError as error:
        raise UsageError(f"{str(path)!r} cannot be read: {error.strerror}.") from None


def _read_data_url(url: str) -> tuple[str, bytes]:
    head, comma, body = url[5:].partition(",")
    try:
        if comma and head.lower().endswith(";base64"):
            digits = "".join((unquote(body) if "%" in body else body).split()).rstrip("=")
            return head, b64decode(digits + "=" * (-len(digits) % 4), altchars="-_", validate=True)
    except ValueError:
        comma = ""
    if not comma:
        raise UsageError("A `data:` URL is damaged. It must be `data:TYPE;base64,` and then valid base64.")
    return head, unquote_to_bytes(body)


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise UsageError(
            f"A file has {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}. Send a part of it."
        )


def _type_by_content(data: bytes) -> str | None:
    """Providers refuse these kinds if they are labelled wrongly."""
    starts = {
        b"%PDF-": "pdf",
        b"\x89PNG\r\n": "png",
        b"\xff\xd8\xff": "jpg",
        b"GIF87a": "gif",
        b"GIF89a": "gif",
    }
    suffix = next((suffix for start, suffix in starts.items() if data.startswith(start)), "")
    if data.startswith(b"RIFF"):
        suffix = {b"WEBP": "webp", b"WAVE": "wav"}.get(data[8:12], "")
    return MEDIA_TYPES.get(suffix)
