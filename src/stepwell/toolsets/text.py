"""Turns a file's bytes into text. No encoding is guessed, since a wrong guess misreads in silence."""

import codecs
import io
from typing import TextIO

from stepwell.errors import UsageError

# These formats can be all ASCII, and would then pass for text.
_PDF_OR_RTF = ("%PDF-", "{\\rtf")


class NotText(UsageError):
    def __init__(self, label: str) -> None:
        super().__init__(
            f"{label} is not plain text, holds a NUL byte, or is UTF-16 with no byte order mark. "
            "Save it as plain text, in UTF-8."
        )


def text_reader(file: io.BufferedReader) -> TextIO:
    """Reads UTF-8, or UTF-16 that starts with a byte order mark, with `\\n` for every kind of line end."""
    is_utf16 = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return io.TextIOWrapper(file, "utf-16" if is_utf16 else "utf-8-sig")


def decode(data: bytes, label: str) -> str:
    """Reads a whole file as `text_reader` does, or raises an error that calls the file `label`."""
    try:
        text = text_reader(io.BufferedReader(io.BytesIO(data))).read()
    except UnicodeDecodeError as error:
        if error.encoding == "utf-8" and b"\0" in data:
            raise NotText(label) from None
        line = error.object[: error.start].count(b"\n") + 1
        raise UsageError(f"{label}, line {line}: this is not UTF-8. Save it as UTF-8.") from None
    if "\0" in text or text.startswith(_PDF_OR_RTF):
        raise NotText(label)
    # Files that were joined together keep a byte order mark each.
    return text.replace("\ufeff", "")
