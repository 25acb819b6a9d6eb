"""Everything that can happen to a thread."""

from typing import Literal

from stepwell.kernel.budget import Allowance, Budget, Plea
from stepwell.kernel.config import Config, Effect, Verdict
from stepwell.kernel.graph import Outcome as NodeOutcome
from stepwell.kernel.memory import Memory
from stepwell.kernel.messages import Message, Part
from stepwell.kernel.model import Channel, ModelFault, ModelReply, Usage
from stepwell.kernel.pending import Decision
from stepwell.kernel.request import RunRequest
from stepwell.kernel.results import Outcome
from stepwell.kernel.values import Json, Tagged, Value


class _Input(Tagged, frozen=True, kw_only=True):
    at: float = 0.0
    """The time, in seconds since 1970. The kernel has no other clock."""


class Opened(_Input, frozen=True):
    """A driver took the thread. This comes first, and the run stands still until the next `Tick`,
    so that everything in the mailbox is known before anything is done."""

    thread: str
    nonce: str
    """Random, and read only if the thread is new. Every id in the thread derives from it."""
    crashed: bool = False
    """The last driver died, and did not let go."""
    alive: tuple[str, ...] = ()
    """Actions whose results this driver will still feed. Any other open action is lost."""


class Tick(_Input, frozen=True):
    """Time has passed."""


class Doubt(Value, frozen=True):
    """A call that was closed without anyone knowing whether it acted."""

    call_id: str
    tool: str
    effect: Effect
    fingerprints: tuple[str, ...]
    """Of the tool and its arguments, as the model wrote them and as they were validated."""
    idempotency_key: str = ""
    action_id: str = ""
    """The attempt whose result may yet arrive."""
    thread: str = ""


# From the mailbox.


class Requested(_Input, frozen=True):
    run_id: str
    request: RunRequest
    default_agent: str = ""
    spools: dict[str, int] = {}
    """The size of each text that the sender stored beforehand, by the ref in its preview."""
    budget: Budget | None = None
    doubts: tuple[Doubt, ...] = ()
    """These two come from a child's parent."""
    parent_nonce: str = ""
    """Of the thread that `parent_thread_id` named when this was sent."""


class Amended(_Input, frozen=True):
    """New limits, overrides or metadata for a run that has not ended."""

    run_id: str
    request: RunRequest
    with_decisions: bool = False


class Decided(_Input, frozen=True):
    decision: Decision


class Cancel(_Input, frozen=True):
    run_id: str
    reason: str | None = None
    by: str | None = None
    patient: bool = False
    """Calls with effects that are under way may run to their end."""


class Notice(_Input, frozen=True):
    """Word from background work or a child, for the model's next step. It wakes an idle thread."""

    text: str
    source: str
    in_tree: bool = False
    """It passes between a parent and its child, and wakes neither once that has ended."""


class AddMessages(_Input, frozen=True):
    messages: tuple[Message, ...]


class Signalled(_Input, frozen=True):
    """An outside event. It is kept until a node waits for it."""

    name: str
    value: Json = None


class Abandoned(_Input, frozen=True):
    """The run's caller timed out, or left its stream."""

    run_id: str


class Restored(_Input, frozen=True):
    """The thread came from a backup, and the original may have gone on from here."""

    open_items: tuple[str, ...] = ()
    """The pending items that were undecided in the backup. A decision on one was made after the restore."""


class Report(Value, frozen=True):
    """How a child ended."""

    thread: str
    run_id: str
    outcome: NodeOutcome
    spent: Budget = Budget()
    usage: Usage = Usage()
    acted: dict[str, int] = {}
    """How often each tool with effects succeeded, in it and below it."""
    doubts: tuple[Doubt, ...] = ()
    settled: tuple[str, ...] = ()
    """Calls that were in doubt when it started, and are no longer."""


class ChildReported(_Input, frozen=True):
    report: Report


class ChildPleaded(_Input, frozen=True):
    thread: str
    run_id: str
    plea: Plea


class Granted(_Input, frozen=True):
    run_id: str
    budget: Budget
    slots: int = 0
    """For a child that was resting."""
    allowance: Allowance | None = None


