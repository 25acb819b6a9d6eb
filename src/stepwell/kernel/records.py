"""The facts that a journal holds. This is the stored format: see docs/architecture.md before a change."""

from typing import Literal

from stepwell.kernel.budget import Allowance, Budget, Plea
from stepwell.kernel.config import Effect, Limits, Profile, Verifier
from stepwell.kernel.graph import Ending, Node
from stepwell.kernel.inputs import Doubt, MailItem, Report, StreamMatch
from stepwell.kernel.memory import Stage
from stepwell.kernel.messages import Image, Message, Part
from stepwell.kernel.model import Finish, ModelFault, Usage
from stepwell.kernel.pending import Decision, Pending
from stepwell.kernel.request import RunRequest
from stepwell.kernel.results import ApprovalRequest, Fault, RetryableError
from stepwell.kernel.run_result import Output, Reason, UnknownCall
from stepwell.kernel.states import LoopState
from stepwell.kernel.values import Json, Tagged, Value

CallStatus = Literal["done", "error", "denied", "not_started", "unknown", "unreadable"]


class BaseRecord(Tagged, frozen=True, kw_only=True, tag_field="kind"):
    at: float = 0.0
    states: tuple[LoopState, ...] = ()
    """The states that the run entered with this record, in order."""
    cursor: str = ""
    """Set only when the record is read as an event."""


# The thread.


class ThreadCreated(BaseRecord, frozen=True):
    thread: str
    nonce: str


class ThreadForked(BaseRecord, frozen=True):
    source: str
    agent: str | None = None
    working_set: dict[str, Json] = {}
    doubts: tuple[Doubt, ...] = ()
    shadowed: dict[str, Json] = {}
    """Values of the working set that a child's exports had replaced."""


class ThreadRestored(BaseRecord, frozen=True):
    """From a backup. The runs that are unfinished now may have gone on in the original."""

    open_items: tuple[str, ...] = ()


class MessagesAdded(BaseRecord, frozen=True):
    messages: tuple[Message, ...]
    ids: tuple[str, ...] = ()


class Noted(BaseRecord, frozen=True):
    """Something for the model to read at its next step."""

    text: str
    source: str


class Refused(BaseRecord, frozen=True):
    item: MailItem
    reason: str


class HandlerRan(BaseRecord, frozen=True):
    """With an `error` and no `retry_at`, delivery was given up."""

    delivery_id: str
    error: str | None = None
    retry_at: float | None = None


# Runs.


class RequestAccepted(BaseRecord, frozen=True):
    run_id: str
    request: RunRequest
    default_agent: str = ""
    budget: Budget | None = None
    doubts: tuple[Doubt, ...] = ()
    parent_nonce: str = ""


class RequestJoined(BaseRecord, frozen=True):
    """A steering request became part of the run `into`, and shares its result."""

    run_id: str
    into: str


class RunStarted(BaseRecord, frozen=True):
    run_id: str
    agent: str


class RunAmended(BaseRecord, frozen=True):
    run_id: str
    request: RunRequest


class Configured(BaseRecord, frozen=True):
    digest: str
    """Of the whole profile."""
    changes: Profile


class Moved(BaseRecord, frozen=True):
    """A change of state with nothing else to record."""


class Recovered(BaseRecord, frozen=True):
    lost: tuple[str, ...] = ()
    """Actions that were open when the last driver went away."""
    crashed: bool = False


class Stalled(BaseRecord, frozen=True):
    """The agent could not be loaded. Failing the run would throw away its open calls, so it waits."""

    error: str
    retry_at: float


class TimeSpent(BaseRecord, frozen=True):
    """In a verifier, or on a summary. The time of turns and calls follows from their own records."""

    seconds: float


class RunAbandoned(BaseRecord, frozen=True):
    """Its caller has stopped waiting for it. That `is_over` once the run waits for a person."""

    run_id: str
    is_over: bool = False


class RunInterrupted(BaseRecord, frozen=True):
    reason: Reason
    error: str
    text: str = ""
    """What the model had streamed."""
    by: str | None = None
    patient: bool = False


class RunEnded(BaseRecord, frozen=True):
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
    """Of the runs that it continues. `usage` is its own."""


class ParentTold(BaseRecord, frozen=True):
    text: str


class InputAccepted(BaseRecord, frozen=True):
    value: Json = None
    """None if it is the request's own `input`, unchanged."""


class HandedOver(BaseRecord, frozen=True):
    run_id: str
    agent: str
    limits: Limits | None = None
    """They hold for the rest of the run, so that no model can lift its budget by a transfer."""


# The model.


NEXT_STEP = (
    LoopState.CONTINUE,
    LoopState.CONTEXT_ASSEMBLY,
    LoopState.PROVIDER_PROJECTION,
    LoopState.MODEL_STREAMING,
)


