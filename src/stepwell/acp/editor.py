"""The editor, as one session speaks to it."""

from itertools import count
from typing import Any
from uuid import uuid4

from acp import schema as s
from acp.core import AgentSideConnection

from stepwell.kernel.format.values import clean

Content = s.ContentToolCallContent | s.FileEditToolCallContent


def text(markdown: str) -> s.TextContentBlock:
    return s.TextContentBlock(text=clean(markdown))


def content(markdown: str) -> s.ContentToolCallContent:
    return s.ContentToolCallContent(content=text(markdown))


class Editor:
    def __init__(self, connection: AgentSideConnection, thread: str, *, has_forms: bool) -> None:
        self.connection, self.thread, self.has_forms = connection, thread, has_forms
        self._prefix, self._numbers = uuid4().hex[:8], count(1)

    def new_id(self) -> str:
        """An id for something that the journal does not hold. No earlier process has used it."""
        return f"{self._prefix}-{next(self._numbers)}"

    async def send(self, update: Any) -> None:
        await self.connection.session_update(self.thread, update)

    async def say(self, markdown: str) -> None:
        """A message of our own. The blank lines are for editors that join it to its neighbours."""
        await self.send(s.AgentMessageChunk(content=text(f"\n\n{markdown}\n\n"), message_id=self.new_id()))
