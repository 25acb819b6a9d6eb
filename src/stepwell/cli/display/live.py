"""A run as it happens: the model's text on standard output, and the rest on standard error."""

import json
from collections import defaultdict
from collections.abc import Iterator

from stepwell.cli.display import children as team
from stepwell.cli.display import escaping, wording
from stepwell.cli.display.terminal import Terminal
from stepwell.cli.display.wording import brief
from stepwell.kernel import records as r
from stepwell.kernel.format.pending import Approve, Decision, Pending
from stepwell.kernel.format.run_result import RunResult
from stepwell.runtime.streams.accepted_text import AcceptedText, AnswerFilter
from stepwell.runtime.streams.child_events import ChildEvent, Event
from stepwell.runtime.streams.events import OwnEvent, TextDelta
from stepwell.runtime.streams.watch import ToolProgress

ITEMS_PER_COUNT = 100


class Live:
    def __init__(self, terminal: Terminal, answers: AnswerFilter, *, is_workflow: bool = False) -> None:
        self.cursor: str | None = None
        """Of the last record shown."""
        self._terminal, self._answers = terminal, answers
        self._arguments: dict[str, str] = {}
        self._outputs: dict[str, str] = {}
        self._last_piece = ""
        """Empty unless a reply is being printed."""
        self._has_spoken, self._is_workflow = False, is_workflow
        self._crowds: dict[str, team.ChildLines] = defaultdict(team.ChildLines)
        """By thread. The root's is under the empty string."""
        self._labels: dict[str, str | None] = {}
        """Of the children that are at work. None for one that is only counted."""
        self._calls: set[tuple[str, str]] = set()
        """The nodes that are calls of sub-agents in the foreground, by thread and id."""
        self._counted = 0
        self._held: list[tuple[str, str]] = []
        """What the team has done since the reply that is being printed began."""

    def expect(self, item: Pending, decision: Decision) -> None:
        """The record of a decided call's start does not repeat its arguments."""
        edited = decision.arguments if isinstance(decision, Approve) else None
        self._arguments[item.call_id] = escaping.as_json(item.arguments if edited is None else edited)

    def show(self, event: Event) -> None:
        if isinstance(event, r.BaseRecord):
            self.cursor = event.cursor
        for each in self._answers.let_out(event):
            self._show(each)

    def _show(self, event: Event | AcceptedText) -> None:
        match event:
            case ChildEvent():
                self._child(event)
            case TextDelta() | AcceptedText():
                self._text(event.text)
            case RunResult():
                if event.status != "completed":
                    pass  # Any answer that it holds was not accepted.
                elif event.answer and event.answer.value != _parsed(event.text if self._has_spoken else ""):
                    self.end_text()
                    value = event.answer.value
                    self._text(
                        value if self._is_workflow and isinstance(value, str) else escaping.as_json(value)
                    )
                elif not self._has_spoken:
                    self._text(event.text)  # It had ended before we looked.
                self.end_text()
            case _:
                if isinstance(event, r.ModelReplied | r.MilestoneJudged):
                    self.end_text()
                for mark, text, style in self._activity("", event):
                    if not isinstance(event, team.TeamRecord):
                        self.end_text()
                    self._note(f"{mark} {text}", style)

    def _child(self, child: ChildEvent) -> None:
        event, label = child.event, self._labels.setdefault(child.thread, escaping.exact(child.name))
        notes = list(self._activity(child.thread, event))
        if isinstance(event, r.ModelReplied) and event.message.text.strip():
            notes.append(("proposes" if event.is_claim else "says", brief(event.message.text), "dim"))
        for mark, text, style in notes if label else ():
            self._note(f"  [{label}] {mark} {text}", style)
        if isinstance(event, r.RunEnded):
            self._crowds.pop(child.thread, None)
            self._outputs.pop(child.thread, None)

    def _activity(self, thread: str, event: OwnEvent) -> Iterator[tuple[str, str, str]]:
        """A mark, text and a style for each line."""
        if isinstance(event, team.TeamRecord):
            yield from self._teamwork(thread, event)
        match event:
            case r.RequestAccepted(request=request) if request.tool_to_run:
                self._arguments[thread] = escaping.as_json(request.input or {})
            case r.OutputAccepted() if thread:  # An errand's result is here, and not in its call's text.
                self._outputs[thread] = escaping.as_json(event.output.value)
            case r.ErrandBegun():
                self._arguments[event.call_id] = self._arguments.pop(thread, "")
            case r.ModelReplied():
                self._arguments |= {call.id: wording.call_arguments(call) for call in event.message.calls}
            case r.ModelFailed():
                void = " The text that it had streamed is void." if self._last_piece and not thread else ""
                again = " Trying again." if event.retry_at or event.fall_back else ""
                yield (
                    "!",
                    f"The model failed: {brief(event.fault.message).rstrip('.')}.{void}{again}",
                    "yellow",
                )
            case r.StreamRuleFired(match=found) if found.action != "mask":
                void = " The reply is void." if found.action in ("stop", "retry") else ""
                yield "!", brief(f"The stream rule {found.rule} matched.{void}"), "yellow"
            case r.Noted(source="output"):
                yield "!", "The answer does not fit the output type, so it was not accepted.", "yellow"
            case r.Compacted() | r.Trimmed():
                yield "*", "The context was full, so older turns were archived.", "dim"
            case r.Recovered():
                yield "!", "The last process stopped in the middle of this run. Recovering.", "yellow"
            case r.PendingClosed():
                yield "*", brief(wording.closed(event)), "dim"
            case r.CallStarted():
                known = self._arguments.get(event.call_id, "")
                arguments = known if event.arguments is None else escaping.as_json(event.arguments)
                yield ">", brief(f"{event.tool} {arguments}"), "dim"
            case ToolProgress():
                yield " ", brief(f"{event.tool}: {event.message}"), "dim"
            case r.CallDeferred() if event.error:
                yield "!", brief(f"{event.error.message} (it will be tried again)"), "yellow"
            case r.ReconcileStarted():
                yield "*", "Asking the tool's reconcile whether the call took effect.", "dim"
            case r.CallEnded():
                self._arguments.pop(event.call_id, None)
                status = "" if event.status == "done" else f" ({event.status.replace('_', ' ')})"
                text = self._outputs.pop(thread, event.text)
                yield "<", brief(f"{event.tool}{status}: {text}"), "yellow" if status else "dim"

    def _teamwork(self, thread: str, record: team.TeamRecord) -> Iterator[tuple[str, str, str]]:
        crowd, above = self._crowds[thread], self._labels.get(thread, "")
        is_hidden = crowd.hides(record)
        match record:
            case r.NodesAdded() if record.key:
                node = record.nodes[0]
                if not record.background:
                    self._calls.add((thread, node.id))
                yield ">", brief(f"{node.target} {escaping.as_json(node.input)}"), "dim"
            case r.ChildrenSpawned():
                for child in record.children:
                    label = f"{above}/" * bool(above) + crowd.name(child.thread)
                    self._labels[child.thread] = (
                        None if above is None or child.thread in crowd.counted else label
                    )
            case r.ChildEnded():
                self._labels.pop(record.report.thread, None)
                self._counted += is_hidden and above is not None
                if is_hidden and self._counted % ITEMS_PER_COUNT == 0:
                    yield "*", f"{self._counted:,} further items have ended", "dim"
            case r.NodeStarted() | r.NodeEnded() if (thread, record.node) in self._calls:
                pass  # The call and its result say it.
            case (
                r.NodeStarted()
                | r.NodeEnded()
                | r.ChildrenPreempted()
                | r.EventReceived()
                | r.HandedOver()
                | r.PhaseBegun()
                | r.MilestoneJudged()
            ):
                label, text, style = next(crowd.describe(record))
                yield "*", brief(f"{label} {text}"), "yellow" if style in ("yellow", "red") else "dim"

    def _text(self, piece: str) -> None:
        if piece and not self._terminal.wants_json:
            # A carriage return waits for the next piece, which may make it the end of a line.
            held = "\r" if self._last_piece.endswith("\r") else ""
            self._terminal.out.write(escaping.prose((held + piece).removesuffix("\r")))
            self._last_piece, self._has_spoken = piece, True

    def end_text(self) -> None:
        if self._last_piece and not self._last_piece.endswith("\n"):
            self._terminal.out.write("\n")
        self._last_piece = ""
        for note in self._held:
            self._terminal.err.line(note)
        self._held.clear()

    def _note(self, text: str, style: str) -> None:
        """Children work while their parent speaks, and must not break up its text."""
        self._held.append((text.rstrip(), style))
        if not self._last_piece:
            self.end_text()


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return ...
