"""Keeps what `Redact` matches out of the things that the server itself makes: ids and digests.

The runtime redacts messages, inputs and decisions. A digest of the original would undo that, since a
short secret in a known text can be found by trying each value.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from stepwell.api.agent import AgentSpec
from stepwell.api.redaction import redactor_of
from stepwell.kernel.format.messages import Message, Text
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.values import as_text, clean, content_digest, digest, storable

_TO_LETTERS = str.maketrans("0123456789", "ghijklmnop")
_TO_DIGITS = str.maketrans("ghijklmnop", "0123456789")


def in_letters(hexadecimal: str) -> str:
    """A run of digits in a digest could be taken for a number that must be redacted."""
    return hexadecimal.translate(_TO_LETTERS)


def in_digits(letters: str) -> str:
    return letters.translate(_TO_DIGITS)


def stand_in(chosen: str) -> str:
    """What is stored in the place of an id that holds a match."""
    return f"id-{in_letters(digest(clean(chosen)))}"


class Redaction:
    """The `Redact`s of some agents. If they have none, it changes nothing."""

    def __init__(self, agents: Iterable[AgentSpec[Any]]) -> None:
        self._redact = redactor_of(agents)
        self.is_used = self._redact is not None

    async def text(self, text: str) -> str:
        if (redact := self._redact) is None:
            return text
        return await redact.run(lambda: redact(text), is_large=len(text) > 10_000)

    async def id(self, chosen: str) -> str:
        return chosen if await self.text(chosen) == chosen else stand_in(chosen)

    async def finds_in_file(self, path: str, data: bytes) -> bool:
        """Content is read only if it is UTF-8."""
        texts = [path]
        with suppress(UnicodeDecodeError):
            texts += [data.decode()] if self.is_used else []
        return any([await self.text(text) != text for text in texts])

    async def fingerprint(self, message: Message) -> str:
        """An edit keeps a message's id, so the id alone cannot tell it from a repeat."""
        return content_digest(storable(await self._message(message)))

    async def digest_of(self, request: RunRequest) -> str:
        """A repeat may have new metadata in its envelope, so that is left out."""
        request = replace(request, _as_sent="", messages=[await self._message(x) for x in request.turns])
        if self.is_used and request.input is not None:
            written = as_text(storable(request.input))
            request = request if (kept := await self.text(written)) == written else request.with_input(kept)
        return content_digest(storable(request))

    async def _message(self, message: Message) -> Message:
        parts = [
            replace(x, text=await self.text(x.text)) if isinstance(x, Text) else x for x in message.parts
        ]
        return replace(message, parts=tuple(parts))
