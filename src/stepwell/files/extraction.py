"""The text of a file, for a model that cannot take the file itself. It blocks, and it never raises."""

import io
from typing import NamedTuple

from stepwell.errors import UsageError
from stepwell.kernel.format.values import clean
from stepwell.toolsets.text import NotText, decode


class Extracted(NamedTuple):
    text: str = ""
    pages: int = 0
    problem: str = ""
    """A sentence for the model that says why there is no text, or not all of it."""


def extract(data: bytes, media_type: str) -> Extracted:
    if media_type.startswith(("image/", "audio/", "video/")):
        return Extracted()
    if media_type == "application/pdf":
        return _of_pdf(data)
    try:
        return Extracted(decode(data, "It"), problem="" if data else "It is empty.")
    except NotText:
        return Extracted(problem="No text can be read from a file of this kind.")
    except UsageError as error:
        return Extracted(problem=str(error))


def _of_pdf(data: bytes) -> Extracted:
    import pypdf

    try:
        pages = [page.extract_text() for page in pypdf.PdfReader(io.BytesIO(data)).pages]
    except Exception:
        return Extracted(problem="It is damaged, or needs a password.")
    if not any(page.strip() for page in pages):
        return Extracted("", len(pages), "It has no text, as if it were scanned.")
    return Extracted(clean("\n".join(f"[Page {n}]\n{page}" for n, page in enumerate(pages, 1))), len(pages))
