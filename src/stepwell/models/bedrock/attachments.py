"""Writes pictures, documents and sound as blocks, within Bedrock's rules on their names, number and size."""

import re
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from stepwell.kernel.errors import UsageError
from stepwell.kernel.format.files import MEDIA_TYPES, Attachment, File, Image
from stepwell.kernel.format.messages import Message, attachments
from stepwell.kernel.format.values import Json
from stepwell.models.bedrock.traits import Traits

MAX_DOCUMENTS = 5
MAX_IMAGES = 20
MAX_DOCUMENT_BYTES = 4_500_000
MAX_IMAGE_BYTES = 3_750_000
MAX_AUDIO_BYTES = 15_000_000
_IMAGES_HIDDEN_AT_ONCE = 5
_MAX_NAME_CHARACTERS = 190

_TEXT_FORMATS = ("txt", "md", "csv", "html")
_DOCUMENTS = {MEDIA_TYPES[each]: each for each in ("pdf", "doc", "docx", "xls", "xlsx", *_TEXT_FORMATS)}
_IMAGES = {MEDIA_TYPES[each]: each for each in ("png", "jpeg", "gif", "webp")}
_AUDIO = {MEDIA_TYPES[each]: each for each in ("mp3", "wav", "ogg", "flac", "aac", "m4a")}


def takes(file: File, traits: Traits) -> bool:
    """A file that is only an address is never taken, since Bedrock fetches nothing from the web."""
    kinds = (
        (_IMAGES, traits.images, MAX_IMAGE_BYTES),
        (_DOCUMENTS, traits.documents, MAX_DOCUMENT_BYTES),
        (_AUDIO, traits.audio, MAX_AUDIO_BYTES),
    )
    return any(
        file.media_type in formats and is_taken and 0 < file.size <= limit_bytes
        for formats, is_taken, limit_bytes in kinds
    )


def is_picture(attachment: Attachment) -> bool:
    return isinstance(attachment, Image) or attachment.media_type.startswith("image/")


def _is_document(file: File, traits: Traits) -> bool:
    return file.media_type in _DOCUMENTS and bool(file.data) and takes(file, traits)


class Share(NamedTuple):
    """One turn's share of what a request may hold."""

    document_names: tuple[str, ...] = ()
    """The names of its first documents. Any further ones are sent as text."""
    hidden_images: int = 0
    """How many of its first pictures are left out."""


class Allotment(NamedTuple):
    shares: dict[int, Share]
    """By the turn's index."""
    file_names: dict[str, str]
    """By the name that the document is sent under."""


def allot(turns: Sequence[Message], traits: Traits) -> Allotment:
    """Divides a request's documents and pictures among its turns.

    The first documents are sent whole, so that earlier turns do not change, and later ones as their text. A
    picture has no text, so there the oldest give way, several at once so that the cache is lost less often.
    """
    found = {
        index: attached
        for index, turn in enumerate(turns)
        if turn.role == "user" and (attached := list(attachments([turn])))
    }
    excess = max(sum(is_picture(each) for attached in found.values() for each in attached) - MAX_IMAGES, 0)
    to_hide = excess + -excess % _IMAGES_HIDDEN_AT_ONCE
    allotment = Allotment({}, {})
    for index, attached in found.items():
        names = []
        for file in attached:
            has_room = len(allotment.file_names) < MAX_DOCUMENTS
            if has_room and isinstance(file, File) and _is_document(file, traits):
                names.append(name := _unused_name(file.name, allotment.file_names))
                allotment.file_names[name] = file.name or name
        hidden = min(to_hide, sum(map(is_picture, attached)))
        to_hide -= hidden
        allotment.shares[index] = Share(tuple(names), hidden)
    return allotment


def _unused_name(file_name: str, used: dict[str, str]) -> str:
    words = re.sub(r"[^a-zA-Z0-9()\[\]-]+", " ", file_name.rpartition(".")[0] or file_name)
    stem = words[:_MAX_NAME_CHARACTERS].strip() or "document"
    taken = {name.lower() for name in used}
    names = (stem if number == 1 else f"{stem} ({number})" for number in count(1))
    return next(name for name in names if name.lower() not in taken)


class AttachmentWriter:
    """Writes the attachments of one turn. They must be given to it in order."""

    def __init__(self, traits: Traits, share: Share) -> None:
        self._traits = traits
        self._names = list(share.document_names)
        self._images_to_hide = share.hidden_images

    def blocks(self, attachment: Attachment) -> list[Json]:
        if isinstance(attachment, Image) or is_picture(attachment):
            return [self._picture(attachment)]
        if self._names and _is_document(attachment, self._traits):
            # A document needs a text in its turn, and a cache point may not come straight after one.
            label = f"[The document above is the file {attachment.name or self._names[0]!r}.]"
            return [self._document(attachment, self._names.pop(0)), {"text": label}]
        if attachment.media_type in _AUDIO and attachment.data and takes(attachment, self._traits):
            return [{"audio": _with_bytes(attachment, _AUDIO)}]
        return [{"text": attachment.as_text()}]

    def _picture(self, picture: Attachment) -> Json:
        if self._images_to_hide:
            self._images_to_hide -= 1
            return {"text": f"(an earlier image, left out since only {MAX_IMAGES} can be sent at once)"}
        try:
            file = picture if isinstance(picture, File) else File(picture.url)
        except UsageError:
            return {"text": "(an image that cannot be read)"}
        if file.data and takes(file, self._traits):
            return {"image": _with_bytes(file, _IMAGES)}
        return {"text": file.as_text()}

    def _document(self, file: File, name: str) -> Json:
        document = {"name": name, **_with_bytes(file, _DOCUMENTS)}
        # Only a PDF or a plain text can be cited, and Claude sees a PDF's pictures only if it may cite it.
        if self._traits.citations and document["format"] in ("pdf", *_TEXT_FORMATS):
            document["citations"] = {"enabled": True}
            if document["format"] != "pdf":
                text = file.text or file.data.decode(errors="replace")
                document |= {"format": "txt", "source": {"text": text}}
        return {"document": document}


def _with_bytes(file: File, formats: dict[str, str]) -> dict[str, Json]:
    return {"format": formats[file.media_type], "source": {"bytes": file.base64}}
