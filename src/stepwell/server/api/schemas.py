"""The bodies of the API, from which its OpenAPI document is made."""

from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from stepwell.kernel.format.graph import NodeKind
from stepwell.kernel.format.pending import Checked, GrantScope, PendingKind
from stepwell.kernel.format.request import OnBusy, Origin, RunMode
from stepwell.kernel.format.run_result import Status
from stepwell.kernel.format.status import ThreadStatus
from stepwell.runtime.queries import RunStatus
from stepwell.server.access import Right
from stepwell.server.limits import MAX_WAIT_SECONDS

T = TypeVar("T")
Id = Annotated[str, Field(min_length=1, max_length=200)]
Reason = Annotated[str, Field(max_length=4000)]
DecisionType = Literal["approve", "deny", "answer", "retry"]


class Given(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class FrontendTool(Given):
    name: str
    description: str = ""
    parameters: dict[str, Any] = {}


class NewFile(Given):
    url: str = Field(description="A `data:` URL that holds it, or an `https:` address.")
    name: str = ""
    media_type: str = Field(default="", description="By default what its URL, content or name says.")


class NewRun(Given):
    input: Any = Field(
        default=None, description="A message, or JSON for an `input_type`. With none, the thread resumes."
    )
    images: list[str] = Field(
        default=[], description="`https:` addresses or `data:` URLs, to go with the message."
    )
    files: list[NewFile] = Field(default=[], description="Documents and recordings, to go with the message.")
    agent: Id | None = Field(default=None, description="By default the thread's, else the server's first.")
    thread: Id | None = Field(default=None, description="To continue or create. By default a new one.")
    must_exist: bool = Field(default=False, description="Answer 404 rather than create the `thread`.")
    on_busy: OnBusy = "queue"
    start_at: float | None = Field(default=None, ge=0, le=1e11, description="In seconds since 1970.")
    frontend_tools: list[FrontendTool] = []
    continue_run_id: Id | None = None
    retry_failed: bool = False
    session_id: Id | None = None
    wait_seconds: float = Field(
        default=0, ge=0, le=MAX_WAIT_SECONDS, description="How long to wait for its result."
    )
    metadata: dict[str, Any] = Field(default={}, description="This and all below need the host's leave.")
    limits: dict[str, Any] | None = None
    overrides: dict[str, Any] | None = None
    origin: Origin = "user"
    run_mode: RunMode = "foreground"
    parent_run_id: Id | None = None
    parent_thread_id: Id | None = None


class Approve(Given):
    type: Literal["approve"]
    arguments: dict[str, Any] | None = Field(
        default=None, description="If given, they replace the pending ones whole."
    )
    always: bool = Field(default=False, description="Give a grant, so that later calls are not asked about.")
    matching: dict[str, Any] | None = Field(default=None, description="Only for calls with these values.")
    scope: GrantScope = "tree"
    expires_in: float | None = Field(default=None, description="In seconds.")


class Deny(Given):
    type: Literal["deny"]
    reason: Reason | None = None


class Answer(Given):
    type: Literal["answer"]
    value: Any


class Retry(Given):
    type: Literal["retry"]


class Cancel(Given):
    reason: Reason | None = None


class Fork(Given):
    at: str | None = Field(default=None, description="A cursor. By default the thread's end.")
    thread: Id | None = Field(default=None, description="The new thread's id.")


class Signal(Given):
    event: Id
    value: Any = None


class ProblemDetails(BaseModel):
    type: str
    title: str
    status: int
    detail: str


class Health(BaseModel):
    status: Literal["ok"]


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: str | None = Field(description="Pass it as `after` for the next page. Null on the last.")


class Agent(BaseModel):
    name: str
    description: str
    is_workflow: bool
    input_schema: dict[str, Any] | None
    output_schema: dict[str, Any] | None


class Usage(BaseModel):
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    cost: float | None
    reasoning_tokens: int = Field(description="A part of `output_tokens`.")


class Citation(BaseModel):
    url: str | None = Field(description="As the provider gave it. Check its scheme before you link to it.")
    title: str | None
    quote: str | None


class Closed(BaseModel):
    how: Literal["decided", "expired", "withdrawn"]
    at: float
    decision: dict[str, Any] | None = Field(description="With its `type`, and who made it as `by`.")


class Quorum(BaseModel):
    count: int
    who: list[str] = Field(description="Whose approval counts. If it is empty, anyone's does.")
    excluded: list[str]


class Pending(BaseModel):
    id: str
    kind: PendingKind
    reason: str
    thread: str
    root: str
    agent: str
    run_id: str
    call_id: str
    tool: str
    phase: str | None
    arguments: dict[str, Any]
    command: str | None
    answer_schema: dict[str, Any] | None = Field(alias="schema")
    opened_at: float
    expires_at: float | None
    owner: str | None
    asked_by: Literal["rule", "tool", "hook"]
    about: Checked | None = Field(description="What a guard holds back, if that is not a call.")
    quorums: list[Quorum] = Field(description="It stays open until `votes` meet each of these.")
    votes: list[str] = Field(description="Who has approved it, apart from whoever closed it.")
    untrusted: list[str] = Field(description="The untrusted sources that are a reason for asking.")
    is_failed_undo: bool = Field(description="Whether this `uncertain` item is about an undo that failed.")


class Item(Pending):
    title: str = Field(description="Of its root thread.")
    decisions: list[DecisionType] = Field(description="Those that this principal may make now.")
    may_edit: bool
    may_grant: bool
    closed: Closed | None


class Grant(BaseModel):
    id: str = Field(description="That of the item on which it was given.")
    tool: str
    matching: dict[str, Any]
    root: str | None = Field(description="Null if it holds wherever `agent` works for `owner`.")
    owner: str | None
    agent: str
    by: str | None
    at: float
    expires_at: float | None
    may_revoke: bool


class UnknownCall(BaseModel):
    thread: str
    call_id: str
    tool: str


class Result(BaseModel):
    status: Status
    thread: str
    run_id: str
    reason: str | None
    output: Any
    text: str
    pending: list[Pending]
    awaited: list[list[str]] = Field(description="Outside events, each as a thread and a name.")
    usage: Usage
    earlier_usage: Usage
    error: str | None
    resume_at: float | None
    unknown_calls: list[UnknownCall]
    citations: list[Citation]


class Run(BaseModel):
    id: str
    thread: str
    status: RunStatus
    reason: str | None
    agent: str | None
    created_at: float
    parent_run_id: str | None
    parent_thread_id: str | None
    session_id: str | None
    joined: str | None
    aside_thread: str | None = Field(default=None, description="The copy of `thread` that an aside runs on.")
    is_dropped: bool | None = Field(
        default=None,
        description="Whether a rewind took it out of the conversation. Null in a listing with no `thread`.",
    )
    result: Result | None = Field(
        default=None, description="Once it has ended or waits. A listing leaves it out."
    )


class Failure(BaseModel):
    run_id: str
    reason: str
    error: str | None = Field(description="How its error begins.")
    remedy: Literal["continue", "retry"] | None = Field(
        description="Set if you may send `run_id` as `continue_run_id`. "
        "With `retry`, only the nodes that did not complete run again."
    )
    limit: str | None = Field(description="The field of `limits` that must be higher for the run to go on.")
    may_raise_limit: bool = Field(description="Whether a client may send it, and not only the host.")


class Thread(BaseModel):
    id: str
    title: str = Field(description="How its first request begins.")
    excerpt: str = Field(description="In a search, a few words of the message that matched. Else empty.")
    status: ThreadStatus = Field(description="`running` if any thread below it is.")
    agent: str | None
    owner: str | None
    parent: str | None
    root: str | None
    created_at: float
    updated_at: float
    records: int
    pending: int
    queued: int
    failure: Failure | None = Field(description="Set if its last run failed.")


class ThreadDetail(Thread):
    cursor: str | None = Field(description="Of its last record.")
    run: Run | None = Field(description="The current one, else the last.")
    rights: list[Right]
    needs_agent: bool = Field(description="Its agent is not served here, so a message must name another.")
    has_workspace: bool = Field(description="Whether it has a workspace, or will when it next runs.")
    may_steer: bool = Field(description="Whether a message of yours is set up like its unfinished run.")


class Event(BaseModel):
    model_config = ConfigDict(extra="allow")
    type: str


class Records(BaseModel):
    items: list[Event] = Field(description="Oldest first.")
    before: str | None = Field(description="Pass it as `before` for the page before. Null at the start.")
    after: str | None = Field(description="Pass it as `after`, here or to the events, to go on from here.")
    has_more: bool = Field(description="Whether there are records after these.")


class Message(BaseModel):
    role: Literal["user", "assistant"]
    parts: list[Event]
    id: str | None


class ModelRequest(BaseModel):
    model: str
    system: str
    messages: list[Message]
    tools: list[dict[str, Any]]
    provider_tools: list[dict[str, Any]]
    searchable: list[dict[str, Any]]
    settings: dict[str, Any]
    output_schema: dict[str, Any] | None


class WorkspaceFile(BaseModel):
    path: str = Field(description="Relative, with `/`. U+FFFD stands for bytes that are not UTF-8.")
    change: Literal["added", "changed", "deleted"] | None = Field(
        description="Against the source or `since`."
    )
    size: int | None = Field(description="In bytes. Null for a link, and for a file that was deleted.")
    link_target: str | None = Field(description="What it points to, if it is a link.")
    url: str | None = Field(description="Downloads exactly this file from this server. Null if `size` is.")


class WorkspaceFiles(Page[WorkspaceFile]):
    at: str = Field(description="Pass it as `at`, so that further pages are of the same moment.")


class WorkspaceStep(BaseModel):
    cause: Literal["call", "upload", "attachment", "child", "rewind"]
    tool: str | None
    changed_at: float
    since: str = Field(description="Pass it, with `at`, for the diff of this step.")
    at: str
    fork_at: str | None = Field(description="Fork there to rewind. Null if other calls were still open.")


class Uploaded(BaseModel):
    thread: str
    path: str = Field(description="Where the file is, once `.`, `..` and links have been followed.")


class NodeChild(BaseModel):
    index: int
    thread: str
    status: str
    error: str | None


class Node(BaseModel):
    id: str
    kind: NodeKind
    target: str
    needs: list[str]
    status: str
    error: str | None
    counts: dict[str, int] = Field(description="Of its children, by status.")
    children: list[NodeChild] = Field(description="Up to 20, those that have not completed first.")
