"""Takes a leading `<think>` block out of an answer, for a server that does not separate reasoning itself."""

from collections.abc import Callable
from typing import Literal

OPEN, CLOSE = "<think>", "</think>"


class ThinkSplitter:
    """Only a block that opens the reply is reasoning. Anywhere else, the model is writing about the tag."""

    def __init__(self, on_thought: Callable[[str], None], on_text: Callable[[str], None]) -> None:
        self._on_thought, self._on_text = on_thought, on_text
        self._place: Literal["start", "thought", "gap", "answer"] = "start"
        self._held = ""
        """What may turn out to be the start of a tag."""

    def add(self, piece: str) -> None:
        piece, self._held = self._held + piece, ""
        if self._place == "start":
            opening = piece.lstrip()
            if opening.startswith(OPEN):
                self._place, piece = "thought", opening.removeprefix(OPEN)
            elif OPEN.startswith(opening):
                self._held = piece
                return
            else:
                self._place = "answer"
        if self._place == "thought":
            thought, closed, piece = piece.partition(CLOSE)
            if closed:
                self._place = "gap"
            elif (start := thought.rfind("<")) >= 0 and CLOSE.startswith(thought[start:]):
                thought, self._held = thought[:start], thought[start:]
            self._on_thought(thought)
        if self._place == "gap" and (piece := piece.lstrip()):
            self._place = "answer"
        if self._place == "answer":
            self._on_text(piece)

    def end(self) -> None:
        """Passes on what was held back. Anything that is added later belongs to the answer."""
        (self._on_thought if self._place == "thought" else self._on_text)(self._held)
        self._place, self._held = "answer", ""
