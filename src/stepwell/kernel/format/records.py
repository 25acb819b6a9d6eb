"""The records that the loop and its calls write. `kernel.records` has these, and those of each feature."""

from typing import TYPE_CHECKING, Literal

from stepwell.kernel.format.config import Effect, Limits, Profile
from stepwell.kernel.format.mail import MailItem, UnknownOutcome
from stepwell.kernel.format.messages import Attachment, Citation, Message
from stepwell.kernel.format.model import Finish, ModelFault, Usage
from stepwell.kernel.format.pending import Decision, Pending
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.results import ApprovalRequest, Fault, RetryableError, StateChange
from stepwell.kernel.format.run_result import Output, Reason, UnknownCall
from stepwell.kernel.format.states import LoopState
from stepwell.kernel.format.trees import Budget
from stepwell.kernel.format.values import Json, Tagged
from stepwell.kernel.format.versions import FileChange

CallStatus = Literal["done", "error", "denied", "not_started", "unknown", "unreadable"]


class BaseRecord(Tagged, frozen=True, kw_only=True, tag_field="kind"):
    at: float = 0.0
    states: tuple[LoopState, ...] = ()
    """The states that the run entered with this record, in order."""
    cursor: str = ""
    """Set only when the record is read as an event."""


class AnswerVerdict(BaseRecord, frozen=True):
    """The base of each record that judges an answer whose text has been held back."""

    if TYPE_CHECKING:

        @property
        def text_seqs(self) -> tuple[int, ...]:
            """If the answer passed: the records that hold its text, which may now be shown."""


class ThreadCreated(BaseRecord, frozen=True, tag="thread_created"):
    """The first record of a thread."""

    thread: str
    nonce: str


class MessagesAdded(BaseRecord, frozen=True, tag="messages_added"):
    """History was added to the thread, with no run."""

    messages: tuple[Message, ...]
    ids: tuple[str, ...] = ()


class Noted(BaseRecord, frozen=True, tag="noted"):
    """Something for the model to read at its next step."""

    text: str
    source: str
    tool: str = ""
    """If it holds the result of work in the background, the tool that started that work."""


class Refused(BaseRecord, frozen=True, tag="refused"):
    """An item of mail was not taken, for this reason."""

    item: MailItem
    reason: str


class HandlerRan(BaseRecord, frozen=True, tag="handler_ran"):
    """A handler was called. With an `error` and no `retry_at`, delivery was given up."""

    delivery_id: str
    error: str | None = None
    retry_at: float | None = None


class RequestAccepted(BaseRecord, frozen=True, tag="request_accepted"):
    """A request was taken from the mailbox, and its run is queued."""

    run_id: str
    request: RunRequest
    default_agent: str = ""
    budget: Budget | None = None
    doubts: tuple[UnknownOutcome, ...] = ()
    parent_nonce: str = ""


class RequestJoined(BaseRecord, frozen=True, tag="request_joined"):
    """A steering request became part of the run `into`, and shares its result."""

    run_id: str
    into: str


class RunStarted(BaseRecord, frozen=True, tag="run_started"):
    """A run began."""

    run_id: str
    agent: str


class RunAmended(BaseRecord, frozen=True, tag="run_amended"):
    """A later request changed the limits, metadata or other terms of an unfinished run."""

    run_id: str
    request: RunRequest


class Configured(BaseRecord, frozen=True, tag="configured"):
    """The agent's configuration was recorded for the first time, or has changed."""

    digest: str
    """The digest of the whole profile, and not only of the changes."""
    changes: Profile


class Moved(BaseRecord, frozen=True, tag="moved"):
    """A change of state with nothing else to record."""


class Recovered(BaseRecord, frozen=True, tag="recovered"):
    """Work in flight was lost, usually with its process, and the run picks up from the journal."""

    lost: tuple[str, ...] = ()
    """Actions that were open when the last driver went away."""
    crashed: bool = False


class Stalled(BaseRecord, frozen=True, tag="stalled"):
    """The agent could not be loaded. Failing the run would throw away its open calls, so it waits."""

    error: str
    retry_at: float


