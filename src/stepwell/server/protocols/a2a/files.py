"""A thread's files as parts, with their content."""

from contextlib import suppress

from a2a.types import a2a_pb2 as wire

from stepwell.errors import UsageError
from stepwell.kernel.format.files import MAX_FILE_BYTES, Attachment, File, Image
from stepwell.kernel.format.memory import READ_TOOL
from stepwell.runtime.queries import ThreadView
from stepwell.runtime.streams.presentation import updates as u
from stepwell.server.caller import Caller

MAX_FILES = 100
MAX_TOTAL_BYTES = MAX_FILE_BYTES
"""The limits on the content in a task's artifacts, and on that in its history."""


def returned(update: u.Update | None) -> tuple[Attachment, ...]:
    """The files of a call's result. One that the model only looks at again is nothing new."""
    if isinstance(update, u.CallResult) and update.status == "done" and update.tool != READ_TOOL:
        return update.files
    return ()


class Loader:
    """Past the limits, a note stands in each file's place."""

    def __init__(self, caller: Caller, view: ThreadView) -> None:
        self._caller, self._view = caller, view
        self._files_left, self._bytes_left = MAX_FILES, MAX_TOTAL_BYTES

    async def part(self, attachment: Attachment) -> wire.Part:
        file = attachment if isinstance(attachment, File) else _as_file(attachment)
        part = wire.Part(filename=file.name, media_type=file.media_type)
        if file.url:
            part.url = file.url
        elif file.data or not file.size:
            part.raw = file.data
        elif self._files_left and file.size <= self._bytes_left:
            self._files_left, self._bytes_left = self._files_left - 1, self._bytes_left - file.size
            part.raw = (await self._caller.queries.file(self._view, file.ref)).data
        else:
            return wire.Part(text=f"[The file {file.name or file.ref} is left out: the task has too many.]")
        return part


def _as_file(image: Image) -> File:
    """An address need not say which kind of image it has, and a damaged `data:` URL is passed on as it is."""
    with suppress(UsageError):
        if (file := File(image.url)).media_type.startswith("image/"):
            return file
    return File(url=image.url, media_type="image/*")
