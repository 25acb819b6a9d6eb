"""Takes the content out of files, so that a record holds only a reference to it.

A file is two stored texts of its thread: its bytes in base64, and its extracted text. Both are named after
its hash, so the same file is stored once however often it is sent.
"""

import asyncio
from base64 import b64decode
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from threading import Lock

from msgspec.structs import replace

from stepwell.errors import UsageError
from stepwell.files.extraction.process import Allowance, Extracted
from stepwell.files.extraction.text import extract
from stepwell.kernel.core import counting
from stepwell.kernel.format.files import UNKNOWN_TYPE, Attachment, File, Image
from stepwell.kernel.format.messages import Message, attachments, with_attachments
from stepwell.kernel.format.values import clean
from stepwell.memory import spool
from stepwell.stores.protocol import Batch, Store

INLINE_IMAGE_CHARACTERS = 4096
"""An `Image` with a shorter `data:` URL stays in its record."""
MAX_FILES = 100
MAX_TOTAL_BYTES = 200_000_000
"""The limits on the files of one request, or of one result."""
_PAGE_TOKENS = 1600
"""Providers that take a PDF read each page as a picture, beside its text."""
_UNSEEN_FILE_TOKENS = 4000
_BYTES_FOR_A_TOKEN = {"audio": 500, "video": 1000}
_LABEL_TOKENS = 60
_REMEMBERED_CHARACTERS = 20_000_000


def needs_storing(attachment: object) -> bool:
    if isinstance(attachment, Image):
        url = attachment.url
        return isinstance(url, str) and url.startswith("data:image/") and len(url) > INLINE_IMAGE_CHARACTERS
    return isinstance(attachment, File)


def _as_file(given: Attachment) -> File:
    if isinstance(given, Image):
        return replace(File(given.url), _was_image=True)
    # One that was made by keyword, as in `File(data=...)`, has not been checked and may have no type.
    source = given.url or given.data
    if not source and (given.size or given.text or not given.media_type):
        raise UsageError(
            "A `File` has no content. Make it from a `Path`, bytes or a URL, or take it from a snapshot."
        )
    return File(source, given.name, given.media_type)


class Contents:
    """Gathers the content of files while it turns them into references. Its methods block."""

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        self._size_by_ref: dict[str, int] = {}
        self._allowance = Allowance()

    def take(self, attachment: Attachment) -> Attachment:
        if not needs_storing(attachment):
            return attachment
        file = _as_file(attachment)
        if file.url:
            is_image = file.media_type.startswith("image/")
            tokens = counting.IMAGE_TOKENS if is_image else _UNSEEN_FILE_TOKENS
            return replace(file, ref=f"link-{sha256(file.url.encode()).hexdigest()[:32]}", _tokens=tokens)
        ref = f"file-{sha256(file.data).hexdigest()[:32]}"
        self._count(ref, len(file.data))
        found = _extracted(ref, file, self._allowance)
        self.texts[ref] = file.base64
        stored = replace(
            file,
            data=b"",
            text="",
            ref=ref,
            size=len(file.data),
            pages=found.pages,
            _text_size=len(found.text),
        )
        self.texts[stored._text_ref] = found.text
        self.texts = {name: text for name, text in self.texts.items() if text}
        media_type = "text/plain" if file.media_type == UNKNOWN_TYPE and found.text else file.media_type
        return replace(
            stored,
            media_type=media_type,
            _tokens=_tokens(file, found),
            _problem=found.problem,
        )

    def words(self, taken: File) -> str:
        """All that can be read in a file. A text's source counts, since extraction may leave parts out."""
        is_text = taken.media_type.startswith("text/") or taken.media_type.endswith(("/json", "/xml", "+xml"))
        source = b64decode(self.texts.get(taken.ref, "")).decode(errors="replace") if is_text else ""
        return clean("\n".join([taken.name, self.texts.get(taken._text_ref, ""), source]))

    def _count(self, ref: str, size: int) -> None:
        self._size_by_ref[ref] = size
        if len(self._size_by_ref) > MAX_FILES or sum(self._size_by_ref.values()) > MAX_TOTAL_BYTES:
            raise UsageError(
                f"At most {MAX_FILES} files, of {MAX_TOTAL_BYTES:,} bytes in all, go at once. Send fewer."
            )


def _tokens(file: File, found: Extracted) -> int:
    kind = file.media_type.partition("/")[0]
    if kind == "image":
        return counting.IMAGE_TOKENS
    played = len(file.data) // _BYTES_FOR_A_TOKEN[kind] if kind in _BYTES_FOR_A_TOKEN else 0
    return int(counting.of_text(found.text)) + found.pages * _PAGE_TOKENS + played + _LABEL_TOKENS


_latest: dict[tuple[str, str], Extracted] = {}
_latest_lock = Lock()


def _extracted(ref: str, file: File, allowance: Allowance) -> Extracted:
    """The latest are remembered, since a chat client sends all of its files again with each message."""
    key = ref, file.media_type
    found = _latest.get(key) or extract(file.data, file.media_type, allowance)
    if found.is_worth_retrying:
        return found
    with _latest_lock:
        _latest[key] = found
        while len(_latest) > MAX_FILES or sum(len(x.text) for x in _latest.values()) > _REMEMBERED_CHARACTERS:
            del _latest[next(iter(_latest))]
    return found


async def set_aside(messages: tuple[Message, ...]) -> tuple[tuple[Message, ...], dict[str, str]]:
    """The messages with references in place of their files, and the texts to store by ref."""
    well_formed = [x for x in messages if isinstance(x, Message) and isinstance(x.parts, tuple | list)]
    found = [each for each in attachments(well_formed) if needs_storing(each)]
    if not found or len(well_formed) < len(messages):
        return messages, {}
    contents = Contents()
    # Slow documents must not fill the loop's own pool of threads, on which even opening a connection waits.
    own_thread = ThreadPoolExecutor(1, "stepwell-files")
    try:
        taken = await asyncio.get_running_loop().run_in_executor(
            own_thread, lambda: tuple(with_attachments(x, contents.take) for x in messages)
        )
    finally:
        own_thread.shutdown(wait=False)
    return taken, contents.texts


async def write_ahead(store: Store, thread: str, texts: Iterable[tuple[str, str]], batch: Batch) -> None:
    """Store the texts in commits of their own. They are kept only if `batch` is committed too."""
    await store.commit(Batch(sync=False, new_threads=batch.new_threads, capped=batch.capped))
    for ref, text in texts:
        await spool.write(store, thread, ref, text)
        batch.kept.append((thread, ref))


def text_of(attachment: Attachment, texts: dict[str, str]) -> str:
    """What was extracted from a file, given the texts that are to be stored with it."""
    return texts.get(attachment._text_ref, "") if isinstance(attachment, File) else ""
