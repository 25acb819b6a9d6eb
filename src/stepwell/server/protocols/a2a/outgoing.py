"""An agent as a card, and a run as a task."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

from a2a.types import a2a_pb2 as wire
from google.protobuf.json_format import ParseDict  # type: ignore[import-untyped, unused-ignore]

from stepwell.api.agent import AgentSpec
from stepwell.kernel import records as r
from stepwell.kernel.format import notices
from stepwell.kernel.format.codec import plain
from stepwell.kernel.format.messages import Image, Message, Text
from stepwell.kernel.format.pending import Pending
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.run_result import Reason
from stepwell.kernel.format.values import Json, as_text, digest
from stepwell.kernel.inputs import Amended
from stepwell.runtime.drive import journal
from stepwell.runtime.queries import results
from stepwell.runtime.streams.accepted_text import AcceptedText, AnswerFilter
from stepwell.runtime.streams.events import TextDelta
from stepwell.server.api.common import status_of
from stepwell.server.caller import Caller
from stepwell.server.protocols.a2a import envelope
from stepwell.server.protocols.a2a.incoming import MAX_EXACT_NUMBER
from stepwell.server.visibility import Visibility
from stepwell.stores.protocol import RunInfo, ThreadView
from stepwell.version import __version__

ANSWER = "answer"
"""The id of a task's one artifact."""
_JSON = "application/json"
_ENDINGS = {
    Reason.ANSWER: wire.TASK_STATE_COMPLETED,
    Reason.CANCELLED: wire.TASK_STATE_CANCELED,
    Reason.INTERRUPTED: wire.TASK_STATE_CANCELED,
    Reason.REJECTED: wire.TASK_STATE_REJECTED,
    Reason.REFUSAL: wire.TASK_STATE_REJECTED,
    Reason.INVALID_INPUT: wire.TASK_STATE_REJECTED,
}
_ASKS = {
    "approval": "Approval is needed for {subject} {arguments}. {reason}",
    "question": "{reason}",
    "frontend_tool": "The result of {subject} {arguments} is needed.",
    "uncertain": "The outcome of {subject} {arguments} is unknown. {reason}",
}


def card(agent: AgentSpec[Any], url: str) -> wire.AgentCard:
    description = agent.description or f"The agent {agent.name}."
    types = {"Input": agent.input_type, "Output": agent.output}
    schemas = [f"{name} is a data part with the schema {as_text(x.schema)}" for name, x in types.items() if x]
    return wire.AgentCard(
        name=agent.name,
        description=description,
        version=__version__,
        supported_interfaces=[
            wire.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
        ],
        capabilities={"streaming": True, "push_notifications": False, "extended_agent_card": False},
        security_schemes={"bearer": wire.SecurityScheme(http_auth_security_scheme={"scheme": "Bearer"})},
        security_requirements=[wire.SecurityRequirement(schemes={"bearer": wire.StringList()})],
        default_input_modes=[_JSON, "text/plain"] if agent.graph else ["text/plain", _JSON, "image/*"],
        default_output_modes=["text/plain", _JSON],
        skills=[
            wire.AgentSkill(
                id=agent.name,
                name=agent.name,
                description="\n".join([description, *schemas]),
                tags=["workflow" if agent.graph else "agent"],
            )
        ],
    )


def context_id(caller: Caller, run: RunInfo) -> str:
    """As the client chose it, without the prefix that scopes it."""
    return run.thread.removeprefix(caller.scoped("-").removesuffix("-"))


def open_items(run: RunInfo, view: ThreadView) -> tuple[Pending, ...]:
    """A run that is queued behind a waiting one has none."""
    return view.pending if view.standing.run_id == run.id and status_of(view) == "waiting" else ()


