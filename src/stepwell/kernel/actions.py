"""What the kernel asks of its driver.

Commit the records that came with an action before you perform it. `LoadAgent` and `CheckCalls`
have no effect on the world, so a driver may answer them first and commit once.
"""

from stepwell.kernel.budget import Budget
from stepwell.kernel.config import Effect, Verifier
from stepwell.kernel.graph import View
from stepwell.kernel.inputs import Doubt, Notice, TreeMail
from stepwell.kernel.memory import Memory, Page, Stage, Tier
from stepwell.kernel.messages import Message
from stepwell.kernel.model import ModelRequest, Usage
from stepwell.kernel.pending import Pending
from stepwell.kernel.request import RunRequest
from stepwell.kernel.results import ApprovalRequest
from stepwell.kernel.run_result import Reason, RunResult
from stepwell.kernel.values import Json, Tagged, Value


class LoadAgent(Tagged, frozen=True):
    """Answer with `AgentLoaded` or `AgentFailed`. A driver that lacks the agent lets the thread go."""

    id: str
    run_id: str
    terms: RunRequest
    instructions: str | None = None
    """What this run has told the model so far. Instructions that are a function are not run again."""


class RequestModel(Tagged, frozen=True):
    """Feed any `ModelStreamed` and `StreamMatched`, then `ModelReturned` or `ModelRaised`."""

    id: str
    model: str
    request: ModelRequest
    input_estimate: int = 0
    """In tokens, for pricing a call that reports no usage."""
    holds_text: bool = False
    """The reply may be an answer that a milestone then rejects, so show none of it as it streams."""


class Candidate(Value, frozen=True):
    call_id: str
    tool: str
    arguments: dict[str, Json]
    """As the model wrote them, or as a person edited them."""
    expected: dict[str, Json] | None = None
    """What they validated to before. A default that is random must come out the same again."""
    text: str = ""
    """The JSON that `arguments` were read from, if it has a number whose digits a float may not keep."""
    before_edits: tuple[tuple[dict[str, Json], dict[str, Json]], ...] = ()
    """For each edit, the arguments as they had been written and shown. What it left alone stays as it was."""
    superseded: tuple[dict[str, Json], ...] = ()
    """Approved values that a validator then changed. Where it changes them once more, `expected` holds."""


class CheckCalls(Tagged, frozen=True):
    """Validate each call and list the rules that match it, in `CallsChecked`. The kernel judges."""

    id: str
    calls: tuple[Candidate, ...]
    views: tuple[View, ...] = ()
    """A rule is also asked about each of these that is its agent's, and the strictest answer holds."""


class Invocation(Value, frozen=True):
    id: str
    call: Candidate
    """The tool must get exactly `call.expected`."""
    effect: Effect
    idempotency_key: str
    attempt: int = 1
    answers: tuple[Json, ...] = ()
    approved: tuple[ApprovalRequest, ...] = ()
    reconcile: bool = False
    memo: Json = None
    approved_by: str | None = None


class ExecuteTools(Tagged, frozen=True):
    """Run these at once. Answer each with `ToolReturned`, or with `Reconciled` if it is a `reconcile`."""

    calls: tuple[Invocation, ...]


class StopWork(Tagged, frozen=True):
    """Stop these actions. Each tool must still be answered, if only with a `Fault`."""

    action_ids: tuple[str, ...]


class RequestApproval(Tagged, frozen=True):
    """Publish these. Each is answered with `Decided`."""

    requests: tuple[Pending, ...]


class AwaitingResume(Tagged, frozen=True):
    """Nothing is in flight. Feed `Decided` for an item, `Tick` at `wake_at`, or any mail that comes."""

    items: tuple[Pending, ...] = ()
    wake_at: float | None = None


class CallHandler(Tagged, frozen=True):
    """Pass `item` to `on_pending`, or `result` to `on_finished`. Answer with `HandlerReturned`."""

    id: str
    run_id: str
    terms: RunRequest
    item: Pending | None = None
    result: RunResult | None = None


