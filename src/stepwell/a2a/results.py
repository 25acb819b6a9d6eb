"""What a remote agent sent, as a result.

Only JSON passes from a child to its parent. So a file stays in the thread of the step that received it, and
the result has an id by which the rest of the tree can read it.
"""

from collections.abc import Sequence
from typing import Any, cast

from a2a.types import a2a_pb2 as wire

from stepwell.a2a import data
from stepwell.api.context import Context
from stepwell.api.tool import tool
from stepwell.errors import ToolError, UsageError
from stepwell.files.storing import Contents
from stepwell.kernel.format.files import File
from stepwell.kernel.format.values import Json, as_text
from stepwell.runtime.queries.reader import Queries
from stepwell.stores.protocol import Store

INLINE_TEXT_CHARACTERS = 20_000
"""The text of a file is in the result itself, unless it is longer than this."""


def words(parts: Sequence[wire.Part]) -> str:
    """The text and the data of a status message, for a person or a model to read."""
    shown = [as_text(data.of_part(part)) if part.HasField("data") else part.text for part in parts]
    return "\n".join(filter(None, shown))


def of_task(task: wire.Task) -> list[Sequence[wire.Part]]:
    """The parts of each artifact. An agent that makes none has answered in its last message."""
    if task.artifacts:
        return [artifact.parts for artifact in task.artifacts]
    replies = [message.parts for message in task.history if message.role == wire.ROLE_AGENT]
    return [task.status.message.parts] if task.status.message.parts else [*replies[-1:]]


def read(artifacts: Sequence[Sequence[wire.Part]], thread: str) -> tuple[Json, list[File]]:
    """The result, and the files that `thread` must store for it. This blocks while it extracts their text."""
    parts = [part for artifact in artifacts for part in artifact]
    # An artifact that was streamed has a part for each piece.
    text = "\n\n".join(filter(None, ("".join(part.text for part in artifact) for artifact in artifacts)))
    values = [data.of_part(part) for part in parts if part.HasField("data")]
    contents, files, listed = Contents(), list[File](), list[dict[str, Json]]()
    for part in parts:
        about: dict[str, Json] = {"name": part.filename, "media_type": part.media_type}
        if part.HasField("url"):
            listed.append(about | {"url": part.url})
        elif part.HasField("raw"):
            try:
                file = File(part.raw, name=part.filename, media_type=part.media_type)
                listed.append(_describe(file, contents, thread))
                files.append(file)
            except UsageError as error:
                listed.append(about | {"problem": str(error)})
    if not (values or listed):
        return text, files
    if len(values) == 1 and not (text or listed):
        return values[0], files
    return {"text": text, "data": values, "files": listed}, files


def _describe(file: File, contents: Contents, thread: str) -> dict[str, Json]:
    stored = cast("File", contents.take(file))
    about = {"id": f"{thread}/{stored.ref}", "name": stored.name, "media_type": stored.media_type}
    text = contents.texts.get(stored._text_ref, "")
    return {**about, "size": stored.size} | (
        {"text": text} if 0 < len(text) <= INLINE_TEXT_CHARACTERS else {}
    )


@tool(effect="read")
async def read_remote_file(ctx: Context[Any], id: str) -> File:
    """Open a file that a remote agent returned.

    Args:
        id: The file's `id` in that agent's result.
    """
    thread, _, ref = id.rpartition("/")
    queries, lineage = Queries(cast("Store", ctx._store)), ctx._request.lineage
    try:
        view = await queries.thread(thread)
        if view.info.root == (lineage.root if lineage else ctx.thread):
            return await queries.file(view, ref)
    except UsageError:
        pass
    raise ToolError(f"No remote agent of this conversation has returned a file with the id {id!r:.200}.")