async def task(
    caller: Caller,
    run: RunInfo,
    view: ThreadView,
    history_length: int | None,
    sent: wire.Message | None = None,
) -> wire.Task:
    """`sent` is the message that this answers, which may still be in the thread's mail."""
    shown, visibility = (
        wire.Task(id=run.id, context_id=context_id(caller, run)),
        await caller.visibility(view.info),
    )
    status, parts = shown.status, []
    if run.ended_seq:
        result = visibility.result(await results.ended(caller.store, run))
        status.state = _ENDINGS.get(result.reason or Reason.AGENT_ERROR, wire.TASK_STATE_FAILED)
        if result.status == "completed":
            output = wire.Part(text=result.text) if result.answer is None else _data(result.output)
            shown.artifacts.append(wire.Artifact(artifact_id=ANSWER, parts=[output]))
        else:
            parts = [wire.Part(text=result.error or result.status), _data({"reason": result.reason})]
    elif items := open_items(run, view):
        status.state = wire.TASK_STATE_INPUT_REQUIRED
        parts = await _asking(caller, view, visibility, items)
    else:
        status.state = wire.TASK_STATE_SUBMITTED if run.status == "queued" else wire.TASK_STATE_WORKING
    if parts:
        name = digest([run.id, parts[0].text, [item.id for item in open_items(run, view)]])
        status.message.CopyFrom(_message(shown, name, wire.ROLE_AGENT, parts))
    seq = 0 if run.status == "queued" else run.ended_seq or view.head
    times = [record.at async for record in records(caller, run.thread, seq, seq)]
    status.timestamp.FromMilliseconds(int(1000 * max([run.created_at, *times])))
    if history_length != 0:
        history = await _history(caller, run, view, visibility, shown)
        if sent and not run.ended_seq and all(x.message_id != sent.message_id for x in history):
            history.append(_in_task(shown, sent))
        shown.history.extend(history[-(history_length or len(history)) :])
    return shown


class Draft:
    """The artifact as a stream's client has it. An update that does not append replaces it whole."""

    def __init__(self, task: wire.Task) -> None:
        self._task = task
        self._pieces: list[str] = []

    def after(self, event: object) -> wire.TaskArtifactUpdateEvent | None:
        if isinstance(event, TextDelta | AcceptedText):
            self._pieces.append(event.text)
            return self._update(wire.Part(text=event.text), append=len(self._pieces) > 1)
        is_void = isinstance(event, r.StreamRuleFired) and event.match.action in ("stop", "retry")
        return self._clear() if is_void or isinstance(event, r.ModelFailed | r.ModelRequested) else None

    def settle(self, task: wire.Task) -> wire.TaskArtifactUpdateEvent | None:
        if not task.artifacts:
            return self._clear()
        (part,) = task.artifacts[0].parts
        is_sent = bool(self._pieces) and part.text == "".join(self._pieces)
        return self._update(wire.Part(text="") if is_sent else part, append=is_sent, is_last=True)

    def _clear(self) -> wire.TaskArtifactUpdateEvent | None:
        had, self._pieces = self._pieces, []
        return self._update(wire.Part(text=""), append=False) if had else None

    def _update(
        self, part: wire.Part, *, append: bool, is_last: bool = False
    ) -> wire.TaskArtifactUpdateEvent:
        return wire.TaskArtifactUpdateEvent(
            task_id=self._task.id,
            context_id=self._task.context_id,
            artifact=wire.Artifact(artifact_id=ANSWER, parts=[part]),
            append=append,
            last_chunk=is_last,
        )


async def records(caller: Caller, thread: str, first: int, last: int) -> AsyncIterator[r.Record]:
    """None if `first` is 0, as it is for a run that is still in its thread's mail."""
    if first:
        async for page in journal.pages(caller.store, thread, first - 1, max(first, last)):
            for entry in page:
                yield journal.to_record(thread, entry, entry.seq)


