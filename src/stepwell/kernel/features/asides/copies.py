"""The copy of a busy thread that an aside runs on."""

from collections.abc import Sequence

from msgspec.structs import replace

from stepwell.kernel.core import counting
from stepwell.kernel.core.state import State
from stepwell.kernel.features.asides.feature import UnreadAsides, told
from stepwell.kernel.features.forks.actions import Fork
from stepwell.kernel.features.forks.feature import fork_of
from stepwell.kernel.features.milestones.state import unpassed
from stepwell.kernel.format import notices
from stepwell.kernel.format.messages import Message, ToolResult
from stepwell.kernel.format.pending import Pending
from stepwell.kernel.format.trees import Lineage
from stepwell.kernel.format.values import as_text

_OPEN = "This call has no result yet."
_ROLE = (
    "[Notice] The work above is not finished, and goes on without you. You are only answering a question on "
    "the side. You can read, but you cannot change, approve or repeat anything."
)
_LISTED_ITEMS = 20
_ITEM_TOKENS = 500


def copy_of(state: State, whole: Sequence[Message], pending: Sequence[Pending]) -> Fork:
    """`pending` has the open items of the thread's whole tree."""
    calls = state.run.calls.values() if state.run else ()
    results = [call.result or ToolResult(call.id, _OPEN) for call in calls]
    if not results and whole and whole[-1].role == "assistant":
        whole = whole[:-1]  # The run has not ended, so a check or a person has yet to pass this answer.
    fork = fork_of(state, [*whole, Message.user(*results)] if results else whole)
    lines = [_ROLE, *map(_describe, pending[:_LISTED_ITEMS])]
    earlier = [told(heard) for heard in UnreadAsides.of(state).heard]
    if locked := [x for phase in unpassed(state, state.active_run) for x in phase.unlocks]:
        above = fork.above or Lineage(root="")
        fork = replace(fork, above=replace(above, locked=(*above.locked, *locked)))
    return replace(fork, messages=(*fork.messages, *earlier, notices.message("\n".join(lines))))


def _describe(item: Pending) -> str:
    """What a hook holds back is left out, and so is the reason for that, which may quote it."""
    said = {"kind": item.kind, "for": item.subject}
    details = {"reason": item.reason, "arguments": item.arguments} if item.call_id else {}
    return f"It waits for a person: {counting.fit(as_text(said | details), _ITEM_TOKENS)}"
