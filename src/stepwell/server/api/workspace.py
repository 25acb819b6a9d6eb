"""A thread's workspace. It holds the host's files, so the right to read the thread is not enough.

A file is named in the query and not in the path, where servers and proxies would change an odd name.
"""

import asyncio
from bisect import bisect_right
from typing import TYPE_CHECKING, Annotated
from urllib.parse import parse_qsl, quote, unquote

from fastapi import APIRouter, Query, Request
from starlette.responses import Response

from stepwell.errors import NotFound
from stepwell.kernel.format.files import UNKNOWN_TYPE
from stepwell.kernel.format.values import Json
from stepwell.runtime.queries import ThreadInfo
from stepwell.server import downloads, gate
from stepwell.server.api.common import Limit
from stepwell.server.api.schemas import Page, Uploaded, WorkspaceFiles, WorkspaceStep
from stepwell.server.caller import SLASH, Caller, CurrentCaller
from stepwell.server.problems import Problem

if TYPE_CHECKING:
    from stepwell.workspace import Files

router = APIRouter(prefix="/threads/{thread}/workspace", tags=["workspace"])
At = Annotated[str | None, Query(description="A cursor. By default the thread's end.")]
Since = Annotated[str | None, Query(description="A cursor to compare with. By default the source.")]
FilePath = Annotated[str, Query(description="Relative to the workspace's top. Its bytes need not be UTF-8.")]
_FILE_AS_BODY = {"content": {UNKNOWN_TYPE: {"schema": {"type": "string", "format": "binary"}}}}
_DIFF_TYPE = "text/x-diff"


@router.get("/files", response_model=WorkspaceFiles)
async def list_workspace_files(
    caller: CurrentCaller,
    request: Request,
    thread: str,
    at: At = None,
    since: Since = None,
    changed: Annotated[bool, Query(description="Only what was added, changed or deleted.")] = False,
    after: str | None = None,
    limit: Limit = 200,
) -> Json:
    """Its files and links, and those that were deleted, sorted by path."""
    view = await caller.thread(thread, "download")
    name, at = view.info.id, at or await caller.queries.last_cursor(view)
    files, earlier = await _versions(caller, name, at, since)
    changes = await asyncio.to_thread(files.changes, earlier)
    paths = await asyncio.to_thread(lambda: sorted({*changes, *(() if changed else files.paths)}))
    start = bisect_right(paths, unquote(after or "", errors="surrogateescape"))
    page = paths[start : start + limit]
    route = f"{quote(request.scope.get('root_path', ''))}/v1/threads/{quote(name, safe='')}/workspace/file"

    def item(path: str) -> Json:
        change, target = changes.get(path), files.link_target(path)
        is_file = change != "deleted" and target is None
        return {
            "path": _readable(path),
            "change": change,
            "size": files.size(path) if is_file else None,
            "link_target": target and _readable(target),
            "url": f"{route}?path={_quoted(path)}&at={at}" if is_file else None,
        }

    has_more = start + limit < len(paths)
    return {"items": list(map(item, page)), "next": _quoted(page[-1]) if has_more else None, "at": at}


@router.get("/steps", response_model=Page[WorkspaceStep])
async def list_workspace_steps(
    caller: CurrentCaller,
    thread: str,
    after: Annotated[str, Query(pattern="^[0-9]{1,9}$")] | None = None,
    limit: Limit = 50,
) -> Json:
    """The steps that changed its files, newest first. A page may be short, and only `next` tells the last."""
    view = await caller.thread(thread, "download")
    steps, last = await caller.queries.steps_on_files(view, None if after is None else int(after), limit)
    return {"items": [step._asdict() for step in steps], "next": None if last is None else str(last)}


