"""How much fits in the window of the model that a run is using."""

from stepwell.kernel.core import counting
from stepwell.kernel.core.state import Run, State

DEFAULT_WINDOW_TOKENS = 128_000
_MOST_RESERVED_TOKENS = 32_000
_MOST_PAGE_TOKENS = 4000


def size(state: State, run: Run) -> int:
    """The size of the window in tokens. An overflow error can lower it, and never raises it."""
    model = state.profile.model(run.model_index)
    declared = (state.profile.windows or {}).get(model, DEFAULT_WINDOW_TOKENS)
    return min(declared, state.learned_windows.get(model, declared), run.guessed_window or declared)


def room(state: State, run: Run) -> int:
    """How many tokens the request may take. The rest of the window is left for the reply."""
    window, settings = size(state, run), state.profile.settings
    reply = min((settings and settings.max_tokens) or 0, window // 2)
    return window - max(reply, min(window // 8, _MOST_RESERVED_TOKENS))


def room_for_turns(state: State, run: Run) -> int:
    """How many tokens the turns may take, as our own estimate counts them."""
    return int(room(state, run) / counting.density(state)) - state.prefix_tokens


def page(state: State, run: Run) -> int:
    """How many tokens may be brought back at a time: few enough not to be spooled again."""
    return max(min(size(state, run) // 10, _MOST_PAGE_TOKENS), 100)


SHORTEST_PART_TOKENS = 150
"""No part is cut shorter than this to make room, unless nothing else helps."""
