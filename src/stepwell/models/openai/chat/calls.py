"""Puts tool calls together from their deltas.

No one field tells calls apart: servers leave out `index`, or always send 0; send blank ids, one id for
all calls, or a new id on each delta; and send the name once, in pieces, or every time.
"""

import json
from dataclasses import dataclass, field

from stepwell.kernel.format.messages import ToolCall
from stepwell.kernel.format.values import Json
from stepwell.models.openai.chat.chunks import CallDelta, Function
from stepwell.models.openai.writing import OWN_CALL_ID
from stepwell.models.wire.pieces import Deltas, Pieces, ends_early


@dataclass
class _Draft:
    streamed: Pieces
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extra_content: Json = None

    @property
    def arguments(self) -> str:
        return "".join(self.pieces)

    @property
    def is_whole(self) -> bool:
        # Checking the last piece first avoids parsing a long call again for each delta.
        if not self.pieces or self.pieces[-1].rstrip()[-1:] not in ("}", ""):
            return False
        try:
            json.loads(self.arguments)
        except (ValueError, RecursionError):
            return False
        return True


class CallCollector:
    def __init__(self, deltas: Deltas) -> None:
        self._deltas = deltas
        self._drafts: list[_Draft] = []
        self._by_index: dict[int, _Draft] = {}
        self._by_id: dict[str, _Draft] = {}

    def add(self, delta: CallDelta) -> None:
        function = delta.function or Function()
        id, name, piece = delta.id or "", function.name or "", function.arguments
        if not isinstance(piece, str):
            piece = "" if piece is None else json.dumps(piece, ensure_ascii=False)
        if not (id or name or piece or delta.extra_content):
            return
        draft = self._draft_to_continue(delta.index, id, name)
        if draft and id and (id, name, piece) == (draft.id, draft.name, draft.arguments) and draft.is_whole:
            # This repeats the call that was just streamed. Taking it for a new call would run the tool twice.
            return
        if draft is None or _starts_another(draft, id, name, piece):
            draft = _Draft(Pieces(self._deltas, "arguments", len(self._drafts)))
            self._drafts.append(draft)
        if delta.index is not None:
            self._by_index[delta.index] = draft
        if id and not draft.id:
            draft.id, self._by_id[id] = id, draft
        if name != draft.name:
            draft.name += name
            draft.streamed.tool = draft.name
        if piece:
            draft.pieces.append(piece)
            draft.streamed.add(piece)
        draft.extra_content = delta.extra_content or draft.extra_content

    def _draft_to_continue(self, index: int | None, id: str, name: str) -> _Draft | None:
        """Returns the call that a delta most likely continues, or None if it clearly starts a new one."""
        if index is not None and index not in self._by_index and (name or (id and id not in self._by_id)):
            return None
        by_index = None if index is None else self._by_index.get(index)
        if by_index and (not id or by_index.id == id):
            return by_index
        return self._by_id.get(id) or by_index or (self._drafts[-1] if self._drafts else None)

    def calls(self, origin: str) -> list[ToolCall]:
        calls = []
        for draft in self._drafts:
            opaque = dict(draft.extra_content) if isinstance(draft.extra_content, dict) else {}
            if draft.id:
                opaque[OWN_CALL_ID] = draft.id
            calls.append(
                ToolCall(draft.id, draft.name, draft.streamed.end(), origin if opaque else "", opaque or None)
            )
        return calls

    def ends_early(self, at_token_limit: bool) -> bool:
        return bool(self._drafts) and ends_early(self._drafts[-1].arguments, at_token_limit)


def _starts_another(draft: _Draft, id: str, name: str, piece: str) -> bool:
    if not draft.name:
        return False
    new_id = bool(id and draft.id and id != draft.id)
    opens = piece.lstrip().startswith("{")
    if not name:
        return new_id and (opens or not piece) and draft.is_whole
    if name != draft.name:
        continues_name = bool(draft.id) and not id and not draft.pieces
        return not continues_name
    if new_id and not piece:
        return True
    if opens:
        return draft.is_whole or (new_id and not draft.pieces)
    return False
