"""What the journal adds up to. Only *apply* changes it. Features add theirs as slices."""

from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from stepwell.kernel.core.actions import CallHandler
from stepwell.kernel.core.slices import Slices
from stepwell.kernel.errors import UnreadableRecord
from stepwell.kernel.format.config import Effect, Handler, Profile
from stepwell.kernel.format.mail import UnknownOutcome
from stepwell.kernel.format.messages import Citation, Message, Part, ToolResult
from stepwell.kernel.format.model import Finish, Usage
from stepwell.kernel.format.pending import Pending, Quorum
from stepwell.kernel.format.records import PendingOpened, RequestAccepted, RunEnded, RunInterrupted, Stalled
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.results import ApprovalRequest, Fault
from stepwell.kernel.format.run_result import Output, Reason, RunResult
from stepwell.kernel.format.states import LoopState
from stepwell.kernel.format.trees import Budget
from stepwell.kernel.format.untrusted import Untrusted
from stepwell.kernel.format.values import Json

LONGEST_CYCLE_STEPS = 4
_PARKED = frozenset({LoopState.APPROVAL, LoopState.WAITING_FOR_RESUME})


def model_call_id(attempt: int) -> str:
    return f"m{attempt}"


class Call(Struct):
    id: str
    tool: str
    written: dict[str, Json] | None
    """The arguments as the model, or a person's accepted edit, gave them. None if they are not JSON."""
    text: str = ""
    """What `written` was read from, if that has digits which `written` may have lost."""
    status: Literal["queued", "waiting", "running", "faulted", "reconciling", "delegated", "ended"] = "queued"
    """A `delegated` call waits for a feature, which will give it its result."""
    arguments: dict[str, Json] | None = None
    """The validated arguments, as the latest pending item or intent fixed them."""
    effect: Effect = "read"
    """The strictest effect that the call was ever started with."""
    changes_files: bool = False
    is_untrusted: bool = False
    holds_exports: bool = False
    """What it exports does not enter the working set when it ends. A feature may put it there later."""
    attempt: int = 0
    retries: int = 0
    retry_at: float = 0.0
    answers: tuple[Json, ...] = ()
    memo: Json = None
    result: ToolResult | None = None

    waiting: PendingOpened | None = None
    gated: bool = False
    """A person approved `arguments`."""
    approved_by: str | None = None
    approvers: tuple[str, ...] = ()
    """Everyone who has approved `arguments`, or the edit."""
    quorums: tuple[Quorum, ...] = ()
    """What its latest approval needed."""
    grant_id: str = ""
    granted: tuple[str, ...] = ()
    approved: tuple[ApprovalRequest, ...] = ()
    request: ApprovalRequest | None = None
    """The tool's own request, if that is what a person last decided on."""
    edit: dict[str, Json] | None = None
    """A person's arguments, not yet validated."""
    edit_is_exact: bool = False
    edited: bool = False
    is_rewritten: bool = False
    """A hook has replaced the model's arguments."""
    before_edits: tuple[tuple[dict[str, Json], dict[str, Json]], ...] = ()
    """`written` and `arguments` as they were before each edit."""
    superseded: tuple[dict[str, Json], ...] = ()
    """Each `arguments` that a person approved, and was asked about again because they had changed."""

    unknown: tuple[int, ...] = ()
    """The attempts that may or may not have acted."""
    is_midway: bool = False
    """It asked a question after it may have acted, so only its own result can tell what it did."""
    fault: Fault | None = None
    reconciles: int = 0
    reconciled: bool = False
    vouched: bool = False
    """A person said `Retry` since the last fault."""
    twin: UnknownOutcome | None = None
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


class Run(Struct):
    id: str
    request: RunRequest
    """The run's request, without its messages and its input, and with its agent filled in."""
    state: LoopState = LoopState.STARTING
    input: Json = None
    input_digest: str = ""
    """For a child, that of its input as it was sent. Checks and hooks may change `input`."""
    continues_last: bool = False
    """It takes up where the thread's last run failed."""
    has_model: bool = True
    """If not, a feature takes its steps, and there is nobody to read a message."""
    joined: list[str] = []
    """The ids of the requests that steered it. Each of them also names this run."""

    started_at: float = 0.0
    steps: int = 0
    seconds: float = 0.0
    usage: Usage = Usage()
    earlier_usage: Usage = Usage()
    """The usage of the runs that this one continues. Its limits count that too."""
    below: Budget = Budget()
    """What the runs below it have used, apart from tokens and cost, which are in `usage`."""

    task: list[Part] = []
    """What the user asked of it, which always stays in the window."""
    citations: tuple[Citation, ...] = ()
    has_called: bool = False
    """Its agent has asked for a call, so a `tool_choice` that forces one has been met."""
    is_instructed: bool = False
    """The model has been given this run's instructions."""
    model_call_id: str | None = None
    """The id of the `RequestModel` that is out."""
    model_index: int = 0
    failures: int = 0
    stale_failures: int = 0
    overflows: int = 0
    guessed_window: int = 0
    retry_at: float = 0.0
    is_reply_counted: bool = False
    """A feature held the next reply back, and its turn and usage were counted then."""

    text: str = ""
    text_seqs: tuple[int, ...] = ()
    finish: Finish | None = None
    """How the latest reply finished, if it had no calls and the model has not been asked since."""
    continuations: int = 0
    output: Output | None = None
    output_seq: int = 0

    calls: dict[str, Call] = {}
    """The open step's calls, in the model's order."""
    screened: bool = False
    """All of `calls` have been checked once."""
    held_item: Pending | None = None
    """A pending item that is about the whole run, and not about a call."""
    exported: dict[str, int] = {}
    """For each key that it has put in the working set, the seq of the latest record that did."""
    depends_on_unknown: set[str] = set()
    """The calls of unknown outcome that it made or met.

    Its own outcome is unknown for as long as theirs is.
    """
    recent_steps: list[str] = []
    streaks: list[int] = []
    """For each cycle length, how many steps in a row equalled the step that far back."""
    warned: bool = False

    crashes: int = 0
    stalled: Stalled | None = None
    stopping: RunInterrupted | None = None
    ended: RunEnded | None = None
    slices: Slices = field(default_factory=Slices)

    @property
    def parked(self) -> bool:
        return self.state in _PARKED

    @property
    def is_over(self) -> bool:
        """Whether the run has ended or is stopping, so that it starts nothing more."""
        return self.ended is not None or self.stopping is not None

    @property
    def total_usage(self) -> Usage:
        return self.earlier_usage + self.usage

    @property
    def is_background(self) -> bool:
        return self.request.run_mode in ("scheduled", "internal_wake")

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
        ids = [self.model_call_id] if self.model_call_id else []
        ids += [call.action_id for call in self.calls.values() if call.status == "running"]
        return ids + [call.reconcile_id for call in self.calls.values() if call.status == "reconciling"]


