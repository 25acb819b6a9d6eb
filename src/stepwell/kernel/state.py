"""What the journal adds up to. Only *apply* changes it."""

import math
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from stepwell.kernel.actions import CallHandler
from stepwell.kernel.bindings import Unbound
from stepwell.kernel.budget import Allowance, Budget, Plea
from stepwell.kernel.config import Effect, Profile
from stepwell.kernel.errors import UnreadableRecord
from stepwell.kernel.graph import Ending, Node, Outcome
from stepwell.kernel.inputs import Doubt
from stepwell.kernel.messages import Message, Part, ToolResult
from stepwell.kernel.model import Finish, Usage
from stepwell.kernel.pending import Pending
from stepwell.kernel.records import (
    CallEnded,
    Child,
    EventReceived,
    PendingOpened,
    ReplyHeld,
    RequestAccepted,
    RunEnded,
    RunInterrupted,
    Stalled,
    WorkflowBegun,
)
from stepwell.kernel.request import RunRequest
from stepwell.kernel.results import ApprovalRequest, Fault
from stepwell.kernel.run_result import Output, Reason, RunResult
from stepwell.kernel.states import LoopState
from stepwell.kernel.values import Json

LONGEST_CYCLE_STEPS = 4


def request_id(attempt: int) -> str:
    return f"m{attempt}"


class Call(Struct):
    id: str
    tool: str
    written: dict[str, Json] | None
    """The arguments as the model, or a person's accepted edit, gave them. None if they are not JSON."""
    text: str = ""
    """What `written` was read from, if that has digits which `written` may have lost."""
    status: Literal["queued", "waiting", "running", "faulted", "reconciling", "delegated", "ended"] = "queued"
    arguments: dict[str, Json] | None = None
    """Validated, and fixed by the latest pending item or intent."""
    effect: Effect = "read"
    """The strictest that it was ever started with."""
    attempt: int = 0
    retries: int = 0
    retry_at: float = 0.0
    answers: tuple[Json, ...] = ()
    memo: Json = None
    result: ToolResult | None = None
    nodes: tuple[str, ...] = ()
    """What a delegated call waits for."""

    waiting: PendingOpened | None = None
    gated: bool = False
    """A person approved `arguments`."""
    approved_by: str | None = None
    granted: tuple[str, ...] = ()
    approved: tuple[ApprovalRequest, ...] = ()
    request: ApprovalRequest | None = None
    """The tool's own request, if that is what a person last decided on."""
    edit: dict[str, Json] | None = None
    """A person's arguments, not yet validated."""
    edit_is_exact: bool = False
    edited: bool = False
    before_edits: tuple[tuple[dict[str, Json], dict[str, Json]], ...] = ()
    """`written` and `arguments` as they were before each edit."""
    superseded: tuple[dict[str, Json], ...] = ()
    """Each `arguments` that a person approved, and was asked about again because they had changed."""

    unknown: tuple[int, ...] = ()
    """The attempts that may or may not have acted."""
    fault: Fault | None = None
    reconciles: int = 0
    reconciled: bool = False
    vouched: bool = False
    """A person said `Retry` since the last fault."""
    twin: Doubt | None = None
    decided_by: str | None = None
    """The latest of its items that a person decided. After a restore, only one decided since."""

    @property
    def action_id(self) -> str:
        return f"{self.id}.{self.attempt}"

    @property
    def reconcile_id(self) -> str:
        return f"{self.id}.r{self.reconciles}"

    @property
    def idempotency_key(self) -> str:
        return (self.twin and self.twin.idempotency_key) or self.id


class NodeState(Struct):
    node: Node
    key: str
    """Its children's threads are named after this."""
    needs: tuple[str, ...] = ()
    background: bool = False
    is_call: bool = False
    """It is a call of a sub-agent, and is forgotten once the model has been told of its end."""
    status: Literal["waiting", "running"] | Ending = "waiting"
    bound: dict[str, Json] = {}
    unbound: dict[str, str] = {}
    """Why each of its other bindings has no value."""
    over: Json = None
    over_problem: str | None = None
    deadline: float | None = None
    items: list[Outcome | None] = []
    """One for each child so far. None while that runs, or is to run again."""
    again: list[int] = []
    running: int = 0
    has_spawned: bool = False
    stopped: str | None = None
    outcome: Outcome | None = None
    unclear: int = 0
    """How many times in a row its judge has given no verdict."""
    has_acted: bool = False
    """A call of one of its children took effect, or may have."""
    unknown_in: str | None = None
    """The node whose outcome is unknown, if that is this one or one that it depends on."""
    caution: str = ""
    """Why its calls with effects must ask a person first."""

    def thread(self, index: int) -> str:
        """The same for every attempt, so a child that is retried knows what it has done."""
        return f"{self.key}-{index}" if self.node.kind in ("map", "loop", "best_of") else self.key

    def value_of(self, name: str) -> Json:
        if name not in self.bound:
            raise Unbound(self.unbound.get(name, f"${{{name}}} has no value"))
        return self.bound[name]

    def outcomes(self) -> list[Outcome]:
        """Of each item of a map that has ended."""
        count = len(self.over) if isinstance(self.over, list) else 0
        items = [*self.items, *[None] * (count - len(self.items))]
        return [item or Outcome("cancelled", error="It did not start.") for item in items]

    def source(self, binding: str) -> Outcome:
        outcome = self.outcome or Outcome("skipped")
        if self.node.kind == "map" and binding.split(".")[1:2] == ["outcomes"]:
            return Outcome(outcome.status, exports={"outcomes": [item.summary() for item in self.outcomes()]})
        return outcome


