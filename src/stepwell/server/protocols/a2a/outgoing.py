"""An agent as a card, and a run as a task."""

from collections.abc import Iterator, Sequence
from typing import Any

from a2a.types import a2a_pb2 as wire

from stepwell.a2a import data
from stepwell.api.agent import AgentSpec
from stepwell.kernel.format.codec import plain
from stepwell.kernel.format.pending import Pending
from stepwell.kernel.format.run_result import Reason, RunResult
from stepwell.kernel.format.values import as_text, digest
from stepwell.runtime.queries import RunInfo, ThreadView
from stepwell.runtime.queries.status import open_items
from stepwell.runtime.streams.presentation import updates as u
from stepwell.server.caller import Caller
from stepwell.server.protocols.a2a import files, history, parts
from stepwell.server.visibility import Visibility
from stepwell.version import __version__

ANSWER = "answer"
"""The id of the artifact that holds the run's output."""
_ENDINGS = {
    Reason.ANSWER: wire.TASK_STATE_COMPLETED,
    Reason.CANCELLED: wire.TASK_STATE_CANCELED,
    Reason.INTERRUPTED: wire.TASK_STATE_CANCELED,
    Reason.REJECTED: wire.TASK_STATE_REJECTED,
    Reason.REFUSAL: wire.TASK_STATE_REJECTED,
    Reason.INVALID_INPUT: wire.TASK_STATE_REJECTED,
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
        default_input_modes=[data.JSON, "text/plain"]
        if agent.graph
        else ["text/plain", data.JSON, "image/*", "application/pdf", "*/*"],
        default_output_modes=["text/plain", data.JSON, *([] if agent.graph else ["*/*"])],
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
    """The id as the client chose it, without the prefix that scopes it."""
    return run.thread.removeprefix(caller.scoped("-").removesuffix("-"))


async def task(
    caller: Caller,
    run: RunInfo,
    view: ThreadView,
    history_length: int | None,
    sent: wire.Message | None = None,
    *,
    with_files: bool = True,
) -> wire.Task:
    """`sent` is the message that this answers, which may still be in the thread's mail."""
    shown = wire.Task(id=run.id, context_id=context_id(caller, run))
    visibility, status, said = await caller.visibility(view.info), shown.status, []
    if run.ended_seq and (ended := await caller.queries.result(run, view)):
        result = visibility.result(ended)
        status.state = _ENDINGS.get(result.reason or Reason.AGENT_ERROR, wire.TASK_STATE_FAILED)
        if result.status == "completed":
            made = await _file_artifacts(caller, run, view, visibility) if with_files else []
            is_silent = bool(made) and result.answer is None and not result.text.strip()
            shown.artifacts.extend(made if is_silent else [_answer(result), *made])
        else:
            said = [wire.Part(text=result.error or result.status), data.as_part({"reason": result.reason})]
    elif items := open_items(run, view):
        status.state = wire.TASK_STATE_INPUT_REQUIRED
        said = await _asking(caller, view, visibility, items)
    else:
        status.state = wire.TASK_STATE_SUBMITTED if run.status == "queued" else wire.TASK_STATE_WORKING
    if said:
        name = digest([run.id, said[0].text, [item.id for item in open_items(run, view)]])
        status.message.CopyFrom(parts.message(shown, name, wire.ROLE_AGENT, said))
    status.timestamp.FromMilliseconds(int(1000 * await caller.queries.changed_at(run, view)))
    if history_length != 0:
        messages = await history.read(caller, run, view, visibility, shown)
        if sent and not run.ended_seq and all(x.message_id != sent.message_id for x in messages):
            messages.append(history.in_task(shown, sent))
        shown.history.extend(messages[-(history_length or len(messages)) :])
    return shown


def _answer(result: RunResult) -> wire.Artifact:
    output = wire.Part(text=result.text) if result.answer is None else data.as_part(result.output)
    if sources := parts.sources(result.citations):
        output.metadata.update(sources)
    return wire.Artifact(artifact_id=ANSWER, parts=[output])


async def _file_artifacts(
    caller: Caller, run: RunInfo, view: ThreadView, visibility: Visibility
) -> list[wire.Artifact]:
    updates = history.own_updates(caller, run, view)
    found = [file async for update in updates for file in files.returned(visibility.update(update))]
    loader = files.Loader(caller, view)
    made = [await loader.part(file) for file in dict.fromkeys(found)]
    return [
        wire.Artifact(artifact_id=f"file-{number}", name=part.filename, parts=[part])
        for number, part in enumerate(made, 1)
    ]


async def direct_reply(
    caller: Caller, run: RunInfo, view: ThreadView, task: wire.Task
) -> wire.Message | None:
    """The answer as a message, if the run completed with no tool call and no wait."""
    if task.status.state != wire.TASK_STATE_COMPLETED:
        return None
    async for update in history.own_updates(caller, run, view):
        if isinstance(update, u.ItemOpened | u.NodeChanged) or (
            isinstance(update, u.Message) and update.calls
        ):
            return None
    said = task.artifacts[0].parts
    return wire.Message(message_id=run.id, context_id=task.context_id, role=wire.ROLE_AGENT, parts=said)


class Draft:
    """The answer as a stream's client has it. An update that does not append replaces it whole."""

    def __init__(self, task: wire.Task) -> None:
        self._task = task
        self._pieces: list[str] = []

    def after(self, update: u.Update) -> wire.TaskArtifactUpdateEvent | None:
        if isinstance(update, u.TextDelta):
            self._pieces.append(update.text)
            return self._update(wire.Part(text=update.text), append=len(self._pieces) > 1)
        return self._clear() if isinstance(update, u.TurnBegan | u.TextDiscarded) else None

    def settle(self, task: wire.Task) -> Iterator[wire.TaskArtifactUpdateEvent]:
        """Bring the client's artifacts to what the task has."""
        if all(artifact.artifact_id != ANSWER for artifact in task.artifacts) and (cleared := self._clear()):
            yield cleared
        for artifact in task.artifacts:
            (part,) = artifact.parts
            if (
                artifact.artifact_id == ANSWER
                and self._pieces
                and part == wire.Part(text="".join(self._pieces))
            ):
                yield self._update(wire.Part(text=""), append=True, is_last=True)
            else:
                yield wire.TaskArtifactUpdateEvent(
                    task_id=task.id, context_id=task.context_id, artifact=artifact, last_chunk=True
                )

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


async def _asking(
    caller: Caller, view: ThreadView, visibility: Visibility, items: Sequence[Pending]
) -> list[wire.Part]:
    items = [visibility.item(item) for item in items]
    listed = [plain(item) | {"decisions": await caller.decision_types(item, view.info)} for item in items]
    return [wire.Part(text="\n".join(map(parts.ask, items))), data.as_part({"pending": listed})]
