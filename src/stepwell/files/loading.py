"""Puts the content of files back into messages, for a model or for a caller."""

import asyncio
import logging
from base64 import b64decode
from collections.abc import Callable, Iterable
from functools import lru_cache
from threading import Lock

from msgspec.structs import replace

from stepwell.errors import UnreadableRecord
from stepwell.kernel.format.files import MEDIA_TYPES, Attachment, File, Image
from stepwell.kernel.format.messages import Message, Text, Transcript, attachments, with_attachments
from stepwell.kernel.format.model import ModelRequest
from stepwell.memory import spool
from stepwell.models import Model
from stepwell.stores.protocol import Store

log = logging.getLogger("stepwell")
MAX_CACHED_BYTES = 256_000_000
_DECODED_ON_THE_LOOP_BYTES = 1_000_000
_MISSING = "Its content is not in this thread's store."


async def load(store: Store, thread: str, file: File, *, with_data: bool = True) -> File:
    """The file with its text, and with its data. Raises UnreadableRecord if the thread does not have them."""
    if not file.ref:
        return file  # A model returned it, so it is whole in its record.
    text = await spool.read(store, thread, file._text_ref, 0, file._text_size) if file._text_size else ""
    if file.url or not (with_data and file.size):
        return replace(file, text=text)
    encoded = await spool.read(store, thread, file.ref, 0, (file.size + 2) // 3 * 4)
    is_small = file.size < _DECODED_ON_THE_LOOP_BYTES
    return replace(
        file, text=text, data=b64decode(encoded) if is_small else await asyncio.to_thread(b64decode, encoded)
    )


def _files(messages: Iterable[Message]) -> list[File]:
    return [each for each in attachments(messages) if isinstance(each, File)]


async def for_caller(store: Store, thread: str, messages: list[Message]) -> list[Message]:
    """Each file is whole again, and one that was given as an `Image` is one again."""
    loaded: dict[Attachment, Attachment] = {}
    for file in dict.fromkeys(_files(messages)):
        whole = await load(store, thread, file)
        loaded[file] = Image(whole.data_url) if file._was_image else whole
    return (
        [with_attachments(x, lambda each: loaded.get(each, each)) for x in messages] if loaded else messages
    )


def _takes(model: Model) -> Callable[[File], bool]:
    """A model with no `accepts` method is sent pictures, and the text of everything else."""
    return getattr(model, "accepts", None) or (lambda file: file.media_type.startswith("image/"))


def _why_unread(file: File, *, is_taken: bool) -> str:
    if is_taken:  # A provider can read scanned pages, but hardly a PDF that does not open.
        return file._problem if file.media_type == MEDIA_TYPES["pdf"] and not file.pages else ""
    return file._problem or ("" if file.text else "The model does not take it, and it has no text.")


@lru_cache(maxsize=1024)
def _warn_once(thread: str, ref: str, name: str, problem: str) -> None:
    """Each request sends the file again. `ref` tells apart the files that share a name."""
    log.warning("Thread %r: the model may answer without all of the file %r. %s", thread, name, problem)


async def _form_for(store: Store, thread: str, file: File, model: Model) -> Attachment | Text:
    is_taken = bool(file.url or file.size) and _takes(model)(file)
    try:
        whole = await load(store, thread, file, with_data=is_taken)
    except UnreadableRecord:
        whole, is_taken = replace(file, _problem=_MISSING), False
    if problem := _why_unread(whole, is_taken=is_taken):
        _warn_once(thread, file.ref, file.name or file.media_type, problem)
    if not is_taken:
        return Text(whole.as_text())
    return Image(whole.data_url) if file.media_type.startswith("image/") else whole


class _LoadedTurns:
    """The turns that were loaded lately.

    A model caches the bytes of a turn by its identity, so that must last.
    """

    def __init__(self) -> None:
        self._entries: dict[tuple[int, int], tuple[Message, Model, Message, int]] = {}
        self._size_bytes, self._lock = 0, Lock()

    def get(self, turn: Message, model: Model) -> Message | None:
        with self._lock:
            if entry := self._entries.pop(key := (id(turn), id(model)), None):
                self._entries[key] = entry
        return entry[2] if entry else None

    def put(self, turn: Message, model: Model, loaded: Message, size_bytes: int) -> None:
        with self._lock:  # An entry keeps its turn and its model alive, so that their ids are not used again.
            if (
                self._entries.setdefault((id(turn), id(model)), (turn, model, loaded, size_bytes))[2]
                is loaded
            ):
                self._size_bytes += size_bytes
            while self._size_bytes > MAX_CACHED_BYTES:
                self._size_bytes -= self._entries.pop(next(iter(self._entries)))[3]


_loaded_turns = _LoadedTurns()
_ENTRY_BYTES = 10_000


async def for_model(store: Store, thread: str, request: ModelRequest, model: Model) -> ModelRequest:
    """Each file is in the form that this model takes: whole, as an `Image`, as its text, or as a note."""
    turns = list(request.messages)
    for index, turn in enumerate(turns):
        if not (files := _files([turn])):
            continue
        if (loaded := _loaded_turns.get(turn, model)) is None:
            forms = {file: await _form_for(store, thread, file, model) for file in files}
            loaded = with_attachments(turn, lambda x: forms[x] if isinstance(x, File) else x)  # noqa: B023
            _loaded_turns.put(
                turn, model, loaded, sum(2 * x.size + x._text_size + _ENTRY_BYTES for x in files)
            )
        turns[index] = loaded
    return replace(request, messages=Transcript(turns))