class TimeSpent(BaseRecord, frozen=True, tag="time_spent"):
    """Time spent in a verifier, a hook or a summary.

    The time of turns and calls follows from their records.
    """

    seconds: float


class RunInterrupted(BaseRecord, frozen=True, tag="run_interrupted"):
    """The run is being stopped. It ends once its work in flight is settled."""

    reason: Reason
    error: str
    text: str = ""
    """What the model had streamed."""
    by: str | None = None
    patient: bool = False


class RunEnded(BaseRecord, frozen=True, tag="run_ended"):
    """A run ended, for this `reason`."""

    run_id: str
    reason: Reason
    error: str | None = None
    usage: Usage = Usage()
    text_seqs: tuple[int, ...] = ()
    """Which records hold the run's last words, so that they are stored once."""
    notify: bool = False
    output_seq: int = 0
    unknown_calls: tuple[UnknownCall, ...] = ()
    earlier_usage: Usage = Usage()
    """The usage of the runs that this one continues. `usage` is its own."""
    citations: tuple[Citation, ...] = ()


class HandedOver(BaseRecord, frozen=True, tag="handed_over"):
    """The run was handed over to another agent."""

    run_id: str
    agent: str
    limits: Limits | None = None
    """They hold for the rest of the run, so that no model can lift its budget by a transfer."""


NEXT_STEP = (
    LoopState.CONTINUE,
    LoopState.CONTEXT_ASSEMBLY,
    LoopState.PROVIDER_PROJECTION,
    LoopState.MODEL_STREAMING,
)


class _OpensStep(BaseRecord, frozen=True, kw_only=True):
    states: tuple[LoopState, ...] = NEXT_STEP
    """The default is not stored, which saves a tenth of a step's bytes."""


class ModelRequested(_OpensStep, frozen=True, tag="model_requested"):
    """A model call is about to be made."""

    attempt: int
    """Counts the thread's model calls, failed ones too."""
    model_index: int = 0
    """The index of the model in the profile's list. Above 0, a fallback was asked."""


class ModelReplied(BaseRecord, frozen=True, tag="model_replied"):
    """The model gave a reply."""

    attempt: int
    message: Message
    usage: Usage
    estimated: bool = False
    finish: Finish = "complete"
    is_claim: bool = False
    """It is an answer that has yet to be judged. Its text is shown only once that has passed."""


class ModelFailed(BaseRecord, frozen=True, tag="model_failed"):
    """A model call failed, so discard what it streamed. Attempt 0 is a request for a summary."""

    attempt: int
    fault: ModelFault
    retry_at: float = 0.0
    fall_back: bool = False
    window: int | None = None
    """After an overflow: the window to keep to. It holds for the thread if the server named it."""
    usage: Usage = Usage()
    judge: str = ""
    """The model that failed, if that was a milestone's own judge."""


class InboxRead(BaseRecord, frozen=True, tag="inbox_read"):
    """Waiting messages joined the conversation ahead of the request, so that room can be made for them."""


class OutputAccepted(BaseRecord, frozen=True, tag="output_accepted"):
    """A typed answer, or the result of a workflow or a tool node, was accepted."""

    output: Output


class CallStarted(BaseRecord, frozen=True, tag="call_started"):
    """A tool is about to be called. This is committed before the tool is entered."""

    call_id: str
    tool: str
    effect: Effect = "write"
    arguments: dict[str, Json] | None = None
    """None if they are the ones already on record: the approved ones, else the model's."""
    twin: UnknownOutcome | None = None
    """An earlier call of unknown outcome that this one repeats."""
    changes_files: bool = False
    is_untrusted: bool = False


class CallDeferred(BaseRecord, frozen=True, tag="call_deferred"):
    """The call will be made again. `source` is who said that this is safe."""

    call_id: str
    source: Literal["tool", "reconcile", "kernel"]
    error: RetryableError | None = None
    """Present if this uses up a retry."""
    retry_at: float = 0.0


