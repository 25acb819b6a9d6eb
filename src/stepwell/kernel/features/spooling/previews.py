"""Which texts are too large for the window, and what the model is shown of them."""

from stepwell.kernel.core import counting, window
from stepwell.kernel.format.memory import READ_TOOL

SPOOL_BYTES = 50_000
MAX_SPOOL_CHARACTERS = 200_000_000
PREVIEW_TOKENS = 500


def is_large(text: str, window_tokens: int = window.DEFAULT_WINDOW_TOKENS) -> bool:
    if len(text) < 100 or len(text) > SPOOL_BYTES:
        return len(text) > SPOOL_BYTES
    size, most = len(text.encode("utf-8", "replace")), window_tokens / 8
    return size > SPOOL_BYTES or (size * counting.MOST_TOKENS_A_BYTE > most and counting.of_text(text) > most)


def preview(text: str, ref: str, tokens: int = PREVIEW_TOKENS) -> str:
    return (
        f"[This is {len(text):,} characters long, so only its start and end are shown. Read or search all of "
        f"it with {READ_TOOL}, ref {ref!r}.]\n" + counting.fit(text, tokens, "\n[…]\n")
    )
