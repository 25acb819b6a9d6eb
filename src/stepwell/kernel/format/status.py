"""What is stored of a thread beside its journal, so that it can be listed and woken."""

from typing import ClassVar, Literal

from stepwell.kernel.format.model import Usage
from stepwell.kernel.format.values import Value

ThreadStatus = Literal["idle", "running", "waiting", "completed", "failed", "cancelled"]


class StatusDetails(Value, frozen=True):
    _stored_name: ClassVar[str] = "Standing"

    status: ThreadStatus = "idle"
    """`running` means that it has work to do, whether or not a process is doing it."""
    run_id: str | None = None
    """The id of the current run, or of the last one."""
    agent: str | None = None
    """The agent that the next wake is for, else the thread's latest."""
    resume_at: float | None = None
    """When a run goes on, or starts, by itself."""
    wake_at: float | None = None
    """When the thread must be woken: at `resume_at`, or sooner if an item expires or a handler is due.

    0 means at once.
    """
    usage: Usage = Usage()
    """What a waiting run has used so far."""
    error: str | None = None
    """Why a waiting run's agent could not be loaded."""
    top_agent: str | None = None
    """For a child: the agent that a process must have to run it."""
    has_children: bool = False
    events: tuple[str, ...] = ()
    """The names of the outside events that its nodes wait for."""
    unread: int = 0
    signals: int = 0
    """How many notices wait for the model, and signals for a node, so that a sender can be refused."""
    earlier_usage: Usage = Usage()
    """The usage of the runs that a waiting run continues."""
    is_undoing: bool = False
    redacts: bool = False
    """Its agent takes text out of what it is sent, so only a process that has that agent may send any."""

    @property
    def needs(self) -> str | None:
        return self.agent if self.top_agent is None else self.top_agent
