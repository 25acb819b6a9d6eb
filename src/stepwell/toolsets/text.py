"""From bytes, in whichever encoding an editor chose, to text."""

import codecs
import json
import logging
import re

from stepwell.errors import UsageError

log = logging.getLogger("stepwell")
_WESTERN = re.compile("[\x00-\x7f\xa0À-ÿŒœŠšŽž€£¥¢§©®™°±²µ·«»¿¡ªº\u2013\u2014\u2018-\u201e•…]*")
# Another alphabet, read as Windows-1252, is runs of accented letters, or of them and stray signs.
_OTHER_ALPHABET = re.compile("[À-ÿ]{4}|[^\x00-\x7f\xa0]{5}|[^\x00-\x7f\xa0][{|@^~]")
_CONTROL = re.compile(b"[\x00-\x08]")


class NotText(UsageError):
    def __init__(self, label: str) -> None:
        super().__init__(f"{label} is a binary file, or holds zero bytes. Save it as plain text, in UTF-8.")


def decode(data: bytes, label: str) -> str:
    """With `\\n` for every kind of line end. Errors call the file `label`."""
    if data.startswith((b"%PDF-", b"PK\3\4")):
        raise NotText(label)
    if data.startswith(b"{\\rtf"):
        raise UsageError(f"{label} is a word processor's document. Save it as plain text, in UTF-8.")
    encoding = json.detect_encoding(data)  # Any UTF, by its byte order mark or else by its zero bytes.
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        text = _as_windows_1252(data, label, error)
    if "\0" in text:
        raise NotText(label)
    # Files that were joined keep a byte order mark each.
    return re.sub("(?<!\r)\r+\n|\r", "\n", text.replace("\ufeff", ""))


def _as_windows_1252(data: bytes, label: str, error: UnicodeDecodeError) -> str:
    if _CONTROL.search(data) and error.encoding == "utf-8":
        raise NotText(label)
    line = error.object[: error.start].count(b"\n") + 1
    text = data.decode("cp1252", "replace")
    holds_utf8 = not data.decode("utf-8", "ignore").isascii()
    is_marked = error.encoding != "utf-8" or data.startswith(codecs.BOM_UTF8)
    if is_marked or holds_utf8 or not _WESTERN.fullmatch(text) or _OTHER_ALPHABET.search(text):
        raise UsageError(
            f"{label}, line {line}: this is not UTF-8, and its encoding cannot be told. Save it as UTF-8."
        )
    # Some of its neighbours, such as Czech and Turkish, differ in only a few letters.
    log.warning(
        "%s is not UTF-8, so it is read as Windows-1252, with %r in line %d. Save it as UTF-8.",
        *(label, text[error.start], line),
    )
    return text
