"""Files as clients send them, and as the protocols give them back."""

import dataclasses
from urllib.parse import quote

from starlette.requests import HTTPConnection

from stepwell.kernel.format.files import UNKNOWN_TYPE, Attachment, File, Image
from stepwell.runtime.streams.presentation import updates as u
from stepwell.server.caller import Caller
from stepwell.server.limits import MAX_INLINE_FILE_BYTES
from stepwell.server.problems import Problem


def from_client(url: str, name: str = "", media_type: str = "") -> File:
    if not url.startswith(("https://", "data:")):
        raise Problem(422, "A file must be an https address, or a `data:` URL.")
    try:
        return File(url, name=name, media_type=media_type)
    except ValueError as error:
        raise Problem(422, f"A file cannot be used. {error}") from None


def is_web_address(url: str | None) -> bool:
    """A page may make a link of it. A `javascript:` URL, say, would run there."""
    return (url or "").lower().startswith(("https://", "http://"))


class Links:
    """Gives each file of a call's result a `url` from which a client can get it."""

    def __init__(self, caller: Caller, connection: HTTPConnection, thread: str) -> None:
        self._caller, self._thread = caller, thread
        mount = f"{connection.url.scheme}://{connection.url.netloc}{connection.scope.get('root_path', '')}"
        self._folder = f"{mount}/v1/threads/{quote(thread, safe='')}/files"

    async def added_to(self, update: u.Update) -> u.Update:
        if not (isinstance(update, u.CallResult) and update.files):
            return update
        files = [await self._linked(each) for each in update.files]
        return dataclasses.replace(update, files=tuple(filter(None, files)))

    async def _linked(self, given: Attachment) -> File | None:
        if isinstance(given, Image):
            if given.url.startswith("data:image/"):
                return File(url=given.url, media_type=given.url[5:].partition(",")[0].partition(";")[0])
            return File(url=given.url, media_type="image/*") if is_web_address(given.url) else None
        url = given.url or f"{self._folder}/{given.ref}"
        # A client sends its history back with each message, so only a small file may be in it whole.
        if not given.url and given.size <= MAX_INLINE_FILE_BYTES:
            queries = self._caller.queries
            url = (await queries.file(await queries.thread(self._thread), given.ref)).data_url
        return File(url=url, name=given.name, media_type=given.media_type or UNKNOWN_TYPE)
