"""Decides how a file is read. Its content counts for more than its type, which clients often get wrong."""

from stepwell.errors import UsageError
from stepwell.files.extraction.process import Allowance, Extracted, read_document
from stepwell.kernel.format.files import MEDIA_TYPES
from stepwell.toolsets.text import NotText, decode

_ZIP = b"PK\3\4"
_OLD_OFFICE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_ENCRYPTED_OFFICE = "EncryptedPackage".encode("utf-16-le")
"""An Office file with a password is kept in the old container, under this name."""
_HTML_TYPES = (MEDIA_TYPES["html"], "application/xhtml+xml")


def extract(data: bytes, media_type: str, allowance: Allowance) -> Extracted:
    """This blocks, and it never raises."""
    if media_type.startswith(("image/", "audio/", "video/")):
        return Extracted()
    if not data:
        return Extracted(problem="It is empty.")
    if media_type == MEDIA_TYPES["pdf"]:
        return read_document("pdf", data, allowance)
    if data.startswith(_ZIP):
        return read_document("zip", data, allowance)
    if data.startswith(_OLD_OFFICE):
        return _of_old_office(data, media_type, allowance)
    if media_type in _HTML_TYPES:
        return _of_html(data, media_type, allowance)
    return _of_plain_text(data, media_type)


def _of_old_office(data: bytes, media_type: str, allowance: Allowance) -> Extracted:
    if _ENCRYPTED_OFFICE in data:
        return Extracted(problem="It needs a password.")
    if media_type == MEDIA_TYPES["xls"]:
        return read_document("excel", data, allowance)
    return Extracted(problem="It is in an old Office format. Save it as .docx, .xlsx, .pptx or PDF.")


def _of_html(data: bytes, media_type: str, allowance: Allowance) -> Extracted:
    """A model can read a page's source too, so that is better than a note alone."""
    found = read_document("html", data, allowance)
    if found.text or not (source := _of_plain_text(data, media_type).text):
        return found
    return found._replace(text=source, problem=f"{found.problem} So this is its HTML source.")


def _of_plain_text(data: bytes, media_type: str) -> Extracted:
    try:
        text = decode(data, "Its content")
    except UsageError as error:
        if isinstance(error, NotText) and not media_type.startswith("text/"):
            return Extracted(problem="No text can be read from a file of this kind.")
        return Extracted(problem=str(error))
    return Extracted(text, problem="" if text else "It is empty.")
