"""Which tools are found by searching, and which of those the thread has loaded."""

from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

from stepwell.kernel.core.feature import Feature
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.slices import Slice
from stepwell.kernel.core.state import State
from stepwell.kernel.format.config import ToolSpec
from stepwell.kernel.format.records import CallEnded, MessagesAdded
from stepwell.kernel.loop.setup import FOUND

MAX_SHOWN_TOOLS = 100
"""With more than this, tools are searched for. OpenAI refuses a request with more than 128."""
MAX_ALWAYS_SHOWN = 60
MAX_LOADED = 60
"""Past this, the tool that was found longest ago is put away, and can be found again."""


def searchable(
    specs: Sequence[ToolSpec],
    wanted: bool | Sequence[str] | None,
    from_toolsets: Collection[str],
    others: int,
) -> set[str]:
    """The names of the tools to search for. `others` counts the tools that the request itself brings."""
    names = {x.schema.name for x in specs if x.offered == "always" and x.role in (None, "child", "handoff")}
    if isinstance(wanted, bool):
        return names if wanted else set()
    chosen = {name for name in names if any(fnmatchcase(name, pattern) for pattern in wanted or ())}
    if not chosen and len(specs) + others <= MAX_SHOWN_TOOLS:
        return chosen
    # The agent's own functions are likelier to be needed than a toolset's, so they stay for longest.
    for more in (names.intersection(from_toolsets), names):
        if len(specs) + others - len(chosen) > MAX_ALWAYS_SHOWN:
            chosen |= more
    return chosen


class LoadedTools(Slice):
    names: list[str] = []


def _load(state: State, names: Sequence[str]) -> None:
    loaded = LoadedTools.of(state)
    everything = list(dict.fromkeys([*loaded.names, *names]))
    surplus = [name for name in everything if name not in names][: max(len(everything) - MAX_LOADED, 0)]
    loaded.names = [name for name in everything if name not in surplus]


def call_ended(state: State, record: CallEnded) -> None:
    if record.loaded:
        _load(state, record.loaded)


def messages_added(state: State, record: MessagesAdded) -> None:
    for result in (result for message in record.messages for result in message.results if result.loaded):
        _load(state, result.loaded)


class ToolSearch(Feature[Scope]):
    folds = {CallEnded: call_ended, MessagesAdded: messages_added}

    def is_used(self, state: State) -> bool:
        return bool(state.profile.searchable or LoadedTools.peek(state))

    def tool_conditions(self, state: State) -> Iterable[str]:
        return [FOUND + name for name in LoadedTools.of(state).names]
