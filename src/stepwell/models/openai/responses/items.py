"""Puts a response's items together.

An item may be sent three times: in deltas, when it is done, and in the final response. A server may leave out
any of the three, and also the ids or the `output_index` that tie them together.
"""

import json
from dataclasses import dataclass, field

from msgspec.structs import replace

from stepwell.kernel.format.messages import Citation, Part, Reasoning, Text, ToolCall
from stepwell.kernel.format.values import as_text
from stepwell.models.openai.reading import citation
from stepwell.models.openai.responses import provider_tools
from stepwell.models.openai.responses.events import Item
from stepwell.models.openai.writing import OWN_CALL_ID
from stepwell.models.wire.pieces import Deltas, Pieces, ends_early
from stepwell.models.wire.transport import UnusableReply

MESSAGE, REASONING, CALL = "message", "reasoning", "function_call"
_KEPT_TYPES = (MESSAGE, REASONING, CALL, *provider_tools.TOOLS_BY_ITEM_TYPE)
_BREAK = "\n\n"


@dataclass(eq=False)
class _Draft:
    item: Item
    index: int | None
    pieces: Pieces
    received: list[str] = field(default_factory=list)
    reasoning_field: str = ""
    section: int | None = None
    is_done: bool = False

    @property
    def ids(self) -> set[str]:
        return _ids(self.item)


def _ids(item: Item) -> set[str]:
    return {each for each in (item.id, item.call_id) if each}


