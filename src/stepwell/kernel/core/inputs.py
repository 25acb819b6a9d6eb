"""What a driver tells the loop, beside its mail. The result of an action quotes that action's id."""

from stepwell.kernel.format.config import Config
from stepwell.kernel.format.config import Match as Match
from stepwell.kernel.format.grants import Grant
from stepwell.kernel.format.mail import BaseInput, MailItem, Screening
from stepwell.kernel.format.model import ModelFault, ModelReply, Usage
from stepwell.kernel.format.results import Outcome
from stepwell.kernel.format.values import Json, Value


class Opened(BaseInput, frozen=True, tag="opened"):
    """A driver took the thread. This comes first, and the run stands still until the next `Tick`,
    so that everything in the mailbox is known before anything is done."""

    thread: str
    nonce: str
    """Random, and read only if the thread is new. Every id in the thread derives from it."""
    crashed: bool = False
    """The last driver died, and did not let go."""
    alive: tuple[str, ...] = ()
    """Actions whose results this driver will still feed. Any other open action is lost."""
    salt: str = ""
    """Random, and given only for a thread that came from a backup. Each restore has another."""


class Refuse(BaseInput, frozen=True, tag="refuse"):
    """Put on record that a mailbox item was an illegal input."""

    item: MailItem
    reason: str


class AgentLoaded(BaseInput, frozen=True, tag="agent_loaded"):
    """Answers `LoadAgent` with the agent's `Config`."""

    action_id: str
    config: Config


class AgentFailed(BaseInput, frozen=True, tag="agent_failed"):
    """Answers `LoadAgent` when the agent could not be loaded."""

    action_id: str
    error: str


class ModelStreamed(BaseInput, frozen=True, tag="model_streamed"):
    """The model has streamed this text."""

    action_id: str
    text: str


class ModelReturned(BaseInput, frozen=True, tag="model_returned"):
    """A model call gave a reply."""

    action_id: str
    reply: ModelReply
    cost: float | None = None


class ModelRaised(BaseInput, frozen=True, tag="model_raised"):
    """A model call failed."""

    action_id: str
    fault: ModelFault
    usage: Usage = Usage()
    """An estimate, if it had begun to answer."""


class Finding(Value, frozen=True):
    """What validation and the rules say of one call: `arguments` and `matches`, or a `problem`."""

    call_id: str
    arguments: dict[str, Json] = {}
    matches: tuple[Match, ...] = ()
    problem: str | None = None
    grants: tuple[Grant, ...] = ()
    """Those of its tree and its owner. A driver may leave them out if nothing would ask about the call."""


class CallsChecked(BaseInput, frozen=True, tag="calls_checked"):
    """Answers `CheckCalls`, with a finding for each call."""

    action_id: str
    findings: tuple[Finding, ...]


class Reconciled(BaseInput, frozen=True, tag="reconciled"):
    """A tool's `reconcile` has returned."""

    action_id: str
    outcome: Outcome | None
    """None means that `reconcile` cannot tell."""
    screening: Screening | None = None


class HandlerReturned(BaseInput, frozen=True, tag="handler_returned"):
    """Answers `CallHandler`. With an `error`, the handler failed."""

    action_id: str
    error: str | None = None


LoopInput = (
    MailItem
    | Opened
    | Refuse
    | AgentLoaded
    | AgentFailed
    | ModelStreamed
    | ModelReturned
    | ModelRaised
    | CallsChecked
    | Reconciled
    | HandlerReturned
)