async def _history(
    caller: Caller, run: RunInfo, view: ThreadView, visibility: Visibility, shown: wire.Task
) -> list[wire.Message]:
    """By id, so a message that was sent twice is there once."""
    history: dict[str, wire.Message] = {}
    is_ours, answers = False, AnswerFilter(caller.site.roster, None)

    def add(name: str, role: wire.Role, *parts: wire.Part) -> None:
        history.setdefault(name, _message(shown, name, role, parts))

    def add_sent(message: wire.Message) -> None:
        history.setdefault(message.message_id, _in_task(shown, message))

    # If a decision ends the run at once, the message that brought it is on record just after that end.
    last = min(run.ended_seq + 1, max(view.head, run.ended_seq)) if run.ended_seq else view.head
    async for record in records(caller, run.thread, run.accepted_seq, last):
        for event in answers.let_out(record):
            match event:
                case r.RunStarted():
                    is_ours = event.run_id == run.id
                case r.RequestAccepted(request=request) if event.run_id == run.id and request.has_task:
                    if sent := envelope.read(request):
                        add_sent(sent.message)
                    elif parts := _parts(request, visibility):
                        name = request.dispatch_id if request.adapter == "a2a" else None
                        add(name or run.id, wire.ROLE_USER, *parts)
                case (
                    r.RunAmended(run_id=run.id, request=request)
                    | r.Refused(item=Amended(run_id=run.id, request=request))
                ) if sent := envelope.read(request):
                    for item_id in sent.decided:
                        history.pop(f"{item_id}.decision", None)
                        # A child's item has no record in this thread.
                        if item_id not in history and (row := await caller.store.pending_row(item_id)):
                            add(item_id, wire.ROLE_AGENT, wire.Part(text=_ask(visibility.item(row.item))))
                    add_sent(sent.message)
                case r.ModelReplied(message=Message(text=text)) | AcceptedText(text=text) if is_ours and text:
                    add(f"{run.id}.{event.attempt}", wire.ROLE_AGENT, wire.Part(text=text))
                case r.PendingOpened(item=item) if is_ours:
                    add(item.id, wire.ROLE_AGENT, wire.Part(text=_ask(visibility.item(item))))
                case r.PendingClosed(decision=decision) if is_ours and decision:
                    add(f"{decision.id}.decision", wire.ROLE_USER, _data({"decisions": [plain(decision)]}))
    return list(history.values())


def _in_task(task: wire.Task, message: wire.Message) -> wire.Message:
    placed = wire.Message()
    placed.CopyFrom(message)
    placed.task_id, placed.context_id = task.id, task.context_id
    return placed


def _parts(request: RunRequest, visibility: Visibility) -> list[wire.Part]:
    """Of a request that has no envelope, such as one that came by another protocol."""
    said = [part for turn in visibility.turns(request) for part in notices.as_sent(turn).parts]
    parts = [_part(part) for part in said if isinstance(part, Text | Image)]
    if (given := request.input) is not None:
        parts.append(wire.Part(text=given) if isinstance(given, str) else _data(given))
    return parts


async def _asking(
    caller: Caller, view: ThreadView, visibility: Visibility, items: Sequence[Pending]
) -> list[wire.Part]:
    items = [visibility.item(item) for item in items]
    listed = [plain(item) | {"decisions": await caller.decision_types(item, view.info)} for item in items]
    return [wire.Part(text="\n".join(map(_ask, items))), _data({"pending": listed})]


def _ask(item: Pending) -> str:
    words = _ASKS[item.kind]
    return words.format(subject=item.subject, arguments=as_text(item.arguments), reason=item.reason).strip()


def _message(task: wire.Task, name: str, role: wire.Role, parts: Sequence[wire.Part]) -> wire.Message:
    return wire.Message(message_id=name, task_id=task.id, context_id=task.context_id, role=role, parts=parts)


def _part(part: Text | Image) -> wire.Part:
    return (
        wire.Part(text=part.text) if isinstance(part, Text) else wire.Part(url=part.url, media_type="image/*")
    )


def _data(value: Json) -> wire.Part:
    ParseDict(_exact(value), (part := wire.Part(media_type=_JSON)).data)
    return part


def _exact(value: Json) -> Json:
    """An integer that a double would round becomes a string."""
    if isinstance(value, dict):
        return {key: _exact(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_exact(item) for item in value]
    return str(value) if isinstance(value, int) and abs(value) > MAX_EXACT_NUMBER else value
