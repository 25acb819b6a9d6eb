"""Which files Gemini takes, and the parts that carry them."""

from stepwell.kernel.errors import UsageError
from stepwell.kernel.format.files import Attachment, File, Image
from stepwell.kernel.format.values import Json

MAX_PDF_PAGES = 1000

_PDF = "application/pdf"
_IMAGES = ("image/png", "image/jpeg", "image/webp", "image/gif", "image/heic", "image/heif")
# Stepwell sends the text of these itself, unless it has only their address.
_TEXTS = ("text/plain", "text/markdown", "text/html", "text/csv", "application/json")
_INSIDE_RESULTS = ("image/png", "image/jpeg", "image/webp", _PDF)


def accepts(file: File) -> bool:
    kind = file.media_type
    if kind == _PDF:
        return file.pages <= MAX_PDF_PAGES
    return kind in _IMAGES or kind.startswith(("audio/", "video/")) or (bool(file.url) and kind in _TEXTS)


def media_parts(attachment: Attachment) -> list[dict[str, Json]]:
    """The last part is the file, or the text that stands for it. A file's name goes in a part before it."""
    if isinstance(attachment, Image):
        return [_image(attachment.url)]
    if not (accepts(attachment) and (attachment.url or attachment.data)):
        return [{"text": attachment.as_text()}]
    label = [{"text": f"The file {attachment.name!r}:"}] if attachment.name else []
    return [*label, _part(attachment, attachment.media_type)]


def fits_in_result(part: dict[str, Json]) -> bool:
    """Says whether Gemini 3 takes this part inside a function's response."""
    return part.get("inlineData", {}).get("mimeType") in _INSIDE_RESULTS


def _image(url: str) -> dict[str, Json]:
    try:
        file = File(url)
    except (UsageError, ValueError):
        return {"text": "(an image that could not be read)"}
    if file.media_type in _IMAGES:
        return _part(file, file.media_type)
    # Vertex demands a type, and the address of a picture often does not show one.
    return _part(file, "image/jpeg") if file.url else {"text": "(an image of a type that cannot be shown)"}


def _part(file: File, media_type: str) -> dict[str, Json]:
    if file.url:
        return {"fileData": {"mimeType": media_type, "fileUri": file.url}}
    return {"inlineData": {"mimeType": media_type, "data": file.base64}}