class Note(Struct):
    message: Message
    settles: str | None = None
    """A call whose outcome counts as known once the model can read this."""


class Unheard(Struct):
    """An attempt at a write that was given up, though it may still end."""

    tool: str
    was_repeated: bool = False


class Delivery(Struct):
    action: CallHandler
    attempts: int = 0
    retry_at: float = 0.0


class State(Struct, forbid_unknown_fields=True):
    thread: str = ""
    nonce: str = ""
    salt: str = ""
    """Set once it has come from a backup, whose original may have given out the ids that were next."""
    seq: int = 0
    """How many records have been applied."""
    at: float = 0.0

    agent: str | None = None
    profile: Profile = Profile()
    working_set: dict[str, Json] = {}
    unknown_outcomes: dict[str, UnknownOutcome] = {}
    """Each is here under its call's id, and under each fingerprint of which it is the latest."""
    unheard: dict[str, Unheard] = {}
    """The attempts that were given up and may still end, by action id."""

    untrusted: Untrusted | None = None
    turns: list[Message] = []
    """The window: the model's view of the conversation."""
    first_turn: int = 0
    """The number of `turns[0]` in the whole conversation. If it is not 0, that turn stands for all before."""
    read_until: tuple[int, int] = (0, 0)
    """The number of the last turn that a model has been sent, and how many parts that turn had."""
    window_changes: int = 0
    """How often turns were cut short or taken out. Until then, `turns` is the whole conversation."""
    pinned: str = ""
    """A text that follows the instructions in every request."""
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
    """These join `turns` at the next step, so that nothing comes between a call and its result."""
    added: list[Message] = []
    """History that was added during a run. It joins `turns` when the run ends."""

    model_turns: int = 0
    model_attempts: int = 0
    call_count: int = 0
    pending_count: int = 0

    run: Run | None = None
    last: Run | None = None
    queue: list[RequestAccepted] = []
    outbox: list[Delivery] = []
    slices: Slices = field(default_factory=Slices)

    @property
    def unknown_by_call(self) -> dict[str, UnknownOutcome]:
        return {unknown.call_id: unknown for unknown in self.unknown_outcomes.values()}

    @property
    def untrusted_sources(self) -> tuple[str, ...]:
        """What marks anything that this thread says. A call that is still running may speak too."""
        calls = self.run.calls.values() if self.run else ()
        running = [call.tool for call in calls if call.is_untrusted and call.status != "ended"]
        return tuple(dict.fromkeys([*(self.untrusted.sources if self.untrusted else ()), *running]))

    @property
    def id_stem(self) -> str:
        """What the id of each new call, item, child and run begins with."""
        return self.nonce + self.salt

    @property
    def active_run(self) -> Run:
        if self.run is None:
            raise UnreadableRecord(f"Record {self.seq} of thread {self.thread!r} belongs to no run.")
        return self.run

    @property
    def bulk(self) -> int:
        """How many turns, and other large things, it holds."""
        slices = self.run.slices.by_kind.values() if self.run else ()
        return len(self.turns) + sum([each.bulk for each in slices])

    def agent_for(self, accepted: RequestAccepted) -> str:
        if accepted.request.agent_id is not None:
            return accepted.request.agent_id
        return accepted.default_agent if self.agent is None else self.agent

    def has_handler(self, agent: str | None, handler: Handler) -> bool:
        """Whether the thread may have this handler.

        It goes by the journal, since a process without the agent can end a run.
        """
        return self.profile.agent != agent or handler in (self.profile.handlers or ())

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
        citations=ended.citations,
        answer=output,
    )
    if ended.earlier_usage == Usage():
        return result
    return replace(result, usage=ended.earlier_usage + ended.usage, earlier_usage=ended.earlier_usage)
