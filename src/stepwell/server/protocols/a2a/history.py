"""A task's history: what the client and the agent have said to each other in one run."""

from collections.abc import AsyncIterator

from a2a.types import a2a_pb2 as wire

from stepwell.a2a import data
from stepwell.kernel.format import notices
from stepwell.kernel.format.codec import plain
from stepwell.kernel.format.messages import File, Image, Text
from stepwell.kernel.format.request import RunRequest
from stepwell.runtime.queries import RunInfo, ThreadView
from stepwell.runtime.streams.presentation import updates as u
from stepwell.server.caller import Caller
from stepwell.server.protocols.a2a import envelope, files, parts
from stepwell.server.visibility import Visibility


async def stored_updates(
    caller: Caller, run: RunInfo, view: ThreadView, *, past_end: int = 0
) -> AsyncIterator[u.Update]:
    records = caller.queries.records_since_request(run, view, past_end=past_end)
    async for update in caller.present(records, None, await caller.visibility(view.info)):
        yield update


async def own_updates(caller: Caller, run: RunInfo, view: ThreadView) -> AsyncIterator[u.Update]:
    """Without those of the run that it was queued behind."""
    is_ours = False
    async for update in stored_updates(caller, run, view):
        is_ours = update.run_id == run.id if isinstance(update, u.RunBegan) else is_ours
        if is_ours:
            yield update


async def read(
    caller: Caller, run: RunInfo, view: ThreadView, visibility: Visibility, task: wire.Task
) -> list[wire.Message]:
    by_id: dict[str, wire.Message] = {}  # A message that was sent twice is listed once.
    is_ours, loader = False, files.Loader(caller, view)

    def add(name: str, role: wire.Role, *said: wire.Part) -> None:
        by_id.setdefault(name, parts.message(task, name, role, said))

    def add_sent(message: wire.Message) -> None:
        by_id.setdefault(message.message_id, in_task(task, message))

    # If a decision ends the run at once, the message that brought it is on record just after that end.
    async for update in stored_updates(caller, run, view, past_end=1):
        match update:
            case u.RunBegan():
                is_ours = update.run_id == run.id
            case u.Request(run_id=run.id, request=request) if request.has_task:
                if sent := await envelope.read(request, loader):
                    add_sent(sent.message)
                elif said := await _without_envelope(request, visibility, loader):
                    name = request.dispatch_id if request.adapter == "a2a" else None
                    add(name or run.id, wire.ROLE_USER, *said)
            case u.Amendment(run_id=run.id) if sent := await envelope.read(update.request, loader):
                for item_id in sent.decided:
                    by_id.pop(f"{item_id}.decision", None)
                    # A child's item has no record in this thread.
                    if item_id not in by_id and (row := await caller.queries.find_item(item_id)):
                        add(item_id, wire.ROLE_AGENT, wire.Part(text=parts.ask(visibility.item(row.item))))
                add_sent(sent.message)
            case u.Message() if is_ours and update.text:
                reply = wire.Part(text=update.text, metadata=parts.sources(update.citations))
                add(f"{run.id}.{update.attempt}", wire.ROLE_AGENT, reply)
            case u.ItemOpened(item=item) if is_ours:
                add(item.id, wire.ROLE_AGENT, wire.Part(text=parts.ask(visibility.item(item))))
            case u.ItemClosed(decision=decision) if is_ours and decision:
                add(f"{decision.id}.decision", wire.ROLE_USER, data.as_part({"decisions": [plain(decision)]}))
    return list(by_id.values())


def in_task(task: wire.Task, message: wire.Message) -> wire.Message:
    copy = wire.Message()
    copy.CopyFrom(message)
    copy.task_id, copy.context_id = task.id, task.context_id
    return copy


async def _without_envelope(
    request: RunRequest, visibility: Visibility, loader: files.Loader
) -> list[wire.Part]:
    """The parts of a request that has no envelope, such as one that came by another protocol."""
    said = [part for turn in visibility.turns(request) for part in notices.as_sent(turn).parts]
    made = [
        wire.Part(text=part.text) if isinstance(part, Text) else await loader.part(part)
        for part in said
        if isinstance(part, Text | Image | File)
    ]
    if (given := request.input) is not None:
        made.append(wire.Part(text=given) if isinstance(given, str) else data.as_part(given))
    return made