class CallFaulted(BaseRecord, frozen=True, tag="call_faulted"):
    """A call gave no result, because it raised, timed out or was cut off."""

    call_id: str
    fault: Fault


class ReconcileStarted(BaseRecord, frozen=True, tag="reconcile_started"):
    """The tool's `reconcile` is about to be asked whether a call took effect."""

    call_id: str


class ReconcileFailed(BaseRecord, frozen=True, tag="reconcile_failed"):
    """`reconcile` could not tell whether the call took effect."""

    call_id: str
    fault: Fault | None = None


class CallEnded(BaseRecord, frozen=True, tag="call_ended"):
    """A tool call has its result."""

    call_id: str
    tool: str
    text: str
    """What the model reads."""
    status: CallStatus = "done"
    images: tuple[Attachment, ...] = ()
    """Its images, and references to its files."""
    exports: dict[str, Json] = {}
    doubt: UnknownOutcome | None = None
    loaded: tuple[str, ...] = ()
    """The tools that it found, if it was a search for tools."""


class LateResult(BaseRecord, frozen=True, tag="late_result"):
    """A call that was closed as unknown has ended after all."""

    call_id: str
    text: str
    exports: dict[str, Json] = {}
    had_no_effect: bool = False


class AttemptHeard(BaseRecord, frozen=True, tag="attempt_heard"):
    """An attempt at a write that had been given up has ended. With no text, its result is the call's."""

    action_id: str
    text: str = ""
    is_repeat: bool = False
    """It took effect, and the call was also made again. The model is told."""


class PendingOpened(BaseRecord, frozen=True, tag="pending_opened"):
    """An item began to wait for a person or a client."""

    item: Pending
    asked: tuple[str, ...] = ()
    """The reasons of the rules that asked for an approval."""
    request: ApprovalRequest | None = None
    """The tool's own request for an approval, if no rule asked for it."""
    twin: UnknownOutcome | None = None
    memo: Json = None
    notify: bool = False
    may_have_acted: bool = False
    """The tool asked in the middle of its work."""


class Voted(BaseRecord, frozen=True, tag="voted"):
    """One person has approved an item that needs more."""

    item_id: str
    by: str


class GrantUsed(BaseRecord, frozen=True, tag="grant_used"):
    """Nobody was asked about this call, since a grant covers it."""

    call_id: str
    grant_id: str
    by: str | None = None


class MarkedUntrusted(BaseRecord, frozen=True, tag="marked_untrusted"):
    """Untrusted content came in with a message, a memory, a verdict or a fork. A call needs none."""

    sources: tuple[str, ...]


class PendingClosed(BaseRecord, frozen=True, tag="pending_closed"):
    """A pending item was decided, expired or was withdrawn."""

    item_id: str
    how: Literal["decided", "expired", "withdrawn"]
    decision: Decision | None = None


class StateChanged(BaseRecord, frozen=True, tag="state_changed"):
    """A hook or a tool changed the state of capabilities."""

    changes: dict[str, StateChange]
    """The change to each capability's state, by the capability's name."""


class FilesChanged(BaseRecord, frozen=True, tag="files_changed"):
    """A call's change to the workspace is in the same commit as its result, and just before it."""

    change: FileChange


LoopRecord = (
    StateChanged
    | FilesChanged
    | ThreadCreated
    | MessagesAdded
    | Noted
    | Refused
    | HandlerRan
    | RequestAccepted
    | RequestJoined
    | RunStarted
    | RunAmended
    | Configured
    | Moved
    | Recovered
    | Stalled
    | TimeSpent
    | RunInterrupted
    | RunEnded
    | HandedOver
    | ModelRequested
    | ModelReplied
    | ModelFailed
    | InboxRead
    | OutputAccepted
    | CallStarted
    | CallDeferred
    | CallFaulted
    | ReconcileStarted
    | ReconcileFailed
    | CallEnded
    | LateResult
    | AttemptHeard
    | PendingOpened
    | PendingClosed
    | Voted
    | GrantUsed
    | MarkedUntrusted
)
