"""Downloading a thread's files. Anyone may have written one, so none is ever served as a page."""

import re
from urllib.parse import quote

from fastapi import APIRouter
from starlette.responses import Response

from stepwell.kernel.format.files import MEDIA_TYPES, UNKNOWN_TYPE, File
from stepwell.server.caller import CurrentCaller
from stepwell.server.problems import Problem

router = APIRouter(prefix="/threads/{thread}", tags=["threads"])
_PASSIVE_TYPES = {x for x in MEDIA_TYPES.values() if x.startswith(("image/", "audio/", "video/"))}
"""A page can show or play these, and they hold no script."""
_UNSAFE_IN_A_NAME = re.compile(r"[^\w .()+,-]")


@router.get("/files/{ref}", response_class=Response, responses={200: {"content": {"*/*": {}}}})
async def get_file(caller: CurrentCaller, thread: str, ref: str) -> Response:
    """The content of a file, by the `ref` that one of this thread's records gives."""
    file = await caller.queries.file(await caller.thread(thread), ref)
    if file.url:
        raise Problem(404, "That file was given as an address, so its content is not here. Use its `url`.")
    name = _safe_name(file)
    plain = re.sub(r"[^ -~]", "_", name)
    headers = {
        "Content-Disposition": f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name)}",
        "Content-Security-Policy": "default-src 'none'; sandbox; frame-ancestors 'none'",
    }
    media_type = file.media_type if file.media_type in _PASSIVE_TYPES else UNKNOWN_TYPE
    return Response(file.data, headers=headers, media_type=media_type)


def _safe_name(file: File) -> str:
    """It has no folder, no leading dot, and no character that a header or a file system treats specially."""
    name = _UNSAFE_IN_A_NAME.sub("_", re.split(r"[/\\]", file.name)[-1]).strip(" .")
    suffix = next((f".{suffix}" for suffix, kind in MEDIA_TYPES.items() if kind == file.media_type), "")
    return name or f"file{suffix}"