class ChildState(Struct):
    child: Child
    budget: Budget
    slots: int
    """Those that it holds now. It has none while it rests."""
    grants: int = 0


class Run(Struct):
    id: str
    terms: RunRequest
    """The request, without its messages and with its agent filled in."""
    state: LoopState = LoopState.STARTING
    joined: list[str] = []
    """The requests that steered it. Each stands for it."""
    steps: int = 0
    usage: Usage = Usage()
    earlier_usage: Usage = Usage()
    """Of the runs that it continues, which its limits count too."""
    seconds: float = 0.0
    text: str = ""
    text_seqs: tuple[int, ...] = ()
    finish: Finish | None = None
    """Of the latest reply, if it had no calls and nothing has been asked since."""
    continuations: int = 0
    output: Output | None = None
    output_seq: int = 0
    rejections: int = 0
    rejection: str = ""

    fired: int = 0
    """How many stream rules the latest attempt has set off."""
    paused_by: str | None = None
    held: ReplyHeld | None = None
    held_item: Pending | None = None
    discarded: int = 0

    task: list[Part] = []
    """What the user asked of it, which no compaction drops."""
    recalled_from: str = ""
    guessed_window: int = 0
    overflows: int = 0

    instructed: bool = False
    request_id: str | None = None
    model_index: int = 0
    failures: int = 0
    stale_failures: int = 0
    retry_at: float = 0.0

    calls: dict[str, Call] = {}
    """The open step's calls, in the model's order."""
    screened: bool = False
    """They have all been checked once."""

    recent_steps: list[str] = []
    streaks: list[int] = []
    """For each cycle length, how many steps in a row equalled the step that far back."""
    warned: bool = False

    input: Json = None
    input_checked: bool = False
    workflow: WorkflowBegun | None = None
    must_reopen: bool = False
    nodes: dict[str, NodeState] = {}
    """Each after those that it needs."""
    children: dict[str, ChildState] = {}
    """Those that have not reported, by thread."""
    pleas: dict[str, Plea] = {}
    """Of the children that wait for a grant, by thread."""
    lent: Budget = Budget()
    slots_lent: int = 0
    below: Budget = Budget()
    """What its children have used, but for what is in `usage`."""

    granted: Budget | None = None
    grants: int = 0
    plea: Plea | None = None
    slots: int | None = None
    """How many children a child may have at work. It gives them all back when it rests."""
    allowance: Allowance | None = None
    parent_nonce: str = ""
    inherited_doubts: set[str] = set()
    shared_doubts: set[str] = set()
    """The calls in doubt that its parent and its children know of."""
    at_stake: set[str] = set()
    """The calls that it made or met, by which its own outcome is unknown while they are in doubt."""
    errand: CallEnded | None = None
    exported: set[str] = set()
    acted: dict[str, int] = {}

    phase: str | None = None
    passed: list[str] = []
    evidence: set[str] = set()
    failed_verdicts: int = 0
    unclear: int = 0
    """How many times in a row the judge has given no verdict."""

    crashes: int = 0
    stalled: Stalled | None = None
    stopping: RunInterrupted | None = None
    ended: RunEnded | None = None

    @property
    def parked(self) -> bool:
        return self.state is LoopState.APPROVAL or self.state is LoopState.WAITING_FOR_RESUME

    @property
    def is_over(self) -> bool:
        """It starts nothing more."""
        return self.ended is not None or self.stopping is not None

    @property
    def is_resting(self) -> bool:
        """A child that waits for a person holds no place among the `concurrency`, and must ask for one."""
        return self.slots == 0

    @property
    def total_usage(self) -> Usage:
        return self.earlier_usage + self.usage

    @property
    def has_open_nodes(self) -> bool:
        return any(at.outcome is None for at in self.nodes.values())

    @property
    def spent(self) -> Budget:
        """By it, and by the children that have ended."""
        usage = self.total_usage
        cost, time = math.ceil(min(usage.cost or 0, 1e12) * 1e6), round(self.seconds * 1000)
        return Budget(self.steps, usage.total_tokens, cost, time) + self.below

    @property
    def is_background(self) -> bool:
        return self.terms.run_mode in ("scheduled", "internal_wake")

    @property
    def pending(self) -> tuple[Pending, ...]:
        if self.held_item:
            return (self.held_item,)
        return tuple([call.waiting.item for call in self.calls.values() if call.waiting])

    @property
    def repeats(self) -> int:
        """How many times in a row the latest step, or cycle of steps, has come."""
        if not any(self.streaks):
            return 1
        return 1 + max([streak // length for length, streak in enumerate(self.streaks, 1)])

    def open_actions(self) -> list[str]:
        ids = [self.request_id] if self.request_id else []
        ids += [call.action_id for call in self.calls.values() if call.status == "running"]
        return ids + [call.reconcile_id for call in self.calls.values() if call.status == "reconciling"]


class Note(Struct):
    message: Message
    settles: str | None = None
    """A call whose doubt ends once the model can read this."""


class Unheard(Struct):
    """An attempt at a write that was given up, though it may still end."""

    tool: str
    was_repeated: bool = False


class Export(Struct):
    by: str
    """The agent below that exported it, or nothing for one of the thread's own tools."""
    value: Json


class Delivery(Struct):
    action: CallHandler
    attempts: int = 0
    retry_at: float = 0.0


class State(Struct, forbid_unknown_fields=True):
    thread: str = ""
    nonce: str = ""
    seq: int = 0
    """How many records have been applied."""
    at: float = 0.0
    agent: str | None = None
    profile: Profile = Profile()
    working_set: dict[str, Json] = {}
    exporters: dict[str, str] = {}
    """For each key of the working set that came from a child, its agent."""
    shadowed: dict[str, Export] = {}
    """What a child's export replaced. The thread's rules are held to both values."""
    doubts: dict[str, Doubt] = {}
    """Each is here under its call's id, and under each fingerprint of which it is the latest."""
    unheard: dict[str, Unheard] = {}
    """By action id."""

    turns: list[Message] = []
    """The window: the model's view of the conversation."""
    first_turn: int = 0
    """The number of `turns[0]` in the whole conversation. After a compaction it stands for all before."""
    summary: str = ""
    head_parts: int = 0
    """How many parts of `turns[0]` a compaction put there."""
    head_seq: int = 0
    head_task_of: str | None = None
    """The run whose task is among them."""
    trimmed: set[str] = set()
    has_archive: bool = False
    spools: dict[str, int] = {}
    pinned: str = ""
    recalled: set[str] = set()
    scoped_from: int | None = None
    """The first turn that was said under the present memory scope. None before the first run."""

    turn_tokens: int = 0
    prefix_tokens: int = 0
    reported_tokens: int = 0
    estimated_then: int = 0
    """Our estimate of the request that the provider counted as `reported_tokens`."""
    counted_until: int = 0
    """The first turn that the provider has not counted."""
    learned_windows: dict[str, int] = {}

    message_ids: set[str] = set()
    inbox: list[Note] = []
    """Joins `turns` at the next step, so that nothing comes between a call and its result."""
    added: list[Message] = []
    """History added during a run. It joins `turns` when the run ends."""

    model_turns: int = 0
    model_attempts: int = 0
    call_count: int = 0
    pending_count: int = 0
    verdicts: int = 0
    """How many a model has given."""
    events: list[EventReceived] = []

    run: Run | None = None
    last: Run | None = None
    queue: list[RequestAccepted] = []
    outbox: list[Delivery] = []
    abandoned: set[str] = set()
    """The unfinished runs whose callers have stopped waiting for them."""
    restored: set[str] = set()
    """The runs that were unfinished at a restore. One that gives no answer passes that to the next."""

    @property
    def doubts_by_call(self) -> dict[str, Doubt]:
        """Each once, though `doubts` may hold one under several keys."""
        return {doubt.call_id: doubt for doubt in self.doubts.values()}

    @property
    def active_run(self) -> Run:
        if self.run is None:
            raise UnreadableRecord(f"Record {self.seq} of thread {self.thread!r} belongs to no run.")
        return self.run

    @property
    def bulk(self) -> int:
        """How many turns and items of maps it holds."""
        nodes = self.run.nodes.values() if self.run else ()
        return len(self.turns) + sum([len(at.items) for at in nodes])

    def agent_for(self, accepted: RequestAccepted) -> str:
        if accepted.request.agent_id is not None:
            return accepted.request.agent_id
        return accepted.default_agent if self.agent is None else self.agent

    def queued(self, run_id: str) -> RequestAccepted | None:
        return next((accepted for accepted in self.queue if accepted.run_id == run_id), None)

    @property
    def last_reason(self) -> Reason | None:
        return self.last.ended.reason if self.last and self.last.ended else None


def result_of(thread: str, ended: RunEnded, text: str, output: Output | None = None) -> RunResult:
    result: RunResult = RunResult(
        status=ended.reason.status,
        thread=thread,
        run_id=ended.run_id,
        reason=ended.reason,
        text=text,
        usage=ended.usage,
        error=ended.error,
        unknown_calls=ended.unknown_calls,
        answer=output,
    )
    if ended.earlier_usage == Usage():
        return result
    return replace(result, usage=ended.earlier_usage + ended.usage, earlier_usage=ended.earlier_usage)
