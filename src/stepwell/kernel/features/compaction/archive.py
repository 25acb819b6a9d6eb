"""What leaves the window is archived first, in the same commit, so that it can always be found again."""

from collections.abc import Iterator

from msgspec.structs import replace

from stepwell.kernel.core import counting
from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import State
from stepwell.kernel.features.compaction.actions import ArchivePageOut, DemoteMemory
from stepwell.kernel.features.compaction.state import Compaction, Place, places
from stepwell.kernel.features.files.feature import how_to_read
from stepwell.kernel.features.memory.state import ThreadMemory
from stepwell.kernel.format.memory import DEMOTED, Memory, MemoryOrigin, Page, Stage, Tier
from stepwell.kernel.format.messages import File, Image, Part, Text, ToolCall, ToolResult

PIECE_CHARACTERS = 1200
_AFTER_ANY_PART = 1_000_000
PIECE_TOKENS = 400


def text_of(part: Part) -> str:
    if isinstance(part, Image):
        return "[an image]" if part.url.startswith("data:") else part.url
    if isinstance(part, File):
        return how_to_read(part)
    if isinstance(part, ToolResult):
        return "\n".join([*files_of(part), part.text])
    return part.arguments if isinstance(part, ToolCall) else part.text


def files_of(result: ToolResult) -> list[str]:
    return [how_to_read(each) for each in result.images if isinstance(each, File)]


def labels(state: State) -> dict[tuple[int, int], str]:
    found: dict[tuple[int, int], str] = {}
    names: dict[str, str] = {}
    for place in places(state):
        part = place.part
        if isinstance(part, ToolCall):
            names[part.id] = part.name
            label = f"call {part.name}"
        elif isinstance(part, ToolResult):
            label = f"result of {names.get(part.call_id, 'a call')}"
        else:
            label = "notice" if isinstance(part, Text) and part.notice else place.role
        found[place.turn, place.index] = label
    return found


def _pieces(text: str) -> Iterator[str]:
    """Cut at the end of a line, a sentence or a word, so that a fact is seldom cut in two."""
    start, most = 0, min(PIECE_CHARACTERS, int(PIECE_TOKENS * len(text) / max(counting.of_text(text), 1)))
    while len(text) - start > most > 0:
        low, high = start + most * 2 // 3, start + most
        cuts = (text.rfind(mark, low, high) for mark in ("\n", ". ", "。", " ", ","))
        end = next((cut + 1 for cut in cuts if cut >= 0), high)
        yield text[start:end]
        start = end
    yield text[start:]


def page_out(scope: Scope, leaving: list[Place], stage: Stage, summary: str = "") -> Moves:
    state, names = scope.state, labels(scope.state)
    target = state.profile.memory_scope
    pages: list[Page] = []
    copies: list[Memory] = []
    for place in leaving:
        if place.key in Compaction.of(state).trimmed:
            continue  # It was archived whole when it was trimmed.
        # What was said under another scope, or under none, stays in its thread.
        in_scope = bool(target) and place.turn >= (ThreadMemory.of(state).scoped_from or 0)
        is_said = isinstance(place.part, Text) and not place.part.notice
        is_demoted = in_scope and is_said and not scope.features.is_withheld(state, place.turn)
        tier: Tier = "scope" if is_demoted else "thread"
        # A message that joined the summary's turn comes after all that a turn of that number has held.
        joined_head = Compaction.of(state).summary and place.turn == state.first_turn
        part = place.index + (Compaction.of(state).head_seq * _AFTER_ANY_PART if joined_head else 0)
        for number, piece in enumerate(_pieces(text_of(place.part))):
            label = names[place.turn, place.index]
            pages.append(Page(place.turn, part, number, label, piece, stage, tier, "" if pages else summary))
            if target and is_demoted and piece.strip():
                name = f"{state.nonce}:{place.turn}.{part}.{number}"
                origin: MemoryOrigin = "user" if place.role == "user" else "model"
                said_at = ThreadMemory.of(state).said_since(place.turn)
                copy = Memory(target, name, piece, DEMOTED, origin, said_at, thread=state.thread)
                copies.append(replace(copy, untrusted=state.untrusted_sources) if state.untrusted else copy)
    if pages:
        yield ArchivePageOut(pages[0].turn, stage, summary, tuple(pages), "scope" if copies else "thread")
    if copies:
        yield DemoteMemory(tuple(copies))
