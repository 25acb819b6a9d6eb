"""What the loop and its calls ask of a driver. `kernel.actions` has these, and those of each feature."""

from stepwell.kernel.format.config import Effect
from stepwell.kernel.format.model import ModelRequest, Usage
from stepwell.kernel.format.pending import Pending
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.results import ApprovalRequest
from stepwell.kernel.format.run_result import Reason, RunResult
from stepwell.kernel.format.trees import View
from stepwell.kernel.format.values import Json, Tagged, Value


class LoadAgent(Tagged, frozen=True, tag="load_agent"):
    """Turn the agent into a `Config`, and answer with `AgentLoaded` or `AgentFailed`.

    A driver that lacks the agent lets the thread go.
    """

    id: str
    run_id: str
    terms: RunRequest
    instructions: str | None = None
    """What this run has told the model so far. Instructions that are a function are not run again."""


class RequestModel(Tagged, frozen=True, tag="request_model"):
    """Make one attempt at a model call.

    Feed any `ModelStreamed` and `StreamMatched`, and then `ModelReturned`, `ModelRaised` or `CallRefused`.
    """

    id: str
    model: str
    request: ModelRequest
    input_estimate: int = 0
    """The request's size in tokens, which prices a call that reports no usage."""
    holds_text: bool = False
    """The reply may be an answer that is then rejected, so show none of it as it streams."""


class Candidate(Value, frozen=True):
    call_id: str
    tool: str
    arguments: dict[str, Json]
    """The arguments as the model wrote them, or as a person edited them."""
    expected: dict[str, Json] | None = None
    """What they validated to before. A default that is random must come out the same again."""
    text: str = ""
    """The JSON that `arguments` were read from, if it has a number whose digits a float may not keep."""
    before_edits: tuple[tuple[dict[str, Json], dict[str, Json]], ...] = ()
    """For each edit, the arguments as they had been written and shown. What it left alone stays as it was."""
    superseded: tuple[dict[str, Json], ...] = ()
    """Approved values that a validator then changed. Where it changes them once more, `expected` holds."""


class CheckCalls(Tagged, frozen=True, tag="check_calls"):
    """Validate each call and list the rules that match it, in `CallsChecked`. The kernel judges."""

    id: str
    calls: tuple[Candidate, ...]
    views: tuple[View, ...] = ()
    """A rule is also asked about each of these working sets that is its agent's.

    The strictest answer holds.
    """
    is_untrusted: bool = False
    """The thread is marked, so a call may be asked about though no rule says so."""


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


class ExecuteTools(Tagged, frozen=True, tag="execute_tools"):
    """Run these at once. Answer each with `ToolReturned`, or with `Reconciled` if it is a `reconcile`."""

    calls: tuple[Invocation, ...]


class StoreTexts(Tagged, frozen=True, tag="store_texts"):
    """Store each text whole under its ref, in the same commit as the records."""

    texts: dict[str, str]


class StopWork(Tagged, frozen=True, tag="stop_work"):
    """Stop these actions. Each tool must still be answered, if only with a `Fault`."""

    action_ids: tuple[str, ...]


class RequestApproval(Tagged, frozen=True, tag="request_approval"):
    """Publish these pending items. Each is answered with `Decided`."""

    requests: tuple[Pending, ...]


class AwaitingResume(Tagged, frozen=True, tag="awaiting_resume"):
    """Nothing is in flight. Feed `Decided` for an item, `Tick` at `wake_at`, or any mail that comes."""

    items: tuple[Pending, ...] = ()
    wake_at: float | None = None


class CallHandler(Tagged, frozen=True, tag="call_handler"):
    """Pass `item` to `on_pending`, or `result` to `on_finished`. Answer with `HandlerReturned`."""

    id: str
    run_id: str
    terms: RunRequest
    item: Pending | None = None
    result: RunResult | None = None


class FinishRun(Tagged, frozen=True, tag="finish_run"):
    """The run gave an answer, was refused one, or met a limit."""

    reason: Reason
    usage: Usage
    result: RunResult
    agent: str | None = None


class AbortRun(Tagged, frozen=True, tag="abort_run"):
    """The run ended on a fault or a cancel."""

    error: str
    result: RunResult


class Noop(Tagged, frozen=True, tag="noop"):
    """There is nothing to do."""


LoopAction = (
    LoadAgent
    | RequestModel
    | CheckCalls
    | ExecuteTools
    | StoreTexts
    | StopWork
    | RequestApproval
    | AwaitingResume
    | CallHandler
    | FinishRun
    | AbortRun
    | Noop
)
