"""The inputs that reach a thread through its mailbox, where they are stored until it takes them."""

from stepwell.kernel.format.config import Effect
from stepwell.kernel.format.graph import NodeOutcome
from stepwell.kernel.format.messages import Message
from stepwell.kernel.format.model import Usage
from stepwell.kernel.format.pending import Decision
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.results import Outcome, StateChange
from stepwell.kernel.format.run_result import Reason
from stepwell.kernel.format.trees import Allowance, Budget, BudgetRequest
from stepwell.kernel.format.values import Json, Tagged, Value
from stepwell.kernel.format.versions import FileChange, Versions


class BaseInput(Tagged, frozen=True, kw_only=True):
    at: float = 0.0
    """The time, in seconds since 1970. The kernel has no other clock."""


class Tick(BaseInput, frozen=True, tag="tick"):
    """Time has passed."""


class UnknownOutcome(Value, frozen=True):
    """A call that was closed without anyone knowing whether it acted."""

    call_id: str
    tool: str
    effect: Effect
    fingerprints: tuple[str, ...]
    """Digests of the tool and its arguments, both as the model wrote them and as they were validated."""
    idempotency_key: str = ""
    action_id: str = ""
    """The attempt whose result may yet arrive."""
    thread: str = ""


class Requested(BaseInput, frozen=True, tag="requested"):
    """A request for a new run has come."""

    run_id: str
    request: RunRequest
    default_agent: str = ""
    spools: dict[str, int] = {}
    """The size of each text that the sender stored beforehand, by the ref in its preview."""
    budget: Budget | None = None
    doubts: tuple[UnknownOutcome, ...] = ()
    """The calls of unknown outcome that a child's parent knows of. Like `budget`, only a parent sets this."""
    parent_nonce: str = ""
    """The nonce of the thread that `parent_thread_id` named when this was sent."""


class Amended(BaseInput, frozen=True, tag="amended"):
    """New limits, overrides or metadata for a run that has not ended."""

    run_id: str
    request: RunRequest
    with_decisions: bool = False


class Decided(BaseInput, frozen=True, tag="decided"):
    """A person has decided a pending item."""

    decision: Decision


class Cancel(BaseInput, frozen=True, tag="cancel"):
    """Someone asks for a run to stop."""

    run_id: str
    reason: str | None = None
    by: str | None = None
    patient: bool = False
    """Calls with effects that are under way may run to their end."""


class Notice(BaseInput, frozen=True, tag="notice"):
    """Word from background work or a child, for the model's next step. It wakes an idle thread."""

    text: str
    source: str
    in_tree: bool = False
    """It passes between a parent and its child, and wakes neither once that has ended."""
    untrusted: tuple[str, ...] = ()
    """The untrusted sources that its sender had read."""


class AsideEnded(BaseInput, frozen=True, tag="aside_ended"):
    """A question was answered on a copy of this thread, while the thread was busy."""

    run_id: str
    question: str
    answer: str
    untrusted: tuple[str, ...] = ()
    senders: tuple[str, ...] = ()


class AddMessages(BaseInput, frozen=True, tag="add_messages"):
    """History to add to the thread, with no run."""

    messages: tuple[Message, ...]


class Window(Value, frozen=True):
    """The model's view of a conversation at some earlier time."""

    turns: tuple[Message, ...]
    first_turn: int
    summary: str
    head_parts: int


class Cut(Value, frozen=True):
    """Where a conversation is cut, and what goes with the part that is dropped."""

    run_ids: tuple[str, ...]
    """The runs that leave the conversation, oldest first."""
    turns: int
    """How many turns of the whole conversation are kept."""
    parts: int | None = None
    """How many parts of the last of them are kept, if the first dropped message had joined that turn."""
    message_ids: tuple[str, ...] = ()
    acted: tuple[str, ...] = ()
    """The tools with effects that those runs, or their children, had started."""
    window: Window | None = None
    """The window as it was at the cut, if a compaction has changed it since."""
    files: tuple[str, ...] = ()
    """The refs of the files that only the dropped part has."""
    workspace: Versions | None = None
    """The workspace as it was at the cut, if there was one."""
    agent: str | None = None
    """The agent that gets the thread back, if it was handed over in the dropped part."""


