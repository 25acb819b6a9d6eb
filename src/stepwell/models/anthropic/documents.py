"""Which files the API takes as documents, and their blocks."""

from stepwell.kernel.format.files import File
from stepwell.kernel.format.values import Json

MAX_DOCUMENT_BYTES = 22_000_000
"""For all the documents of a request. In base64 they leave some room under the API's limit of 32 MB."""
MAX_PAGES = 100
MAX_PAGES_WITH_LARGE_WINDOW = 600
_LARGE_WINDOW_TOKENS = 1_000_000
_PDF = "application/pdf"
_TEXT_TYPES = ("text/", "application/json", "application/xml")


def max_pages(window_tokens: int | None) -> int:
    """The API counts the pages of all the PDFs in a request together."""
    return MAX_PAGES_WITH_LARGE_WINDOW if (window_tokens or 0) >= _LARGE_WINDOW_TOKENS else MAX_PAGES


def is_picture(file: File) -> bool:
    return file.media_type.startswith("image/")


def is_document(file: File) -> bool:
    """Says whether the API takes this kind of file. Its content need not be loaded."""
    if file.media_type == _PDF:
        return file.url.lower().startswith("https://") if file.url else file.size > 0
    # Only `as_text` can tell the model that a text is not whole.
    return file.media_type.startswith(_TEXT_TYPES) and not (file.url or file._problem) and file.size > 0


def source_of(file: File) -> Json:
    """Returns what a document block holds, with a PDF's data still in bytes, or None if there is nothing."""
    if not is_document(file):
        return None
    if file.url:
        return {"type": "url", "url": file.url}
    if file.media_type == _PDF:
        return {"type": "base64", "media_type": _PDF, "data": file.data} if file.data else None
    text = file.text or file.data.decode(errors="replace")
    return {"type": "text", "media_type": "text/plain", "data": text} if text and not text.isspace() else None


def document_block(file: File, *, cites: bool) -> Json:
    if (source := source_of(file)) is None:
        return None
    if source["type"] == "base64":
        source["data"] = file.base64
    title = {"title": file.name} if file.name else {}
    citations = {"citations": {"enabled": True}} if cites else {}
    return {"type": "document", "source": source, **title, **citations}
