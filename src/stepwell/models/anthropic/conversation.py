"""Fits the turns of a request to the rules of the API that span more than one turn.

A server tool's call and its result need each other, a citation needs its source, a reference needs its tool,
and documents share one allowance. Compaction, a cancel or a change of agent can break any of these.
"""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from stepwell.kernel.format.files import Attachment, File
from stepwell.kernel.format.messages import (
    Citation,
    Message,
    Part,
    ProviderBlock,
    Reasoning,
    Text,
    ToolResult,
    with_attachments,
)
from stepwell.kernel.format.values import Json
from stepwell.models.anthropic import documents, server_tools
from stepwell.models.anthropic.citations import Document, Sources
from stepwell.models.anthropic.turns import (
    ORIGIN,
    THINKING_TYPES,
    Form,
    encode_turn,
    has_only_results,
    write_turn,
)
from stepwell.models.wire.encoding import GO_ON, EncodedTurns

_GO_ON = Message.user(GO_ON)
_turns = EncodedTurns(encode_turn)


class Conversation:
    """`offered` names the server tools that the request has, and `deferred` the tools that it defers."""

    def __init__(
        self,
        turns: Sequence[Message],
        form: Form,
        *,
        max_pages: int,
        offered: Collection[str],
        deferred: Collection[str] = (),
    ) -> None:
        self.turns = list(turns)
        self.sources = Sources()
        self.referenced: set[str] = set()
        """The deferred tools that a result in these turns loads."""
        self.container: dict[str, Json] = {}
        """The latest container, as it was first reported."""
        self._has_open_call = False
        self._form, self._offered, self._deferred = form, offered, deferred
        self._pages_left, self._bytes_left = max_pages, documents.MAX_DOCUMENT_BYTES if max_pages else -1
        self._changed: list[int] = []
        dependent = [index for index, turn in enumerate(self.turns) if _depends_on_others(turn)]
        self._sendable_ids = self._paired(dependent)
        for index in dependent:
            self._fit(index)
        if dependent and self._cannot_be_resumed(self.turns[-1]):
            self.turns.append(_GO_ON)

    def encoded(self) -> list[bytes]:
        """A changed turn is a new object in each request, so caching it would only push others out."""
        unchanged = list(self.turns)
        for index in reversed(self._changed):
            del unchanged[index]
        encoded = _turns.encode(unchanged, self._form)
        for index in self._changed:
            encoded.insert(index, encode_turn(self.turns[index], self._form))
        return encoded

    def _paired(self, indexes: list[int]) -> set[str]:
        """Returns the ids of the server tools' calls that can go back in their own form."""
        blocks = [
            (index, block)
            for index in indexes
            for part in self.turns[index].parts
            if (block := server_tools.own_block(part, self._form.origin))
        ]
        results = {server_tools.call_id(x): x for _, x in blocks if server_tools.is_result(x)}
        sendable: set[str] = set()
        for index, call in blocks:
            if not server_tools.is_call(call) or not _has_its_caller(call, sendable):
                continue
            if result := results.get(call_id := server_tools.call_id(call)):
                if self._form.cites or not _is_citable(result):
                    sendable.add(call_id)
            elif self._can_still_run(call, index):
                sendable.add(call_id)
                self._has_open_call = True
        return sendable

    def _can_still_run(self, call: dict[str, Json], index: int) -> bool:
        """The server runs an open call when it gets the paused turn back, or the other calls' results."""
        tool, later = server_tools.tool_of(call), self.turns[index + 1 : index + 3]
        is_offered = tool in self._offered or tool not in server_tools.TYPES
        return is_offered and all(map(has_only_results, later))

    def _cannot_be_resumed(self, last: Message) -> bool:
        """Says whether a paused turn has become plain text, which recent models refuse to continue."""
        blocks = [part for part in last.parts if isinstance(part, ProviderBlock)]
        is_whole = all(server_tools.own_block(part, self._form.origin) for part in blocks)
        return last.role == "assistant" and not (is_whole or self._has_open_call)

    def _fit(self, index: int) -> None:
        turn = self.turns[index]
        fitted = with_attachments(turn, self._attachment) if turn.role == "user" else turn
        parts = tuple(new for part in fitted.parts if (new := self._part(part)) is not None)
        if parts != turn.parts:
            self.turns[index] = replace(turn, parts=parts)
            self._changed.append(index)

    def _attachment(self, file: Attachment) -> Attachment | Text:
        """Earlier documents are served first, so that a new one never changes the prefix."""
        if not isinstance(file, File) or documents.source_of(file) is None:
            return file
        if file.pages > self._pages_left or file.size > self._bytes_left:
            return Text(file.as_text())
        self._pages_left -= file.pages
        self._bytes_left -= file.size
        self.sources.documents.append(Document(file.name or None, file.url or None))
        return file

    def _part(self, part: Part) -> Part | None:
        if isinstance(part, Text) and part.citations:
            return replace(part, citations=tuple(filter(self._may_go_back, part.citations)))
        if isinstance(part, ToolResult) and part.loaded and self._form.references:
            # References cannot share a result with anything else.
            is_bare = not (part.is_error or part.images)
            loaded = tuple(name for name in part.loaded if is_bare and name in self._deferred)
            self.referenced.update(loaded)
            return replace(part, loaded=loaded)
        if block := server_tools.own_block(part, self._form.origin):
            container = block.get(server_tools.CONTAINER)
            if isinstance(container, dict) and container.get("id") != self.container.get("id"):
                self.container = container
            if server_tools.call_id(block) not in self._sendable_ids:
                return ProviderBlock(part.tool, part.text) if isinstance(part, ProviderBlock) else None
            self.sources.note_result(block)
        return part

    def _may_go_back(self, citation: Citation) -> bool:
        """The encoder leaves out those of other origins by itself."""
        if citation.origin != self._form.origin or not isinstance(cited := citation.opaque, dict):
            return True
        is_of_document = self._form.cites and self.sources.document(cited) is not None
        return is_of_document or self.sources.has_search_result(cited)


def write_conversation(turns: Sequence[Message]) -> list[dict[str, Json]]:
    """Returns the turns as they are sent to a Claude at Anthropic that has every server tool."""
    form = Form(ORIGIN, cites=True)
    fitted = Conversation(turns, form, max_pages=documents.MAX_PAGES, offered=server_tools.TYPES)
    return [write_turn(turn, form) for turn in fitted.turns[: len(turns)]]


def _depends_on_others(turn: Message) -> bool:
    for part in turn.parts:
        if isinstance(part, Text):
            if part.citations:
                return True
        elif isinstance(part, ToolResult):
            if part.loaded or part.images:
                return True
        elif isinstance(part, Reasoning):
            if isinstance(part.opaque, dict) and part.opaque.get("type") not in THINKING_TYPES:
                return True
        elif isinstance(part, (File, ProviderBlock)):
            return True
    return False


def _has_its_caller(call: dict[str, Json], sendable_ids: set[str]) -> bool:
    match call:
        case {"caller": {"tool_id": str(caller_id)}}:
            return caller_id in sendable_ids
    return True


def _is_citable(result: dict[str, Json]) -> bool:
    match result:
        case {"content": {"content": {"citations": {"enabled": True}}}}:
            return True
    return False
