"""How many tokens something takes, without a tokenizer.

The estimate leans high. It is trusted only for what was added since the provider last gave a count.
"""

import string
from operator import mul

from stepwell.kernel.core.state import State
from stepwell.kernel.format.config import Profile
from stepwell.kernel.format.messages import File, Image, Message, Part, ProviderBlock, ToolCall, ToolResult
from stepwell.kernel.format.values import as_text, canonical

IMAGE_TOKENS = 1600
MOST_TOKENS_A_BYTE = 2
_PART_TOKENS = 4
_MOST_HIDDEN_TOKENS = 20_000
"""A larger block holds a file, whose bytes say little. The provider's next count corrects the guess."""
_KINDS = {
    b"a": string.ascii_lowercase.encode(),
    b"A": string.ascii_uppercase.encode(),
    b"0": string.digits.encode(),
    b" ": b" ",
    b"k": bytes(range(0xEA, 0xEE)),  # The first byte of a Korean syllable.
}
_KIND_OF_BYTE = b"".join(
    next((kind for kind, members in _KINDS.items() if byte in members), b".") for byte in range(256)
)
# A change of kind ends a token, which is what makes hashes, ids and base64 dear.
_TOKENS = (
    (b"a", 0.25),
    (b" ", 0.25),
    (b"A", 0.75),
    (b".", 0.75),
    (b"0", 1.0),
    (b"k", 1.5),
    (b" 0", 0.75),
    (b"0a", 1.0),
    (b"aA", 1.0),
)
_PATTERNS, _WEIGHTS = zip(*_TOKENS, strict=True)


def of_text(text: str) -> float:
    """Words run to four letters a token. Digits, punctuation and each byte of other scripts cost far more."""
    kinds = text.encode("utf-8", "replace").translate(_KIND_OF_BYTE)
    return sum(map(mul, map(kinds.count, _PATTERNS), _WEIGHTS), 0.0)


def of_part(part: Part) -> int:
    if isinstance(part, ToolCall):
        return int(of_text(part.name + part.arguments)) + 3 * _PART_TOKENS
    if isinstance(part, ToolResult):
        return int(of_text(part.text)) + _PART_TOKENS + (sum(map(of_part, part.images)) if part.images else 0)
    if isinstance(part, Image):
        return IMAGE_TOKENS
    if isinstance(part, File):
        return part._tokens
    if isinstance(part, ProviderBlock):  # Its own form may hold whole pages, encrypted.
        hidden = min(len(canonical(part.opaque)) // 6, _MOST_HIDDEN_TOKENS)
        return max(int(of_text(part.text)), hidden) + 3 * _PART_TOKENS
    return int(of_text(part.text)) + _PART_TOKENS


def of_message(message: Message) -> int:
    return sum(map(of_part, message.parts))


def of_prefix(profile: Profile, pinned: str) -> int:
    schemas = as_text([profile.tools or (), profile.output_schema or {}])
    return int(of_text(f"{profile.instructions or ''}{pinned}{schemas}"))


def density(state: State) -> float:
    """The provider's last count divided by our estimate of the same request. Some servers count too few."""
    return max(state.reported_tokens / state.estimated_then, 0.25) if state.estimated_then else 1.0


def of_request(state: State, more: int = 0) -> int:
    estimate = state.prefix_tokens + state.turn_tokens + more
    if not state.estimated_then:
        return estimate
    counted = min(estimate, state.estimated_then)
    return int(counted * density(state) + estimate - counted)


def fit(text: str, tokens: float, gap: str = " […] ") -> str:
    """The text, or as much of its head and its tail as takes this many tokens."""
    if len(text) <= 4 * tokens and of_text(text) <= tokens:
        return text
    keep = min(int(4 * tokens), len(text))
    while keep > 0:
        shown = text[: keep - keep // 3] + gap + text[len(text) - keep // 3 :]
        if of_text(shown) <= tokens:
            return shown
        keep = keep * 4 // 5
    return gap.strip()