class ItemCollector:
    def __init__(self, deltas: Deltas) -> None:
        self._deltas = deltas
        self._drafts: list[_Draft] = []
        self._open: list[_Draft] = []
        self._call_count = 0
        self._has_text = False
        self.refused = False

    def __bool__(self) -> bool:
        return bool(self._drafts)

    def begin(self, item: Item, index: int | None) -> None:
        if item.type in _KEPT_TYPES:
            self._begin(item, index)

    def add(
        self,
        kind: str,
        piece: str,
        item_id: str | None,
        index: int | None,
        reasoning_field: str,
        section: int | None,
    ) -> None:
        candidates = [draft for draft in reversed(self._open) if draft.item.type == kind]
        draft = _match(candidates, {item_id} if item_id else set(), index) or self._begin(
            Item(kind, item_id), index
        )
        if kind == REASONING:
            draft.reasoning_field = draft.reasoning_field or reasoning_field
            if reasoning_field != draft.reasoning_field:
                return
            if draft.received and section != draft.section:
                piece = _BREAK + piece
            draft.section = section
        self._add(draft, piece)

    def finish(self, item: Item, index: int | None) -> None:
        if item.type not in _KEPT_TYPES:
            return
        draft = _match([each for each in self._open if each.item.type == item.type], _ids(item), index)
        # A server may send a finished item twice. Taking it for a new one would run its tool twice.
        if (
            draft is None
            and _ids(item)
            and any((each.item, each.index) == (item, index) for each in self._drafts)
        ):
            return
        self._finish(draft or self._begin(item, index), item)

    def finish_all(self, output: list[Item]) -> None:
        """Fills in what the stream left out from the final list.

        Items are matched by id, or else by their order.
        """
        known = {id for draft in self._drafts for id in draft.ids}
        listed = {id for item in output for id in _ids(item)}
        unclaimed = list(self._drafts)
        for item in output:
            if item.type not in _KEPT_TYPES:
                continue
            ids = _ids(item) & known
            same = (
                draft
                for draft in unclaimed
                if draft.item.type == item.type and (draft.ids & ids if ids else not draft.ids & listed)
            )
            if draft := next(same, None):
                unclaimed.remove(draft)
            if draft and draft.is_done:
                draft.item.encrypted_content = draft.item.encrypted_content or item.encrypted_content
                if _citations(item, "") and not _citations(draft.item, ""):
                    draft.item.content = item.content
            else:
                self._finish(draft or self._begin(item, None), item)

    def _begin(self, item: Item, index: int | None) -> _Draft:
        if item.type == CALL:
            pieces = Pieces(self._deltas, "arguments", self._call_count, item.name or "")
            self._call_count += 1
        else:
            pieces = Pieces(self._deltas, "text" if item.type == MESSAGE else "reasoning")
        draft = _Draft(item, index, pieces)
        self._drafts.append(draft)
        self._open.append(draft)
        return draft

    def _add(self, draft: _Draft, piece: str) -> None:
        if not piece:
            return
        if draft.item.type == MESSAGE:
            if self._has_text and not draft.received:
                draft.pieces.add(_BREAK)
            self._has_text = True
        draft.received.append(piece)
        draft.pieces.add(piece)

    def _finish(self, draft: _Draft, item: Item) -> None:
        if item.type == CALL:
            item.name = draft.pieces.tool = item.name or draft.pieces.tool
        draft.item, draft.is_done = item, True
        self._open.remove(draft)
        whole, received = self._text_of(draft), "".join(draft.received)
        # The texts are compared in UTF-16, since the deltas may have split a character in two.
        whole_units, received_units = (
            each.encode("utf-16-le", "surrogatepass") for each in (whole, received)
        )
        if whole_units.startswith(received_units):
            self._add(draft, whole_units[len(received_units) :].decode("utf-16-le", "surrogatepass"))
        elif item.type == CALL and whole and not _same_json(whole, draft.pieces.so_far):
            raise UnusableReply("a tool call whose arguments differ from those that it streamed")

    def _text_of(self, draft: _Draft) -> str:
        item = draft.item
        if item.type == CALL:
            return "" if item.arguments is None else as_text(item.arguments)
        if item.type not in (MESSAGE, REASONING):
            return ""
        blocks = item.content if isinstance(item.content, list) else []
        self.refused = self.refused or any(block.refusal for block in blocks)
        if item.type == MESSAGE:
            return (
                item.content
                if isinstance(item.content, str)
                else "".join(block.text or block.refusal or "" for block in blocks)
            )
        draft.reasoning_field = draft.reasoning_field or ("content" if blocks else "summary")
        if draft.reasoning_field == "summary":
            return _BREAK.join(block.text for block in item.summary or () if block.text)
        return "".join(block.text or "" for block in blocks)

    def ends_early(self, at_token_limit: bool) -> bool:
        """Says whether the output was cut off, whatever status the server gave the response."""
        written = [draft for draft in self._drafts if draft.item.type in (MESSAGE, REASONING, CALL)]
        if any(draft.item.status == "incomplete" for draft in written):
            return True
        # Around its own tools a server asks the model several times, and adds up the output.
        at_token_limit = at_token_limit and len(written) == len(self._drafts)
        calls = [draft for draft in self._drafts if draft.item.type == CALL]
        return ends_early(calls[-1].pieces.so_far, at_token_limit) if calls else at_token_limit

    def parts(self, origin: str) -> list[Part]:
        """Returns the message's parts. The model's words stay out of `opaque`, so rules can mask them."""
        parts: list[Part] = []
        has_reasoning = False
        for draft in self._drafts:
            item, text = draft.item, draft.pieces.end()
            if item.type == REASONING:
                has_reasoning = True
                # Until the item is done, its encrypted content may be only the start.
                encrypted = item.encrypted_content if draft.is_done else None
                opaque = {"id": item.id, "encrypted_content": encrypted, "field": draft.reasoning_field}
                parts.append(Reasoning(text, origin, opaque))
            elif item.type == CALL:
                own = {
                    "id": has_reasoning and item.id,
                    OWN_CALL_ID: item.call_id,
                    "namespace": item.namespace,
                }
                kept = {name: value for name, value in own.items() if value}
                parts.append(
                    ToolCall(item.call_id or "", item.name or "", text, origin if kept else "", kept or None)
                )
            elif item.type != MESSAGE:
                parts.append(provider_tools.block(item, origin, draft.is_done))
            elif text:
                # The message's id and phase must be sent back later, and `Text` has no field for them.
                if has_reasoning or item.phase:
                    parts.append(Reasoning("", origin, {"message": {"id": item.id, "phase": item.phase}}))
                parts.append(Text(text, citations=_citations(item, origin)))
        return parts


def _citations(item: Item, origin: str) -> tuple[Citation, ...]:
    blocks = item.content if isinstance(item.content, list) else []
    annotations = [each for block in blocks for each in block.annotations or ()]
    return tuple(replace(found, origin=origin, opaque=x) for x in annotations if (found := citation(x)))


def _match(candidates: list[_Draft], ids: set[str], index: int | None) -> _Draft | None:
    """Returns the draft that agrees best with an item's ids and index, or None if all contradict them."""
    best, best_score = None, -1
    for draft in candidates:
        same_id = bool(ids & draft.ids) if ids and draft.ids else None
        same_index = index == draft.index if index is not None and draft.index is not None else None
        score = 2 * bool(same_id) + bool(same_index)
        if score > best_score and (score or (same_id is None and same_index is None)):
            best, best_score = draft, score
    return best


def _same_json(first: str, second: str) -> bool:
    try:
        return bool(json.loads(first) == json.loads(second))
    except (ValueError, RecursionError):
        return False