class _OpensStep(BaseRecord, frozen=True, kw_only=True):
    states: tuple[LoopState, ...] = NEXT_STEP
    """As a default it is not stored, which saves a tenth of a step's bytes."""


class ModelRequested(_OpensStep, frozen=True):
    attempt: int
    """Counts the thread's model calls, failed ones too."""
    model_index: int = 0
    """Into the profile's models. Above 0, a fallback was asked."""


class ModelReplied(BaseRecord, frozen=True):
    attempt: int
    message: Message
    usage: Usage
    estimated: bool = False
    finish: Finish = "complete"
    is_claim: bool = False
    """It is an answer that a milestone has yet to judge. Its text is shown only once that has passed."""


class ModelFailed(BaseRecord, frozen=True):
    """The attempt is void: discard what it streamed. Attempt 0 is a request for a summary."""

    attempt: int
    fault: ModelFault
    retry_at: float = 0.0
    fall_back: bool = False
    window: int | None = None
    """After an overflow: the window to keep to. It holds for the thread if the server named it."""
    usage: Usage = Usage()


class StreamRuleFired(BaseRecord, frozen=True):
    """After `stop` or `retry` the attempt is void: discard what it streamed."""

    attempt: int
    match: StreamMatch
    usage: Usage = Usage()


class ReplyHeld(BaseRecord, frozen=True):
    """A reply that waits for a person. It is not part of the conversation unless they approve."""

    message: Message
    usage: Usage
    finish: Finish = "complete"


class ReplyDiscarded(BaseRecord, frozen=True):
    """The held reply was denied, or expired."""


class OutputAccepted(BaseRecord, frozen=True):
    output: Output


# The context. The journal is never rewritten: these change the view of it that the model gets.


class TextSpooled(BaseRecord, frozen=True):
    ref: str
    size: int


class InboxRead(BaseRecord, frozen=True):
    """Waiting messages joined the conversation ahead of the request, so that room can be made for them."""


class Recalled(BaseRecord, frozen=True):
    scope: str
    text: str = ""
    keys: tuple[str, ...] = ()
    """Of what `text` holds, so that it is not shown twice in one window."""
    pinned: str | None = None
    """What now follows the instructions, if that has changed."""
    error: str | None = None


class Edit(Value, frozen=True):
    turn: int
    index: int
    """Among the turn's parts, not counting reasoning."""
    part: Part


class Trimmed(BaseRecord, frozen=True):
    stage: Stage
    edits: tuple[Edit, ...]


class Compacted(BaseRecord, frozen=True):
    """One turn takes the place of all before turn `until`: `opening`, the summary, and the task."""

    stage: Stage
    until: int
    opening: str
    summary: str
    task: tuple[Part, ...] = ()
    usage: Usage = Usage()
    rest: tuple[Part, ...] = ()
    """In a fork: messages that had joined that turn since."""


# Calls.


class CallStarted(BaseRecord, frozen=True):
    """The intent. It is committed before the tool is entered."""

    call_id: str
    tool: str
    effect: Effect = "write"
    arguments: dict[str, Json] | None = None
    """None if they are the ones already on record: the approved ones, else the model's."""
    twin: Doubt | None = None
    """An earlier call of unknown outcome that this one repeats."""


class CallDeferred(BaseRecord, frozen=True):
    """The call will be made again, on the word of `source`."""

    call_id: str
    source: Literal["tool", "reconcile", "kernel"]
    error: RetryableError | None = None
    """Present if this uses up a retry."""
    retry_at: float = 0.0


class CallFaulted(BaseRecord, frozen=True):
    call_id: str
    fault: Fault


class ReconcileStarted(BaseRecord, frozen=True):
    call_id: str


class ReconcileFailed(BaseRecord, frozen=True):
    call_id: str
    fault: Fault | None = None


class CallEnded(BaseRecord, frozen=True):
    call_id: str
    tool: str
    text: str
    """What the model reads."""
    status: CallStatus = "done"
    images: tuple[Image, ...] = ()
    exports: dict[str, Json] = {}
    doubt: Doubt | None = None


class LateResult(BaseRecord, frozen=True):
    """A call that was closed as unknown has ended after all."""

    call_id: str
    text: str
    exports: dict[str, Json] = {}


# Waiting.


class AttemptHeard(BaseRecord, frozen=True):
    """An attempt at a write that had been given up has ended. With no text, its result is the call's."""

    action_id: str
    text: str = ""
    is_repeat: bool = False
    """It took effect, and the call was also made again. The model is told."""


