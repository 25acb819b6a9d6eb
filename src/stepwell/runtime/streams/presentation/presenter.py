"""From the events of a run, and of the children below it, to updates."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import dataclass, field

from stepwell.kernel import records as r
from stepwell.kernel.format.pending import Approve, Decision, Pending
from stepwell.kernel.format.run_result import RunResult
from stepwell.kernel.format.values import Json
from stepwell.runtime.streams.child_events import ChildEvent, Event
from stepwell.runtime.streams.events import OwnEvent
from stepwell.runtime.streams.presentation import progress
from stepwell.runtime.streams.presentation import updates as u
from stepwell.runtime.streams.presentation.accepted_text import AcceptedText, whole_reply
from stepwell.runtime.streams.presentation.calls import Calls
from stepwell.runtime.streams.presentation.children import Children, step_begun

ITEMS_PER_COUNT = 100


@dataclass
class _Thread:
    label: str | None
    """Empty for the root. None for a child that is only counted, and for all below such a child."""
    calls: Calls
    children: Children = field(default_factory=Children)
    call_nodes: set[str] = field(default_factory=set)


class Presenter:
    """Give it events in order. They may begin at any cursor, and may include those of children."""

    def __init__(self, text: AcceptedText) -> None:
        self._text = text
        self._arguments_by_call: dict[str, dict[str, Json]] = {}
        self._root = _Thread("", Calls(self._arguments_by_call, is_child=False))
        self._children: dict[str, _Thread] = {}
        self._counted = 0
        self.cursor: str | None = None
        """That of the last record of the root that it was given."""

    def expect(self, item: Pending, decision: Decision) -> None:
        """Tell it of a decision that the stream begins with, since the call's start lacks the arguments."""
        edited = decision.arguments if isinstance(decision, Approve) else None
        self._arguments_by_call[item.call_id] = item.arguments if edited is None else edited

    async def stream(self, events: AsyncGenerator[Event, None]) -> AsyncGenerator[u.Update, None]:
        async with aclosing(events):
            async for event in events:
                for update in self.updates(event):
                    yield update

    def updates(self, event: Event) -> Iterator[u.Update]:
        if isinstance(event, ChildEvent):
            yield from self._from_child(event)
            return
        if isinstance(event, r.AnswerVerdict):  # The answer comes ahead of any remark on the verdict.
            yield from self._text.updates(event)
            yield from self._activity(self._root, event)
        else:  # The cause comes ahead of the text that it discards.
            yield from self._activity(self._root, event)
            yield from self._text.discard() if progress.voids_reply(event) else self._text.updates(event)
        if isinstance(event, r.BaseRecord):
            self.cursor = event.cursor
        elif isinstance(event, RunResult):
            yield u.End(event, self.cursor)

    def _from_child(self, child: ChildEvent) -> Iterator[u.Update]:
        if child.thread not in self._children:  # It was at work before the stream began.
            self._add_child(child.thread, child.name or "child")  # One that has not begun has no name yet.
        thread, event = self._children[child.thread], child.event
        updates = list(self._activity(thread, event))
        if isinstance(event, r.ModelReplied):  # Children work side by side, so their text comes whole.
            updates += whole_reply(event, event.message.text, is_unchecked=event.is_claim)
        if thread.label:
            yield from (u.FromChild(child.thread, thread.label, update) for update in updates)

    def _add_child(self, thread: str, label: str | None) -> None:
        self._children[thread] = _Thread(label, Calls(self._arguments_by_call, is_child=True))

    def _activity(self, thread: _Thread, event: OwnEvent) -> Iterator[u.Update]:
        """Everything but the model's text."""
        yield from progress.updates(event)
        yield from thread.calls.updates(event)
        is_hidden = thread.children.hides(event)
        match event:
            case r.NodesAdded() if event.key and not event.background:
                thread.call_nodes.add(event.nodes[0].id)
            case r.UndoStepAdded() if not is_hidden:
                yield u.Remark(step_begun(event))
            case r.NodeStarted(node=node) if not is_hidden:
                yield u.NodeChanged(node, "running", None, event.deadline, node in thread.call_nodes)
            case r.NodeEnded(node=node) if not is_hidden:
                yield u.NodeChanged(node, event.status, event.error, None, node in thread.call_nodes)
            case r.ChildrenSpawned():
                for child in event.children:
                    self._add_child(child.thread, _label(thread, child.thread))
            case r.ChildEnded():
                self._children.pop(event.report.thread, None)
                if is_hidden and thread.label is not None:
                    self._counted += 1
                    if self._counted % ITEMS_PER_COUNT == 0:
                        yield u.Remark(f"{self._counted:,} further items have ended")


def _label(parent: _Thread, child: str) -> str | None:
    if parent.label is None or child in parent.children.only_counted:
        return None
    name = parent.children.name_by_thread[child]
    return f"{parent.label}/{name}" if parent.label else name
