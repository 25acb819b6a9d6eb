"""The actions that this feature asks of a driver, and the inputs that it takes."""

from stepwell.kernel.format.mail import AsideEnded, BaseInput, Notice, TreeMail, UnknownOutcome
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.trees import Budget
from stepwell.kernel.format.values import Tagged, Value


class Addressee(Value, frozen=True):
    """Drop the mail unless the thread has this owner, and this nonce if one is known."""

    owner: str | None
    nonce: str = ""


class SendMail(Tagged, frozen=True, tag="send_mail"):
    """Put this in another thread's mailbox, in the same commit as the records."""

    thread: str
    item: Notice | AsideEnded | TreeMail
    addressee: Addressee | None = None
    """It is set for a thread outside the sender's tree, which may have been deleted and its id used again."""


class Spawn(Value, frozen=True):
    thread: str
    nonce: str
    run_id: str
    request: RunRequest
    doubts: tuple[UnknownOutcome, ...] = ()


class SpawnWorkflow(Tagged, frozen=True, tag="spawn_workflow"):
    """In the same commit as the records: create each thread, unless it exists, and mail it `Requested`."""

    nodes: tuple[Spawn, ...]
    budget: Budget | None = None
    """The budget of each child. It is None if they call no model."""


class PreemptSubAgents(Tagged, frozen=True, tag="preempt_sub_agents"):
    """In the same commit as the records: mail each child a `Cancel`. It passes that on, and then reports."""

    agent_ids: tuple[str, ...]
    """The children's threads."""
    reason: str
    run_ids: tuple[str, ...]
    patient: bool = False


class ToolSpoke(BaseInput, frozen=True, tag="tool_spoke"):
    """A running tool has a message for the run's parent."""

    action_id: str
    text: str


ChildrenAction = SendMail | SpawnWorkflow | PreemptSubAgents
