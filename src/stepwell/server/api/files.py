"""Downloading the files that came with a thread's messages and results."""

from fastapi import APIRouter
from starlette.responses import Response

from stepwell.server import downloads
from stepwell.server.caller import CurrentCaller
from stepwell.server.problems import Problem

router = APIRouter(prefix="/threads/{thread}", tags=["threads"])


@router.get("/files/{ref}", response_class=Response, responses={200: {"content": {"*/*": {}}}})
async def get_file(caller: CurrentCaller, thread: str, ref: str) -> Response:
    """The content of a file, by the `ref` that one of this thread's records gives.

    It is an attachment, of type `application/octet-stream` unless it is media that can hold no script.
    """
    file = await caller.queries.file(await caller.thread(thread), ref)
    if file.url:
        raise Problem(404, "That file was given as an address, so its content is not here. Use its `url`.")
    return Response(file.data, headers=downloads.headers(file.name, file.media_type))