class PendingOpened(BaseRecord, frozen=True):
    item: Pending
    asked: tuple[str, ...] = ()
    """The reasons of the rules that asked for an approval."""
    request: ApprovalRequest | None = None
    """Or the tool's own request for one."""
    twin: Doubt | None = None
    memo: Json = None
    notify: bool = False


class PendingClosed(BaseRecord, frozen=True):
    item_id: str
    how: Literal["decided", "expired", "withdrawn"]
    decision: Decision | None = None


# Nodes and children.


class WorkflowBegun(BaseRecord, frozen=True):
    result: Json


class ErrandBegun(BaseRecord, frozen=True):
    call_id: str
    tool: str


class NodesAdded(BaseRecord, frozen=True):
    nodes: tuple[Node, ...] = ()
    reopened: dict[str, tuple[int, ...] | None] = {}
    """Nodes that run again, each with the items that do. With None it starts over, on fresh values."""
    call_id: str = ""
    """The call that stays open until they have all ended."""
    background: bool = False
    key: str = ""
    """If this is a call of a sub-agent: the id of its thread."""
    cautions: dict[str, str] = {}
    """For some of the nodes that run again: why their calls with effects must ask a person first."""


class NodeStarted(BaseRecord, frozen=True):
    node: str
    deadline: float | None = None
    extends: bool = False
    """It is a map that has run before, and takes on the items that its list has gained."""


class ItemFailed(BaseRecord, frozen=True):
    """No child could be started for it."""

    node: str
    index: int
    error: str


class NodeEnded(BaseRecord, frozen=True):
    node: str
    status: Ending
    error: str | None = None
    pick: int | None = None
    """The item whose output and exports are the node's."""
    exported: bool = False


class EventReceived(BaseRecord, frozen=True):
    name: str
    value: Json = None


class Child(Value, frozen=True):
    thread: str
    run_id: str
    target: str
    node: str
    index: int = 0
    slots: int = 1


class ChildrenSpawned(BaseRecord, frozen=True):
    children: tuple[Child, ...]
    budget: Budget = Budget()
    """What each was granted."""


class ChildEnded(BaseRecord, frozen=True):
    report: Report


class ChildrenPreempted(BaseRecord, frozen=True):
    nodes: tuple[str, ...]
    reason: str


class ChildAsked(BaseRecord, frozen=True):
    thread: str
    plea: Plea


class BudgetGranted(BaseRecord, frozen=True):
    thread: str
    budget: Budget
    slots: int = 0
    """For a child that was resting."""


class DoubtsShared(BaseRecord, frozen=True):
    """The run told its parent and its children which calls have come into doubt, and which no longer are."""

    added: tuple[str, ...] = ()
    settled: tuple[str, ...] = ()


class DoubtsHeard(BaseRecord, frozen=True):
    run_id: str
    source: str
    doubts: tuple[Doubt, ...] = ()
    settled: tuple[str, ...] = ()


class BudgetAsked(BaseRecord, frozen=True):
    plea: Plea


class BudgetReceived(BaseRecord, frozen=True):
    budget: Budget
    slots: int = 0
    allowance: Allowance | None = None


# Milestones.


class PhaseBegun(BaseRecord, frozen=True):
    phase: str
    text: str
    """What the model is told."""


class VerdictUnclear(BaseRecord, frozen=True):
    """A judge's reply could not be read as a verdict, so it is asked again."""

    text: str = ""
    usage: Usage = Usage()
    node: str = ""
    """The `best_of` that it judges. Empty for a milestone."""


class MilestoneJudged(BaseRecord, frozen=True):
    phase: str
    passed: bool
    reason: str = ""
    verifier: Verifier | None = None
    """None if evidence was missing, so that none was asked."""
    usage: Usage = Usage()
    text_seqs: tuple[int, ...] = ()
    """If it passed: the records that hold the answer's text, which may now be shown."""


Record = (
    ThreadCreated
    | ThreadForked
    | ThreadRestored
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
    | RunAbandoned
    | RunInterrupted
    | RunEnded
    | ParentTold
    | ModelRequested
    | ModelReplied
    | ModelFailed
    | StreamRuleFired
    | ReplyHeld
    | ReplyDiscarded
    | OutputAccepted
    | TextSpooled
    | InboxRead
    | Recalled
    | Trimmed
    | Compacted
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
    | InputAccepted
    | HandedOver
    | WorkflowBegun
    | ErrandBegun
    | NodesAdded
    | NodeStarted
    | ItemFailed
    | NodeEnded
    | EventReceived
    | ChildrenSpawned
    | ChildEnded
    | ChildrenPreempted
    | ChildAsked
    | BudgetGranted
    | DoubtsShared
    | DoubtsHeard
    | BudgetAsked
    | BudgetReceived
    | PhaseBegun
    | VerdictUnclear
    | MilestoneJudged
)
