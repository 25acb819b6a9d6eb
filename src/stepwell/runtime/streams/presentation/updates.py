"""Every kind of update in the presentation stream. An edge ignores those that it has no form for."""

from dataclasses import dataclass
from typing import Literal

from stepwell.kernel.format.graph import Ending
from stepwell.kernel.format.messages import Attachment, Citation, ToolCall
from stepwell.kernel.format.pending import Decision, Pending
from stepwell.kernel.format.records import CallStatus
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.run_result import Output, RunResult
from stepwell.kernel.format.values import Json
from stepwell.kernel.format.versions import FileChange
from stepwell.runtime.drive.watch import ToolProgress as ToolProgress
from stepwell.runtime.streams.events import PartialOutput as PartialOutput
from stepwell.runtime.streams.events import ReasoningDelta as ReasoningDelta
from stepwell.runtime.streams.events import TextDelta as TextDelta


@dataclass(frozen=True)
class Request:
    run_id: str
    request: RunRequest


@dataclass(frozen=True)
class Amendment:
    """A later request about a run that exists, such as one that brings decisions."""

    run_id: str
    request: RunRequest
    is_refused: bool = False


@dataclass(frozen=True)
class Aside:
    """A message was answered on the side, while the thread was busy."""

    run_id: str
    question: str
    answer: str


@dataclass(frozen=True)
class RunBegan:
    run_id: str


@dataclass(frozen=True)
class TurnBegan:
    """The model has been asked. The `TextDelta`s of this attempt end in a `Message` or are discarded."""

    attempt: int


@dataclass(frozen=True)
class Reasoning:
    attempt: int
    text: str


@dataclass(frozen=True)
class ProviderActivity:
    """What one of the provider's own tools did during a reply. It comes ahead of that reply's `Message`."""

    attempt: int
    index: int
    """Its place among the parts of the reply."""
    tool: str
    text: str


@dataclass(frozen=True)
class Message:
    """A whole reply, with any text that has come in pieces.

    An answer that may yet be rejected comes without its text, and comes again with it once it is accepted.
    """

    attempt: int
    text: str
    calls: tuple[ToolCall, ...] = ()
    """The call that only delivers a typed answer is left out."""
    is_unchecked: bool = False
    """A child's answer is not held back, since nobody takes it for the run's. It is marked instead."""
    citations: tuple[Citation, ...] = ()
    """The sources of `text`, without repeats and without the provider's own form of them."""


@dataclass(frozen=True)
class TextDiscarded:
    """Whatever text this attempt has streamed is no part of the conversation."""

    attempt: int


@dataclass(frozen=True)
class ModelFailed:
    error: str
    will_retry: bool


@dataclass(frozen=True)
class CallBegan:
    call_id: str
    tool: str
    arguments: dict[str, Json] | None
    """None if the stream began too late to learn them."""


@dataclass(frozen=True)
class CallDelegated:
    """Children do the work of this call: a sub-agent, or else the nodes of a plan."""

    call_id: str
    agent: str | None = None
    input: Json = None


@dataclass(frozen=True)
class CallResult:
    call_id: str
    tool: str
    text: str
    status: CallStatus = "done"
    is_from_client: bool = False
    output: Output | None = None
    """The result as JSON, if the client gave it or it is a child's output."""
    files: tuple[Attachment, ...] = ()
    """Its small images, and references to its files. `Queries.file` gives the content of one."""
    change: FileChange | None = None
    """What it did to the workspace. `EdgeRuntime.files_after` gives the files."""


@dataclass(frozen=True)
class ItemOpened:
    item: Pending


@dataclass(frozen=True)
class ItemClosed:
    item_id: str
    how: Literal["decided", "expired", "withdrawn"]
    decision: Decision | None


@dataclass(frozen=True)
class NodeChanged:
    node: str
    status: Literal["running"] | Ending
    error: str | None = None
    deadline: float | None = None
    is_call: bool = False
    """The node is a sub-agent's call in the foreground, so the call and its result say the same."""


@dataclass(frozen=True)
class Remark:
    """A line about how the work goes, for an edge that shows a log."""

    text: str
    is_warning: bool = False


@dataclass(frozen=True)
class Problem:
    """A line about something that went wrong, though the run may get over it."""

    text: str


@dataclass(frozen=True)
class FromChild:
    thread: str
    label: str
    """The child's path from the root, as in `lead/reader[2]`."""
    update: "Update"


@dataclass(frozen=True)
class End:
    """The run has ended or waits. This is the last update of a stream that follows a run."""

    result: RunResult
    cursor: str | None
    """Where another stream can go on from. None if this one met no record."""


Update = (
    Request
    | Amendment
    | Aside
    | RunBegan
    | TurnBegan
    | TextDelta
    | PartialOutput
    | ReasoningDelta
    | Reasoning
    | ProviderActivity
    | Message
    | TextDiscarded
    | ModelFailed
    | CallBegan
    | CallDelegated
    | ToolProgress
    | CallResult
    | ItemOpened
    | ItemClosed
    | NodeChanged
    | Remark
    | Problem
    | FromChild
    | End
)
