"""Leaves out of a request what the server has refused: an image, a file, or another model's signed blocks.

History cannot be changed, so one refused part would otherwise fail every later request of its thread. Only
the server can tell that an image is corrupt or its link dead, or that a signature no longer holds because the
instructions, the tools or an earlier turn have changed.
"""

import re
from collections.abc import Awaitable, Callable, Sequence
from hashlib import blake2b
from itertools import accumulate

from msgspec.structs import replace

from stepwell.kernel.format.codec import encode
from stepwell.kernel.format.files import Attachment, File
from stepwell.kernel.format.messages import (
    Message,
    Reasoning,
    Text,
    ToolCall,
    Transcript,
    with_attachments,
    without_opaque_blocks,
)
from stepwell.kernel.format.model import ModelReply, ModelRequest
from stepwell.kernel.format.values import storable
from stepwell.models.protocol import ModelError
from stepwell.models.wire.encoding import EncodedTurns
from stepwell.models.wire.faults import REFUSED_MEDIA, ServerError

MAX_REMEMBERED_REFUSALS = 10_000
_MAX_STRIPPED_TURNS = 1000
_STATUSES = (400, 413, 415, 422)
_SIGNED = re.compile(
    r"signature|thinking`? block|redacted_thinking|server_tool_use|encrypted[ _]content"
    r"|srvtoolu_|encrypted_index|\.citations\.\d",
    re.I,
)
# OpenAI says these of an earlier call of one of its own tools, at times with the status 404.
_LOST_ITEM = re.compile(r"container.{0,80}(expired|not found)|item with id|without its required", re.I)
_ATTACHMENT = re.compile(
    r"\bimage|_image|media_(download|processing)_failed|unable to download|https urls|\bpdf|document|audio"
    r"|\bfiles?\b|_file\b|\bfile_|mime|multimodal|while downloading|content.{0,3} must be a string"
    r"|cannot fetch content",
    re.I,
)
_TURN_NUMBER = re.compile(r"messages\.(\d{1,6})\.content")
_LEFT_OUT = "(an image that the server refused)"


def _as_text(attachment: Attachment) -> Text:
    return Text(attachment.as_text() if isinstance(attachment, File) else _LEFT_OUT)


def _strip(turn: Message) -> Message:
    """Returns a user's turn with text in place of its attachments, or a model's with nothing that is
    signed."""
    if turn.role == "user":
        return with_attachments(turn, _as_text)
    unsigned = (ToolCall(x.id, x.name, x.arguments) if isinstance(x, ToolCall) else x for x in turn.parts)
    parts = tuple(part for part in unsigned if not isinstance(part, Reasoning))
    return without_opaque_blocks(turn if parts == turn.parts else replace(turn, parts=parts))


_digests: EncodedTurns[Message, None] = EncodedTurns(
    lambda turn, _: blake2b(encode(storable(turn)), digest_size=16).digest(), max_bytes=10_000_000
)


class Refusals:
    """What one model has learned of its server. Its calls share it."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        # The key is the hash of a whole conversation, because the same turn may be acceptable in another
        # thread.
        self._indexes_by_conversation: dict[int, list[int]] = {}
        self._stripped: dict[bytes, Message] = {}

    async def send(
        self, request: ModelRequest, send: Callable[[ModelRequest], Awaitable[ModelReply]]
    ) -> ModelReply:
        """Sends again only when the server blames a part that can be left out, and so at most four times."""
        turns: Sequence[Message] = request.messages
        if self._indexes_by_conversation:
            known = [self._indexes_by_conversation.get(each, ()) for each in _prefix_hashes(request.messages)]
            turns = self._without(turns, [index for indexes in known for index in indexes])
        learned: dict[int, str] = {}
        while True:
            try:
                reply = await send(
                    request if turns is request.messages else replace(request, messages=Transcript(turns))
                )
            except ModelError as error:
                if not (
                    blamed := _blamed(error, turns, has_guessed="an image or a file" in learned.values())
                ):
                    raise
                learned |= blamed
                turns = self._without(turns, list(blamed))
            else:
                if learned:
                    self._remember(request.messages, learned)
                return reply

    def _without(self, turns: Sequence[Message], indexes: list[int]) -> Sequence[Message]:
        """The stripped turns are kept, since an encoder caches a turn by its identity."""
        if not indexes:
            return turns
        if len(self._stripped) > _MAX_STRIPPED_TURNS:
            self._stripped.clear()
        changed = list(turns)
        for index in indexes:
            [key] = _digests.encode([turn := turns[index]], None)
            changed[index] = self._stripped.get(key) or self._stripped.setdefault(key, _strip(turn))
        return changed

    def _remember(self, messages: Sequence[Message], learned: dict[int, str]) -> None:
        if len(self._indexes_by_conversation) >= MAX_REMEMBERED_REFUSALS:
            self._indexes_by_conversation.clear()
        self._indexes_by_conversation.setdefault(_prefix_hashes(messages)[-1], []).extend(learned)
        for what in set(learned.values()):
            self._warn(f"%s refused {what}, so the conversation goes on without it.")


def _prefix_hashes(messages: Sequence[Message]) -> list[int]:
    """Returns the hash of the conversation up to each turn."""
    return list(
        accumulate(_digests.encode(messages, None), lambda before, turn: hash((before, turn)), initial=0)
    )


def _blamed(error: ModelError, turns: Sequence[Message], *, has_guessed: bool) -> dict[int, str]:
    """Returns the turns to strip, each with what it loses."""
    cause = error.__context__
    if not isinstance(cause, ServerError):
        return {}
    is_fatal = error.fault.kind == "fatal"
    is_bad_request = is_fatal and cause.status in _STATUSES
    # A 413 that does not speak of tokens is about bytes, and compacting the text would hardly reduce those.
    has_too_many_bytes = cause.status == 413 and "token" not in cause.body.lower()
    blames_signed = (is_bad_request and _SIGNED.search(cause.body)) or (
        is_fatal and cause.status and _LOST_ITEM.search(cause.body)
    )
    blames_attachment = (
        has_too_many_bytes
        or (is_bad_request and (cause.status == 415 or _ATTACHMENT.search(cause.body)))
        or (is_fatal and REFUSED_MEDIA.search(cause.body))
    )

    def strippable(role: str) -> list[int]:
        return [index for index, turn in enumerate(turns) if turn.role == role and _strip(turn) != turn]

    # All thinking must go, because each signature covers the thinking before it.
    if blames_signed and (indexes := strippable("assistant")):
        return dict.fromkeys(indexes, "earlier thinking")
    if blames_attachment and (indexes := strippable("user")):
        # Unless the error names a turn, the newest is tried first, since the server has accepted the others.
        named = sorted({int(index) for index in _TURN_NUMBER.findall(cause.body)}.intersection(indexes))
        return dict.fromkeys(indexes if has_guessed else named or indexes[-1:], "an image or a file")
    return {}
