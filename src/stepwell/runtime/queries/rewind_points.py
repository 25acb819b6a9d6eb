"""The points just before each message of a conversation, at which a fork leaves that message out."""

from collections.abc import AsyncGenerator, Iterable
from typing import NamedTuple

from stepwell.kernel import records as r
from stepwell.kernel.format.messages import Message, Text
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.values import as_text
from stepwell.runtime.drive import journal
from stepwell.stores.protocol import Store, ThreadView


class RewindPoint(NamedTuple):
    thread: str
    """A fork gets its history in one piece, so the points in that history are in the thread it came from."""
    cursor: str
    text: str
    sent_at: float
    run_id: str


async def latest_first(store: Store, thread: str) -> AsyncGenerator[RewindPoint, None]:
    """A message that steered a run, or that was added without one, has no point of its own."""
    inherited: list[str] | None = None
    forked_at, seen = float("inf"), set()
    while thread not in seen and (view := await store.view(thread)):
        seen.add(thread)
        points, fork, history = await _read(store, view, forked_at)
        for point in reversed(points):
            if inherited is None or await _is_within(store, view, point, inherited):
                inherited = None  # All earlier points are within it too.
                yield point
        if fork is None:
            return
        thread, forked_at = fork.source, fork.at
        inherited = _said(history) if inherited is None else inherited


async def _read(
    store: Store, view: ThreadView, until: float
) -> tuple[list[RewindPoint], r.ThreadForked | None, tuple[Message, ...]]:
    """The thread's own points up to that time. If it is a fork, also that record and the history it got."""
    points: list[RewindPoint] = []
    requests: dict[str, RunRequest] = {}
    thread, fork, history, before, seq = view.info.id, None, None, "", 0
    pages = journal.pages(store, thread, view.nonce, 0, view.head)
    async for entry in (entry async for page in pages for entry in page):
        if (record := journal.to_record(thread, entry, seq := seq + 1)).at > until:
            continue
        match record:
            case r.ThreadForked():
                fork = record
            case r.MessagesAdded() if history is None:
                history = record.messages
            case r.RequestAccepted():
                requests[record.run_id] = record.request
            case r.RunStarted() if (request := requests.pop(record.run_id, None)) and request.has_task:
                text = "\n".join(x.text for x in request.turns) if request.turns else as_text(request.input)
                points.append(RewindPoint(thread, before, text, record.at, record.run_id))
            case r.Rewound():
                points = [point for point in points if point.run_id not in record.cut.run_ids]
        before = journal.cursor(entry)
    return points, fork, history or ()


async def _is_within(store: Store, view: ThreadView, point: RewindPoint, inherited: list[str]) -> bool:
    """A fork does not record where it was cut, so the conversations are compared."""
    state = await journal.state_at(store, view, point.cursor)
    said = _said(await journal.conversation(store, point.thread, state))
    return len(said) < len(inherited) and said == inherited[: len(said)]


def _said(messages: Iterable[Message]) -> list[str]:
    parts = (part for message in messages if message.role == "user" for part in message.parts)
    return [part.text for part in parts if isinstance(part, Text) and not part.notice]
