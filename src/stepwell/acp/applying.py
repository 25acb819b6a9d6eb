"""`/diff` and `/apply`. Nothing else writes to the editor's files.

A permission request would not do for `/apply`, since an editor may be set to grant those by itself.
"""

import os
import posixpath
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from acp import schema as s

from stepwell.acp import contents, markdown
from stepwell.acp.editor import Editor
from stepwell.acp.folders import Folders, is_same
from stepwell.errors import NotFound, UsageError
from stepwell.kernel.format.messages import File, attachments
from stepwell.runtime.edge import EdgeRuntime

if TYPE_CHECKING:
    from stepwell.workspace import Files

_NO_CHANGES = "The agent has changed no files."


async def show_diff(runtime: EdgeRuntime, editor: Editor, folders: Folders) -> None:
    files, _ = await _work_of_the_agent(runtime, editor.thread)
    if not (files and files.changes()):
        await editor.say(_NO_CHANGES)
        return
    card = s.ToolCallStart(
        tool_call_id=editor.new_id(),
        title=f"{len(files.changes()):,} file(s) changed in the agent's copy",
        kind="edit",
        status="completed",
        content=list(await contents.diffs(files, folders)),
    )
    await editor.send(card)


async def apply(runtime: EdgeRuntime, editor: Editor, folders: Folders, named: str) -> None:
    """`named` is the folder that the person gave, if any."""
    files, left_out = await _work_of_the_agent(runtime, editor.thread)
    target = folders.cwd / os.path.expanduser(named) if named else folders.source  # noqa: PTH111
    if files is None:
        await editor.say(_NO_CHANGES)
    elif target is None:
        await editor.say(
            "Nothing was written, since the agent's files are not known to be a copy of any folder. "
            f"Send `/apply .` to write them to {markdown.span(folders.cwd)}, or name another folder."
        )
    elif not os.path.isdir(target):  # noqa: PTH112
        await editor.say(f"Nothing was written, since there is no folder {markdown.span(target)}.")
    else:
        said = [await _write(files, target)]
        if folders.source is None or not is_same(target, folders.source):
            said.append("The agent's files were not copied from that folder.")
        elif not is_same(target, folders.cwd):
            said.append("That is the folder that the agent's files were copied from, and not this session's.")
        if left_out:
            said.append(f"Your attachments were left out:\n\n{markdown.listing(left_out)}")
        await editor.say("\n\n".join(said))


async def _write(files: "Files", target: Path) -> str:
    from stepwell.workspace import ApplyConflict

    place = markdown.span(target)
    try:
        written = await files.apply(target)
    except ApplyConflict as conflict:
        return (
            f"Nothing was written to {place}, since these have changed there too:\n\n"
            f"{markdown.listing(conflict.paths)}\n\n"
            "Put them back as they were and send `/apply` again, or merge `/diff` by hand."
        )
    if not written:
        return f"Nothing was written, since {place} has all of the agent's changes."
    return f"Applied to {place}:\n\n{markdown.listing(written)}"


async def _work_of_the_agent(runtime: EdgeRuntime, thread: str) -> tuple["Files | None", list[str]]:
    """The thread's files without the attachments that lie as they were put in, and the paths of those.

    A screenshot that was pasted into the chat does not belong in the user's project.
    """
    try:
        files = await runtime.files(thread)
    except NotFound:
        return None, []
    queries, untouched = runtime.queries, set()
    view, exchanges = await queries.thread(thread), await queries.exchanges(thread)
    added = [path for path, how in files.changes().items() if how == "added"]
    for file in {x for each in exchanges for x in attachments(each.request.turns) if isinstance(x, File)}:
        stem, suffix = map(re.escape, posixpath.splitext(posixpath.basename(file.name)))
        for path in filter(re.compile(rf"{stem}(-[0-9]+)?{suffix}").fullmatch, added):
            with suppress(UsageError):  # The agent may have put a link in its place.
                is_alike = files.size(path) == file.size
                if is_alike and await files.read(path) == (await queries.file(view, file.ref)).data:
                    untouched.add(path)
    return files._without(untouched), sorted(untouched)
