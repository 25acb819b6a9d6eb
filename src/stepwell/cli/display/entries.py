"""What each record and each item of mail says, in the words of the timeline."""

from collections.abc import Iterable, Iterator
from typing import assert_never

import msgspec

from stepwell.cli.display import children, escaping, wording
from stepwell.cli.display.escaping import as_json, count, exact, local_time
from stepwell.cli.display.terminal import STATUS_STYLES
from stepwell.cli.display.wording import Entry
from stepwell.kernel import inputs as i
from stepwell.kernel import records as r
from stepwell.kernel.format import messages as m
from stepwell.kernel.format.config import Profile
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.results import Fault

_BLANK = RunRequest()


class Reader:
    """Reads a journal in order. It remembers the names that later records give only by id."""

    def __init__(self) -> None:
        self.crowd = children.ChildLines()
        self._calls: dict[str, str] = {}
        self._items: dict[str, str] = {}
        self._models: tuple[str, ...] = ()

    def read(self, record: r.Record) -> Iterator[Entry]:
        if isinstance(record, r.ErrandBegun):
            self._calls[record.call_id] = exact(record.tool)
        yield from self._describe(record)
        if record.states:
            yield Entry("state", " > ".join(state.contract_name for state in record.states), "dim")

    def _describe(self, record: r.Record) -> Iterator[Entry]:
        if isinstance(record, children.TeamRecord):
            yield from self.crowd.describe(record)
            return
        match record:
            case r.ThreadCreated():
                yield Entry("thread", "created", "dim")
            case r.ThreadForked():
                yield Entry("forked", f"from thread {exact(record.source)}")
                yield from _exports(record.working_set)
            case r.ThreadRestored():
                yield Entry("restored", "from a backup; the original may have gone on from here", "yellow")
            case r.MessagesAdded():
                yield Entry("added", count(len(record.messages), "message"))
                yield from self._messages(record.messages)
            case r.Noted():
                yield Entry("notice", record.text, "yellow")
            case r.Refused():
                yield Entry("refused", f"what follows, since {record.reason}", "red")
                yield from self.read_mail(record.item)
            case r.HandlerRan():
                then = f"tried again at {local_time(record.retry_at)}" if record.retry_at else "given up"
                outcome = f"failed, and is {then}: {record.error}" if record.error else "delivered"
                yield Entry(
                    "handler", f"{exact(record.delivery_id)} {outcome}", "red" if record.error else "dim"
                )
            case r.RequestAccepted():
                yield from self._request("request", record.run_id, record.request)
            case r.RequestJoined():
                yield Entry("steered", exact(f"{record.run_id} joined {record.into}"))
            case r.RunStarted():
                yield Entry("run", exact(record.run_id + (f", agent {record.agent}" if record.agent else "")))
            case r.RunAmended():
                yield from self._request("amended", record.run_id, record.request)
            case r.Configured():
                self._models = record.changes.models or self._models
                yield from _profile(record.changes)
                yield Entry("", f"digest {exact(record.digest)}", "dim")
            case r.Moved():
                pass
            case r.InboxRead():
                yield Entry("inbox", "read early, to make room for it", "dim")
            case r.Recovered():
                how = "died" if record.crashed else "stopped"
                lost = f", with {count(len(record.lost), 'action')} open" if record.lost else ""
                yield Entry("recovery", f"the last process {how}{lost}", "yellow")
            case r.Stalled():
                yield Entry("stalled", f"until {local_time(record.retry_at)}: {record.error}", "red")
            case r.HooksRan():
                about = f" for {self._call(record.call_id)}" if record.call_id else ""
                yield Entry("hook", f"{record.hook}{about}{': not passed' * record.is_rejected}", "dim")
            case r.StateChanged():
                for name, change in record.changes.items():
                    keys = ", ".join(map(exact, [*change.values, *change.removed]))
                    yield Entry("state", f"{exact(name)} changed {keys}", "dim")
            case r.TimeSpent():
                yield Entry(
                    "time", f"{record.seconds:,.1f} s in a hook, in a verifier or on a summary", "dim"
                )
            case r.RunAbandoned(is_over=True):
                yield Entry("caller", f"is no longer missed, since {exact(record.run_id)} now waits", "dim")
            case r.RunAbandoned():
                yield Entry("caller", f"stopped waiting for {exact(record.run_id)}", "yellow")
            case r.RunInterrupted():
                yield Entry("stopping", f"{record.reason}{wording.by(record.by)}: {record.error}", "yellow")
                if record.text:
                    yield Entry("assistant", f"{record.text} [cut off]", "green")
            case r.RunEnded():
                status = record.reason.status
                ending = f"{exact(record.run_id)} {wording.status(status, record.reason)}"
                yield Entry("ended", ending, STATUS_STYLES[status])
                yield Entry("", f"in this run: {wording.tokens(record.usage)}", "dim")
                if record.error:
                    yield Entry("", record.error)
            case r.ParentTold():
                yield Entry("to parent", record.text)
            case r.ModelRequested():
                name = self._models[record.model_index] if record.model_index < len(self._models) else "?"
                yield Entry("model", exact(name) + (" (a fallback)" if record.model_index else ""), "dim")
            case r.ModelReplied():
                yield from self._messages([record.message], "proposed" if record.is_claim else "")
                finish = "" if record.finish == "complete" else f"; the reply is {record.finish}"
                yield Entry("", f"{'about ' * record.estimated}{wording.tokens(record.usage)}{finish}", "dim")
            case r.ModelFailed():
                then = "; falling back" if record.fall_back else _again(record.at, record.retry_at)
                yield Entry("model", f"failed ({record.fault.kind}){then}: {record.fault.message}", "red")
            case r.StreamRuleFired(match=found):
                what = f"{exact(found.rule)} ({found.action}) matched in {found.channel}"
                yield Entry("rule", f"{what}: {as_json(found.excerpt)}", "yellow")
            case r.ReplyHeld():
                yield Entry("held", f"a reply, for approval; {wording.tokens(record.usage)}", "yellow")
            case r.ReplyDiscarded():
                yield Entry("discarded", "the held reply", "yellow")
            case r.OutputAccepted():
                yield Entry("output", as_json(record.output.value), "green")
            case r.TextSpooled():
                yield Entry("spooled", f"{record.size:,} characters, as {exact(record.ref)}", "dim")
            case r.Recalled():
                yield from [Entry("memory", f"cannot be read: {record.error}", "red")] if record.error else ()
                yield from (
                    [Entry("pinned", record.pinned.strip() or "nothing")] if record.pinned is not None else ()
                )
                yield Entry("memory", record.text or f"nothing new in scope {exact(record.scope)}", "dim")
            case r.Trimmed():
                yield Entry(
                    "context", f"{count(len(record.edits), 'part')} archived ({record.stage})", "yellow"
                )
            case r.Compacted():
                how = f"({record.stage}; {wording.tokens(record.usage)})"
                yield Entry("context", f"the turns before {record.until} archived {how}", "yellow")
                yield Entry("summary", record.summary)
            case r.CallStarted():
                arguments = "" if record.arguments is None else f" {as_json(record.arguments)}"
                twin = ", repeating a call of unknown outcome" if record.twin else ""
                yield Entry(
                    "started", f"{self._call(record.call_id)} ({record.effect}{twin}){arguments}", "cyan"
                )
            case r.CallDeferred():
                why = f": {record.error.message}" if record.error else ""
                again = f"will be made again, says the {record.source}{_again(record.at, record.retry_at)}"
                yield Entry("retry", f"{self._call(record.call_id)} {again}{why}", "yellow")
            case r.CallFaulted():
                yield from _fault(self._call(record.call_id), record.fault)
            case r.ReconcileStarted():
                yield Entry("reconcile", f"did {self._call(record.call_id)} take effect?", "yellow")
            case r.ReconcileFailed():
                yield Entry("reconcile", f"cannot tell whether {self._call(record.call_id)} did", "yellow")
                yield from _fault("reconcile", record.fault) if record.fault else ()
            case r.CallEnded():
                outcome = "" if record.status == "done" else f" ({record.status.replace('_', ' ')})"
                images = f" [{count(len(record.images), 'image')}]" if record.images else ""
                text = f"{self._call(record.call_id)}{outcome}{images}: {record.text}"
                yield Entry("result", text, "red" if outcome else "cyan")
                yield from _exports(record.exports)
            case r.LateResult():
                yield Entry("result", f"{self._call(record.call_id)} (late): {record.text}", "cyan")
                yield from _exports(record.exports)
            case r.AttemptHeard():
                text = record.text or "An attempt that had been given up has ended, and settles its call."
                yield Entry("attempt", f"{exact(record.action_id)}: {text}", "yellow")
            case r.PendingOpened():
                item = record.item
                self._items[item.id] = self._call(item.call_id) or exact(item.subject)
                yield Entry("waiting", f"{item.kind.replace('_', ' ')} {exact(item.id)}", "yellow")
                yield Entry("", f"{self._items[item.id]} {as_json(item.arguments)}")
                yield from [Entry("", f"command {as_json(item.command)}")] if item.command else ()
                yield from [Entry("", item.reason)] if item.reason else ()
            case r.PendingClosed():
                yield Entry("decision", f"{self._item(record.item_id)} {wording.closed(record)}", "yellow")
            case _:
                assert_never(record)

    def read_mail(self, item: i.MailItem) -> Iterator[Entry]:
        match item:
            case i.Requested():
                yield from self._request("request", item.run_id, item.request)
            case i.Amended():
                yield from self._request("amend", item.run_id, item.request)
            case i.Decided():
                yield Entry("decision", f"{self._item(item.decision.id)} {wording.decision(item.decision)}")
            case i.Cancel():
                why = f": {item.reason}" if item.reason else ""
                yield Entry("cancel", f"{exact(item.run_id)}{wording.by(item.by)}{why}")
            case i.Notice():
                yield Entry("notice", f"from {exact(item.source)}: {item.text}")
            case i.AddMessages():
                yield from self._messages(item.messages)
            case i.ToolReturned():
                yield Entry(
                    "result", f"{exact(item.action_id)}: {as_json(msgspec.to_builtins(item.outcome))}"
                )
            case i.Tick():
                yield Entry("wake", "look at the thread again")
            case i.Restored():
                yield from self._describe(r.ThreadRestored(item.open_items))
            case i.Abandoned():
                yield from self._describe(r.RunAbandoned(item.run_id))
            case i.Signalled() | i.ChildReported() | i.ChildPleaded() | i.Granted() | i.Doubted():
                yield from self.crowd.describe_mail(item)
            case _:
                assert_never(item)

    def _call(self, call_id: str) -> str:
        return self._calls.get(call_id) or exact(call_id)

    def _item(self, item_id: str) -> str:
        return self._items.get(item_id) or exact(item_id)

    def _request(self, label: str, run_id: str, request: RunRequest) -> Iterator[Entry]:
        yield Entry(label, exact(run_id))
        terms = ("continue_run_id", *wording.TRACE_FIELDS, "origin", "run_mode", "adapter", "on_busy")
        for name in terms:
            if getattr(request, name) != getattr(_BLANK, name):
                yield Entry("", wording.facts(request, name), "dim")
        if request.start_at:
            yield Entry("", f"starts at {local_time(request.start_time)}", "dim")
        for name in ("metadata", "limits", "overrides"):
            if value := msgspec.to_builtins(getattr(request, name)):
                yield Entry("", f"{name} {as_json(value)}", "dim")
        if request.retry_failed:
            yield Entry("", "runs again what did not complete", "dim")
        if request.input is not None:
            yield Entry("input", as_json(request.input), "blue")
        yield from self._messages(request.turns)

    def _messages(self, messages: Iterable[m.Message], label: str = "") -> Iterator[Entry]:
        for message in messages:
            for part in message.parts:
                match part:
                    case m.Text(notice=True):
                        yield Entry("notice", part.text, "yellow")
                    case m.Text():
                        yield Entry(
                            label or message.role, part.text, "blue" if message.role == "user" else "green"
                        )
                    case m.Image():
                        yield Entry(message.role, f"[image] {exact(part.url.partition(';base64,')[0])}")
                    case m.Reasoning():
                        yield Entry("thinking", part.text or "[not readable]", "dim")
                    case m.ToolCall():
                        # Numbered, so that parallel calls of one tool can be told apart.
                        self._calls.setdefault(
                            part.id, f"{escaping.exact(part.name)} #{len(self._calls) + 1}"
                        )
                        yield Entry("call", f"{self._calls[part.id]} {wording.call_arguments(part)}", "cyan")
                    case m.ToolResult():
                        yield Entry("result", f"{self._call(part.call_id)}: {part.text}", "cyan")