class Doubted(_Input, frozen=True):
    """A parent or a child has news of calls of unknown outcome, so that nobody in the tree repeats one."""

    run_id: str
    source: str
    """The sender's thread."""
    doubts: tuple[Doubt, ...] = ()
    settled: tuple[str, ...] = ()


class Fork(_Input, frozen=True):
    """What a new thread takes from another."""

    source: str
    agent: str | None
    messages: tuple[Message, ...]
    message_ids: tuple[str, ...]
    working_set: dict[str, Json]
    doubts: tuple[Doubt, ...]
    spools: dict[str, int] = {}
    summary: str = ""
    head: tuple[Part, ...] = ()
    """What stands in the source's window for the turns up to `first_turn`, if it has been compacted."""
    first_turn: int = 0
    head_parts: int = 0
    shadowed: dict[str, Json] = {}


# The results of actions. Each quotes the action's id.


class AgentLoaded(_Input, frozen=True):
    action_id: str
    config: Config


class AgentFailed(_Input, frozen=True):
    action_id: str
    error: str


class ModelStreamed(_Input, frozen=True):
    action_id: str
    text: str


class ModelReturned(_Input, frozen=True):
    action_id: str
    reply: ModelReply
    cost: float | None = None


StreamAction = Literal["stop", "retry", "pause", "mask", "report"]


class StreamMatch(Value, frozen=True):
    rule: str
    action: StreamAction
    channel: Channel = "text"
    excerpt: str = ""
    """What matched, with any masked text replaced."""
    guidance: str = ""


class StreamMatched(_Input, frozen=True):
    action_id: str
    match: StreamMatch
    usage: Usage = Usage()
    """Of the call so far, which counts if the match cuts it off."""


class ModelRaised(_Input, frozen=True):
    action_id: str
    fault: ModelFault
    usage: Usage = Usage()
    """An estimate, if it had begun to answer."""


class Match(Value, frozen=True):
    """A rule that applies to a call."""

    verdict: Verdict
    reason: str = ""
    from_tool: bool = False
    """It is the tool's own `requires_approval`, which does not lift the agent's default rule."""
    level: int = 0
    """Whose rule it is: 0 for the agent's own, else 1 more than the place in `Config.inherited_rules`."""


class Finding(Value, frozen=True):
    """What validation and the rules say of one call: `arguments` and `matches`, or a `problem`."""

    call_id: str
    arguments: dict[str, Json] = {}
    matches: tuple[Match, ...] = ()
    problem: str | None = None


class CallsChecked(_Input, frozen=True):
    action_id: str
    findings: tuple[Finding, ...]


class ToolReturned(_Input, frozen=True):
    action_id: str
    outcome: Outcome


class Reconciled(_Input, frozen=True):
    action_id: str
    outcome: Outcome | None
    """None: it cannot tell."""


class ToolSpoke(_Input, frozen=True):
    """A running tool has a message for the run's parent."""

    action_id: str
    text: str


class Spooled(_Input, frozen=True):
    action_id: str


class MemoryFound(_Input, frozen=True):
    action_id: str
    memories: tuple[Memory, ...] = ()
    pinned: tuple[Memory, ...] = ()
    error: str | None = None


class Verified(_Input, frozen=True):
    action_id: str
    passed: bool
    reason: str = ""


class HandlerReturned(_Input, frozen=True):
    action_id: str
    error: str | None = None


TreeMail = ChildReported | ChildPleaded | Granted | Doubted
MailItem = (
    Requested
    | Amended
    | Decided
    | Cancel
    | Notice
    | AddMessages
    | Signalled
    | Restored
    | Abandoned
    | TreeMail
    | ToolReturned
    | Tick
)


class Refuse(_Input, frozen=True):
    """Put on record that a mailbox item was an illegal input."""

    item: MailItem
    reason: str


Input = (
    Opened
    | MailItem
    | Fork
    | Refuse
    | AgentLoaded
    | AgentFailed
    | ModelStreamed
    | StreamMatched
    | ModelReturned
    | ModelRaised
    | CallsChecked
    | Reconciled
    | ToolSpoke
    | Spooled
    | MemoryFound
    | Verified
    | HandlerReturned
)
