"""Files and their changes, in the forms that an editor shows."""

from itertools import islice
from typing import TYPE_CHECKING

from acp import schema as s

from stepwell.acp import markdown
from stepwell.acp.editor import Content, content, text
from stepwell.acp.folders import Folders
from stepwell.errors import NotFound, UnreadableRecord
from stepwell.kernel.format.files import Attachment, Image
from stepwell.runtime.edge import EdgeRuntime

if TYPE_CHECKING:
    from stepwell.workspace import Files

MAX_DIFFS = 100
MAX_DIFF_FILE_BYTES = 1_000_000
MAX_DIFF_CHARACTERS = 10_000_000
MAX_MEDIA_BYTES = 5_000_000

Shown = s.TextContentBlock | s.ImageContentBlock | s.AudioContentBlock


async def diffs(files: "Files", folders: Folders) -> list[Content]:
    """How the files differ from their source. What cannot be shown as a diff is named."""
    changes, room = files.changes(), MAX_DIFF_CHARACTERS
    shown: dict[str, Content] = {}
    for path, how in islice(changes.items(), MAX_DIFFS):
        texts = await files._texts(path, min(MAX_DIFF_FILE_BYTES, room // 2))
        if texts and texts[0] != texts[1] and (place := folders.place(path)):
            old = None if how == "added" else texts[0]
            shown[path] = s.FileEditToolCallContent(path=place, old_text=old, new_text=texts[1])
            room -= sum(map(len, texts))
    # A diff cannot tell a file that was deleted from one that was emptied.
    named = [f"{how}: {path}" for path, how in changes.items() if path not in shown or how == "deleted"]
    return [*shown.values(), *([content(markdown.listing(named))] if named else [])]


async def attachment(runtime: EdgeRuntime, thread: str, given: Attachment) -> Shown:
    """A picture or a recording whole, and of anything else only the name."""
    if given.url:
        head, _, data = given.url.partition(";base64,")
        if head.startswith("data:image/") and data:
            return s.ImageContentBlock(data=data, mime_type=head.removeprefix("data:"))
    if isinstance(given, Image):
        return text(f"Image: {markdown.span(given.url[:200])}")
    kind = given.media_type.partition("/")[0]
    if kind in ("image", "audio") and 0 < given.size <= MAX_MEDIA_BYTES:
        try:
            whole = await runtime.queries.file(await runtime.queries.thread(thread), given.ref)
        except (NotFound, UnreadableRecord):
            return text(f"File, no longer stored: {markdown.span(given.name)}")
        if kind == "image":
            return s.ImageContentBlock(data=whole.base64, mime_type=given.media_type)
        return s.AudioContentBlock(data=whole.base64, mime_type=given.media_type)
    return text(f"File: {markdown.span(given.name or given.media_type)}")