def _again(now: float, retry_at: float) -> str:
    return f"; retry in {max(retry_at - now, 0):.1f} s" if retry_at else ""


def _exports(values: dict[str, object]) -> Iterator[Entry]:
    if values:
        yield Entry("exports", as_json(values), "dim")


def _fault(what: str, fault: Fault) -> Iterator[Entry]:
    yield Entry("fault", f"{what} ({fault.cause}): {fault.message}", "red")
    if fault.traceback:
        yield Entry("traceback", fault.traceback, "red")


def _profile(changes: Profile) -> Iterator[Entry]:
    lines = []
    is_workflow = changes.team and changes.team.is_workflow
    if changes.models is not None and not is_workflow:
        lines.append(f"model {exact(', then '.join(changes.models))}")
    if changes.tools is not None:
        lines.append(f"tools {', '.join(tool.name for tool in changes.tools) or '(none)'}")
    for name in ("settings", "limits"):
        if values := msgspec.to_builtins(getattr(changes, name)):
            lines.append(f"{name} " + ", ".join(f"{key}={value}" for key, value in values.items()))
    if changes.phases:
        lines.append(f"milestones {exact(', '.join(phase.id for phase in changes.phases))}")
    if changes.instructions:
        lines.append(f"instructions: {changes.instructions}")
    for number, line in enumerate(lines or ["changed"]):
        yield Entry("" if number else "config", line, "dim")