@router.get("/diff", response_class=Response, responses={200: {"content": {_DIFF_TYPE: {}}}})
async def get_workspace_diff(
    caller: CurrentCaller, thread: str, at: At = None, since: Since = None
) -> Response:
    """A unified diff, as git writes one. Of a binary or a large file it says only that it differs."""
    files, earlier = await _versions(caller, (await caller.thread(thread, "download")).info.id, at, since)
    headers = downloads.headers("changes.diff", _DIFF_TYPE) | {"Content-Type": f"{_DIFF_TYPE}; charset=utf-8"}
    return Response(await files.diff(earlier), headers=headers)


@router.get("/file", response_class=Response, responses={200: {"content": {"*/*": {}}}})
async def download_workspace_file(
    caller: CurrentCaller, request: Request, thread: str, path: FilePath, at: At = None
) -> Response:
    """The content of a file. A link is followed, as long as it stays in the workspace."""
    files = await caller.runtime.files((await caller.thread(thread, "download")).info.id, at)
    path = _exact_path(request)
    try:
        size = files.size(path)
    except NotFound:
        raise Problem(404, f"The workspace has no file {path!r}. List those that it has.") from None
    return await downloads.streamed(caller.server, path, size, files.stream(path))


@router.put("/file", response_model=Uploaded, openapi_extra={"requestBody": _FILE_AS_BODY})
async def upload_workspace_file(
    caller: CurrentCaller,
    request: Request,
    thread: str,
    path: FilePath,
    agent: Annotated[str | None, Query(description="If there is no such thread, start one for it.")] = None,
) -> Json:
    """The body is the file, which replaces any at that path. It is durable when this answers.

    It starts no run, and the model is told at its next turn. If a call that is under way changes the same
    file, that call's version is kept as `NAME.conflict`. A rewind keeps uploads.
    """
    await _destination(caller, thread, agent)  # A refusal does not wait for the body.
    is_form = request.headers.get("content-type", "").lower().startswith("multipart/")
    if is_form or request.headers.get("content-encoding", "identity").lower() != "identity":
        raise Problem(415, "The body must be the file itself, in no form and with no `Content-Encoding`.")
    data = await gate.read_body(request)
    name, agent = await _destination(caller, thread, agent)  # The id may name another thread by now.
    redaction = caller.server.redaction_of(agent or (await caller.queries.thread(name)).info.agent)
    if await redaction.finds_in_file(_readable(_exact_path(request)), data):
        raise Problem(422, "The file or its path holds what this agent must not store. Take that out first.")
    path = await caller.runtime.upload(
        name, _exact_path(request), data, agent=agent, owner=caller.owner, caps=caller.server.caps
    )
    return {"thread": name, "path": _readable(path)}


async def _destination(caller: Caller, thread: str, agent: str | None) -> tuple[str, str | None]:
    """The stored id of the thread that an upload goes to, and its agent if it has yet to be made."""
    if agent is not None and await caller.find(thread) is None:
        chosen = await caller.new_id(thread.replace(SLASH, "/"))
        new = ThreadInfo(id=chosen, owner=caller.owner, agent=caller.agent(agent).name)
        if await caller.queries.find_thread(new.id) is None:
            if not await caller.may("read", new):
                raise Problem(403, f"{caller.principal.id!r} lacks the right 'read' on this thread.")
            await caller.require("run", new)
            await caller.require("upload", new)
            return new.id, new.agent
    return (await caller.thread(thread, "upload")).info.id, None


async def _versions(
    caller: Caller, thread: str, at: str | None, since: str | None
) -> tuple["Files", "Files | None"]:
    earlier = await caller.runtime.files(thread, since) if since else None
    return await caller.runtime.files(thread, at), earlier


def _exact_path(request: Request) -> str:
    """The framework's own reading of the query loses the bytes that are not UTF-8."""
    query: str = request.scope["query_string"].decode("latin-1")
    return (
        dict(parse_qsl(query, encoding="latin-1"))["path"].encode("latin-1").decode(errors="surrogateescape")
    )


def _quoted(path: str) -> str:
    return quote(path, errors="surrogateescape")


def _readable(path: str) -> str:
    """JSON can hold only Unicode."""
    return path.encode(errors="surrogateescape").decode(errors="replace")
