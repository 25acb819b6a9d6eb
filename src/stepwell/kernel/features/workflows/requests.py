"""What a workflow's thread takes while it is at work. Text would run the whole graph again."""

from stepwell.kernel.core.feature import Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import State
from stepwell.kernel.features.workflows.records import EventReceived
from stepwell.kernel.features.workflows.state import Graph
from stepwell.kernel.format.mail import Signalled
from stepwell.kernel.format.records import RequestAccepted
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.states import LoopState

MAX_WAITING_EVENTS = 1000
WORKFLOW_IS_BUSY = (
    "The thread's workflow has not finished, and a message would run all of it again. Decide what it waits "
    "for, cancel it, or start the new job on another thread."
)
_OUTCOME_IS_UNKNOWN = (
    "The thread's workflow stopped at a call of unknown outcome, and a message would run all of it again. "
    "Run the thread with `retry_failed=True`, or start the new job on another thread."
)


def has_room_for_signal(unused: int) -> bool:
    return unused < MAX_WAITING_EVENTS


def is_chat(request: RunRequest) -> bool:
    """Whether a request is talk for whoever is at work. A workflow would take that for a new job."""
    is_text = bool(request.turns) or request.messages_already_persisted or request._was_text
    is_text |= isinstance(request.input, str) and request.adapter != "internal"
    return is_text and request.on_busy != "interrupt" and not (request.start_time or request.lineage)


def why_refused(state: State, accepted: RequestAccepted) -> str | None:
    latest = state.run or state.last
    if not (latest and Graph.of(latest).workflow and is_chat(accepted.request)):
        return None
    if state.agent_for(accepted) != latest.request.agent_id:
        return None
    if latest is state.run:
        return WORKFLOW_IS_BUSY
    if accepted.request.continue_run_id:
        return None
    # One that failed on an unknown outcome needs a person, as one that waits does.
    is_unknown = not latest.depends_on_unknown.isdisjoint(state.unknown_outcomes)
    return _OUTCOME_IS_UNKNOWN if latest.state is LoopState.FAILED and is_unknown else None


def on_signalled(scope: Scope, event: Signalled) -> Moves:
    yield EventReceived(event.name, event.value)
