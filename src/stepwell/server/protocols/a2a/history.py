"""A task's history: what the client and the agent have said to each other in one run."""

from collections.abc import AsyncIterator

from a2a.types import a2a_pb2 as wire

from stepwell.kernel.format import notices
from stepwell.kernel.format.codec import plain
from stepwell.kernel.format.messages import Image, Text
from stepwell.kernel.format.request import RunRequest
from stepwell.runtime.queries import RunInfo, ThreadView
from stepwell.runtime.streams.presentation import updates as u
from stepwell.server.caller import Caller
from stepwell.server.protocols.a2a import envelope, parts
from stepwell.server.visibility import Visibility


def stored_updates(
    caller: Caller, run: RunInfo, view: ThreadView, *, past_end: int = 0
) -> AsyncIterator[u.Update]:
    records = caller.queries.records_since_request(run, view, past_end=past_end)
    return caller.runtime.presenter(None).stream(records)


async def read(
    caller: Caller, run: RunInfo, view: ThreadView, visibility: Visibility, task: wire.Task
) -> list[wire.Message]:
    by_id: dict[str, wire.Message] = {}  # A message that was sent twice is listed once.
    is_ours = False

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
                if sent := envelope.read(request):
                    add_sent(sent.message)
                elif said := _without_envelope(request, visibility):
                    name = request.dispatch_id if request.adapter == "a2a" else None
                    add(name or run.id, wire.ROLE_USER, *said)
            case u.Amendment(run_id=run.id) if sent := envelope.read(update.request):
                for item_id in sent.decided:
                    by_id.pop(f"{item_id}.decision", None)
                    # A child's item has no record in this thread.
                    if item_id not in by_id and (row := await caller.queries.find_item(item_id)):
                        add(item_id, wire.ROLE_AGENT, wire.Part(text=parts.ask(visibility.item(row.item))))
                add_sent(sent.message)
            case u.Message() if is_ours and update.text:
                add(f"{run.id}.{update.attempt}", wire.ROLE_AGENT, wire.Part(text=update.text))
            case u.ItemOpened(item=item) if is_ours:
                add(item.id, wire.ROLE_AGENT, wire.Part(text=parts.ask(visibility.item(item))))
            case u.ItemClosed(decision=decision) if is_ours and decision:
                add(f"{decision.id}.decision", wire.ROLE_USER, parts.data({"decisions": [plain(decision)]}))
    return list(by_id.values())


def in_task(task: wire.Task, message: wire.Message) -> wire.Message:
    copy = wire.Message()
    copy.CopyFrom(message)
    copy.task_id, copy.context_id = task.id, task.context_id
    return copy


def _without_envelope(request: RunRequest, visibility: Visibility) -> list[wire.Part]:
    """The parts of a request that has no envelope, such as one that came by another protocol."""
    said = [part for turn in visibility.turns(request) for part in notices.as_sent(turn).parts]
    made = [parts.content(part) for part in said if isinstance(part, Text | Image)]
    if (given := request.input) is not None:
        made.append(wire.Part(text=given) if isinstance(given, str) else parts.data(given))
    return made