class Rewind(BaseInput, frozen=True, tag="rewind"):
    """Take the latest runs out of the conversation.

    It is refused unless the thread is idle, and `last_run_id` is still its last run.
    """

    last_run_id: str
    cut: Cut
    end: tuple[int, int] = (0, 0)
    """Where the conversation ended when the cut was prepared. It must still end there."""
    files: Versions = Versions()
    """The workspace as it was then. An upload that has come since would be lost."""


class FilesUploaded(BaseInput, frozen=True, tag="files_uploaded"):
    """A client has changed the workspace by an upload."""

    path: str
    change: FileChange


class Signalled(BaseInput, frozen=True, tag="signalled"):
    """An outside event. It is kept until a node waits for it."""

    name: str
    value: Json = None


class Abandoned(BaseInput, frozen=True, tag="abandoned"):
    """The run's caller timed out, or left its stream."""

    run_id: str


class Restored(BaseInput, frozen=True, tag="restored"):
    """The thread came from a backup, and the original may have gone on from here."""

    open_items: tuple[str, ...] = ()
    """The items, but not questions, that were open in the backup. Whoever decides one is told of this."""


class Halt(Value, frozen=True):
    """A hook stopped a run, or failed. That ends each run up to that of the agent whose capability it is."""

    reason: Reason
    error: str
    level: int = 0
    """How many agents above the run's own that agent is."""


class Report(Value, frozen=True):
    """How a child ended."""

    thread: str
    run_id: str
    outcome: NodeOutcome
    spent: Budget = Budget()
    usage: Usage = Usage()
    acted: dict[str, int] = {}
    """How often each tool with effects succeeded, in it and below it."""
    doubts: tuple[UnknownOutcome, ...] = ()
    settled: tuple[str, ...] = ()
    """The calls whose outcome was unknown when it started, and is known now."""
    changes: dict[str, StateChange] = {}
    """What a tool run did to the state of its parent's capabilities."""
    halt: Halt | None = None
    """It is set if the parent must end too."""
    over_budget: str = ""
    """If it met its owner's budget, the error that says so."""
    files: tuple[FileChange, ...] = ()
    """What it did to the workspace, if it completed."""
    untrusted: tuple[str, ...] = ()
    """The untrusted sources that it has read, if it has read more than its parent gave it."""
    arguments: dict[str, Json] | None = None
    """Those that a tool run's call was made with, if a person or a hook had changed them."""
    is_unpassed: bool = False
    """A tool run's call succeeded, but the run ended before the hooks had passed its result."""


class ChildReported(BaseInput, frozen=True, tag="child_reported"):
    """A child's run has ended, with this report."""

    report: Report


class ChildPleaded(BaseInput, frozen=True, tag="child_pleaded"):
    """A child asks its parent for more budget."""

    thread: str
    run_id: str
    plea: BudgetRequest


class Granted(BaseInput, frozen=True, tag="granted"):
    """The parent gives this run more budget."""

    run_id: str
    budget: Budget
    slots: int = 0
    """How many children the child may have at work. It is given only to a child that was resting."""
    allowance: Allowance | None = None


class OutcomesShared(BaseInput, frozen=True, tag="doubted"):
    """A parent or a child has news of calls of unknown outcome, so that nobody in the tree repeats one."""

    run_id: str
    source: str
    """The sender's thread."""
    doubts: tuple[UnknownOutcome, ...] = ()
    settled: tuple[str, ...] = ()


class Screening(Value, frozen=True):
    """What came of `on_result`, which a driver calls before a function's result is stored."""

    by_model: dict[str, Usage] = {}
    question: str | None = None
    """Why a person must see the result before the model does."""


class ToolReturned(BaseInput, frozen=True, tag="tool_returned"):
    """A tool call has ended, with a result or a fault."""

    action_id: str
    outcome: Outcome
    screening: Screening | None = None


TreeMail = ChildReported | ChildPleaded | Granted | OutcomesShared
MailItem = (
    Requested
    | Amended
    | Decided
    | Cancel
    | Notice
    | AsideEnded
    | AddMessages
    | Rewind
    | FilesUploaded
    | Signalled
    | Restored
    | Abandoned
    | TreeMail
    | ToolReturned
    | Tick
)