class Addressee(Value, frozen=True):
    """Drop the mail unless the thread has this owner, and this nonce if one is known."""

    owner: str | None
    nonce: str = ""


class SendMail(Tagged, frozen=True):
    """Put this in another thread's mailbox, in the same commit as the records."""

    thread: str
    item: Notice | TreeMail
    addressee: Addressee | None = None
    """For a thread outside the sender's tree, which may have been deleted and its id used again."""


class Spawn(Value, frozen=True):
    thread: str
    nonce: str
    run_id: str
    request: RunRequest
    doubts: tuple[Doubt, ...] = ()


class SpawnWorkflow(Tagged, frozen=True):
    """In the same commit as the records: create each thread, unless it exists, and mail it `Requested`."""

    nodes: tuple[Spawn, ...]
    budget: Budget | None = None
    """For each of them. None if they call no model."""


class PreemptSubAgents(Tagged, frozen=True):
    """In the same commit as the records: mail each child a `Cancel`. It passes that on, and then reports."""

    agent_ids: tuple[str, ...]
    """The children's threads."""
    reason: str
    run_ids: tuple[str, ...]
    patient: bool = False


class EvaluateMilestone(Tagged, frozen=True):
    """Run the verifier, and answer with `Verified`. It may be asked again after a crash.

    With no verifier, a model judges: answer `request` as a `RequestModel`, with no stream.
    """

    id: str
    phase_id: str
    criteria: str
    verifier: Verifier | None
    required_evidence: tuple[str, ...]
    answer: Json
    model: str = ""
    request: ModelRequest | None = None
    input_estimate: int = 0


class SpoolLargeResult(Tagged, frozen=True):
    """Store `output` whole under `call_id`, then answer with `Spooled`. The call's result follows."""

    id: str
    call_id: str
    tool: str
    output: str
    original_size: int
    preview_size: int


class CompactMemory(Tagged, frozen=True):
    """Have `span` summarised. `request` asks for just that: answer it as a `RequestModel`, with no stream."""

    id: str
    model: str
    request: ModelRequest
    input_estimate: int
    span: tuple[Message, ...]
    previous_summary: str


class ArchivePageOut(Tagged, frozen=True):
    """Index these, in the same commit as the records."""

    turn: int
    action: Stage
    summary: str
    archived: tuple[Page, ...]
    tier: Tier


class DemoteMemory(Tagged, frozen=True):
    """Write these copies of old messages to long-term memory, in the same commit as the records."""

    messages: tuple[Memory, ...]


class PersistMemory(Tagged, frozen=True):
    """Write it or remove it, in the same commit as the records."""

    memory: Memory
    forget: bool = False


class QueryMemory(Tagged, frozen=True):
    """Answer with `MemoryFound`."""

    id: str
    scope: str
    query: str
    requested_k: int
    with_pinned: bool = False
    by_name: bool = False


class FinishRun(Tagged, frozen=True):
    """The run gave an answer, was refused one, or met a limit."""

    reason: Reason
    usage: Usage
    result: RunResult
    agent: str | None = None


class AbortRun(Tagged, frozen=True):
    """The run ended on a fault or a cancel."""

    error: str
    result: RunResult


class Noop(Tagged, frozen=True):
    """There is nothing to do."""


Action = (
    LoadAgent
    | RequestModel
    | CheckCalls
    | ExecuteTools
    | StopWork
    | RequestApproval
    | AwaitingResume
    | CallHandler
    | SendMail
    | SpawnWorkflow
    | PreemptSubAgents
    | EvaluateMilestone
    | SpoolLargeResult
    | CompactMemory
    | ArchivePageOut
    | DemoteMemory
    | PersistMemory
    | QueryMemory
    | FinishRun
    | AbortRun
    | Noop
)
