"""What each record and each item of mail says, in the words of the timeline."""

from collections.abc import Iterable, Iterator
from typing import assert_never

import msgspec

from stepwell.cli.display import milestone_lines, policy_lines, team_lines, wording
from stepwell.cli.display.escaping import as_json, count, exact, local_time
from stepwell.cli.display.terminal import STATUS_STYLES
from stepwell.cli.display.wording import Line
from stepwell.kernel import inputs as i
from stepwell.kernel import records as r
from stepwell.kernel.format import messages as m
from stepwell.kernel.format.config import Profile
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.results import Fault
from stepwell.runtime.streams.presentation.children import Children

_BLANK = RunRequest()


class Reader:
    """Reads a journal in order. It remembers the names that later records give only by id."""

    def __init__(self) -> None:
        self.children = Children()
        self._team = team_lines.TeamLines(self.children)
        self._calls: dict[str, str] = {}
        self._items: dict[str, str] = {}
        self._models: tuple[str, ...] = ()

    def read(self, record: r.Record) -> Iterator[Line]:
        if isinstance(record, r.ErrandBegun):
            self._calls[record.call_id] = exact(record.tool)
        yield from self._describe(record)
        if record.states:
            yield Line("state", " > ".join(state.contract_name for state in record.states), "dim")

    def _describe(self, record: r.Record) -> Iterator[Line]:
        match record:
            case _ if isinstance(record, team_lines.TeamRecord):
                yield from self._team.describe(record)
            case _ if isinstance(record, r.MilestoneRecord):
                yield from milestone_lines.describe(record)
            case _ if isinstance(record, policy_lines.PolicyRecord):
                yield from policy_lines.describe(record)
            case r.ThreadCreated():
                yield Line("thread", "created", "dim")
            case r.ThreadForked():
                yield Line("forked", f"from thread {exact(record.source)}")
                yield from _exports(record.working_set)
            case r.ThreadRestored():
                yield Line("restored", "from a backup; the original may have gone on from here", "yellow")
            case r.IdsRenewed():
                yield Line("new ids", "since it came from a backup", "dim")
            case r.MessagesAdded():
                yield Line("added", count(len(record.messages), "message"))
                yield from self._messages(record.messages)
            case r.Noted():
                yield Line("notice", record.text, "yellow")
            case r.Refused():
                yield Line("refused", f"what follows, since {record.reason}", "red")
                yield from self.read_mail(record.item)
            case r.HandlerRan():
                then = f"tried again at {local_time(record.retry_at)}" if record.retry_at else "given up"
                outcome = f"failed, and is {then}: {record.error}" if record.error else "delivered"
                yield Line(
                    "handler", f"{exact(record.delivery_id)} {outcome}", "red" if record.error else "dim"
                )
            case r.RequestAccepted():
                yield from self._request("request", record.run_id, record.request)
            case r.RequestJoined():
                yield Line("steered", exact(f"{record.run_id} joined {record.into}"))
            case r.RunStarted():
                yield Line("run", exact(record.run_id + (f", agent {record.agent}" if record.agent else "")))
            case r.RunAmended():
                yield from self._request("amended", record.run_id, record.request)
            case r.Configured():
                self._models = record.changes.models or self._models
                yield from _profile(record.changes)
                yield Line("", f"digest {exact(record.digest)}", "dim")
            case r.Moved():
                pass
            case r.InboxRead():
                yield Line("inbox", "read early, to make room for it", "dim")
            case r.Recovered():
                how = "died" if record.crashed else "stopped"
                lost = f", with {count(len(record.lost), 'action')} open" if record.lost else ""
                yield Line("recovery", f"the last process {how}{lost}", "yellow")
            case r.Stalled():
                yield Line("stalled", f"until {local_time(record.retry_at)}: {record.error}", "red")
            case r.HooksRan():
                about = f" for {self._call(record.call_id)}" if record.call_id else ""
                yield Line("hook", f"{record.hook}{about}{': not passed' * record.is_rejected}", "dim")
            case r.HookHalted():
                yield Line("hook", f"ended the run: {record.halt.error}", "yellow")
            case r.Rewound(cut=cut):
                acted = f", and what {exact(', '.join(cut.acted))} did stays done" if cut.acted else ""
                gone = f"{count(len(cut.run_ids), 'run')} left the conversation"
                yield Line("rewound", f"{gone}{acted}: {exact(', '.join(cut.run_ids))}", "yellow")
            case r.HooksForked():
                yield Line("hook", "took over what the source's hooks had seen", "dim")
            case r.FilesSet() | r.FilesChanged():
                version = record.versions.current if isinstance(record, r.FilesSet) else record.change.version
                yield Line("files", f"version {exact(version[:12])}", "dim")
            case r.StateChanged():
                for name, change in record.changes.items():
                    keys = ", ".join(map(exact, [*change.values, *change.removed]))
                    yield Line("state", f"{exact(name)} changed {keys}", "dim")
            case r.TimeSpent():
                yield Line("time", f"{record.seconds:,.1f} s in a hook, in a verifier or on a summary", "dim")
            case r.RunAbandoned(is_over=True):
                yield Line("caller", f"is no longer missed, since {exact(record.run_id)} now waits", "dim")
            case r.RunAbandoned():
                yield Line("caller", f"stopped waiting for {exact(record.run_id)}", "yellow")
            case r.RunInterrupted():
                yield Line("stopping", f"{record.reason}{wording.by(record.by)}: {record.error}", "yellow")
                if record.text:
                    yield Line("assistant", f"{record.text} [cut off]", "green")
            case r.RunEnded():
                status = record.reason.status
                ending = f"{exact(record.run_id)} {wording.status(status, record.reason)}"
                yield Line("ended", ending, STATUS_STYLES[status])
                yield Line("", f"in this run: {wording.tokens(record.usage)}", "dim")
                if record.error:
                    yield Line("", record.error)
            case r.ParentTold():
                yield Line("to parent", record.text)
            case r.ModelRequested():
                name = self._models[record.model_index] if record.model_index < len(self._models) else "?"
                yield Line("model", exact(name) + (" (a fallback)" if record.model_index else ""), "dim")
            case r.ModelReplied():
                yield from self._messages([record.message], "proposed" if record.is_claim else "")
                finish = "" if record.finish == "complete" else f"; the reply is {record.finish}"
                yield Line("", f"{'about ' * record.estimated}{wording.tokens(record.usage)}{finish}", "dim")
            case r.ModelFailed():
                then = "; falling back" if record.fall_back else _again(record.at, record.retry_at)
                yield Line("model", f"failed ({record.fault.kind}){then}: {record.fault.message}", "red")
            case r.StreamRuleFired(match=found):
                what = f"{exact(found.rule)} ({found.action}) matched in {found.channel}"
                yield Line("rule", f"{what}: {as_json(found.excerpt)}", "yellow")
            case r.ReplyHeld():
                yield Line("held", f"a reply, for approval; {wording.tokens(record.usage)}", "yellow")
            case r.ReplyDiscarded():
                yield Line("discarded", "the held reply", "yellow")
            case r.OutputAccepted():
                yield Line("output", as_json(record.output.value), "green")
            case r.TextSpooled():
                yield Line("spooled", f"{record.size:,} characters, as {exact(record.ref)}", "dim")
            case r.Recalled():
                yield from [Line("memory", f"cannot be read: {record.error}", "red")] if record.error else ()
                yield from (
                    [Line("pinned", record.pinned.strip() or "nothing")] if record.pinned is not None else ()
                )
                yield Line("memory", record.text or f"nothing new in scope {exact(record.scope)}", "dim")
            case r.Trimmed():
                yield Line(
                    "context", f"{count(len(record.edits), 'part')} archived ({record.stage})", "yellow"
                )
            case r.Compacted():
                how = f"({record.stage}; {wording.tokens(record.usage)})"
                yield Line("context", f"the turns before {record.until} archived {how}", "yellow")
                yield Line("summary", record.summary)
            case r.CallStarted():
                arguments = "" if record.arguments is None else f" {as_json(record.arguments)}"
                twin = ", repeating a call of unknown outcome" if record.twin else ""
                is_an_edit = record.changes_files and record.effect == "read"
                effect = "may change files" if is_an_edit else record.effect
                yield Line("started", f"{self._call(record.call_id)} ({effect}{twin}){arguments}", "cyan")
            case r.CallDeferred():
                why = f": {record.error.message}" if record.error else ""
                again = f"will be made again, says the {record.source}{_again(record.at, record.retry_at)}"
                yield Line("retry", f"{self._call(record.call_id)} {again}{why}", "yellow")
            case r.CallFaulted():
                yield from _fault(self._call(record.call_id), record.fault)
            case r.ReconcileStarted():
                yield Line("reconcile", f"did {self._call(record.call_id)} take effect?", "yellow")
            case r.ReconcileFailed():
                yield Line("reconcile", f"cannot tell whether {self._call(record.call_id)} did", "yellow")
                yield from _fault("reconcile", record.fault) if record.fault else ()
            case r.CallEnded():
                outcome = "" if record.status == "done" else f" ({record.status.replace('_', ' ')})"
                pictures = sum(isinstance(each, m.Image) for each in record.images)
                images = f" [{count(pictures, 'image')}]" if pictures else ""
                text = f"{self._call(record.call_id)}{outcome}{images}: {record.text}"
                yield Line("result", text, "red" if outcome else "cyan")
                yield from _files(record.images)
                yield from _exports(record.exports)
            case r.LateResult():
                yield Line("result", f"{self._call(record.call_id)} (late): {record.text}", "cyan")
                yield from _exports(record.exports)
            case r.AttemptHeard():
                text = record.text or "An attempt that had been given up has ended, and settles its call."
                yield Line("attempt", f"{exact(record.action_id)}: {text}", "yellow")
            case r.PendingOpened():
                item = record.item
                self._items[item.id] = self._call(item.call_id) or exact(item.subject)
                yield Line("waiting", f"{item.kind.replace('_', ' ')} {exact(item.id)}", "yellow")
                yield Line("", f"{self._items[item.id]} {as_json(item.arguments)}")
                yield from [Line("", f"command {as_json(item.command)}")] if item.command else ()
                yield from [Line("", item.reason)] if item.reason else ()
            case r.PendingClosed():
                how = wording.decision(record.decision) if record.decision else record.how
                yield Line("decision", f"{self._item(record.item_id)} {how}", "yellow")
            case r.Voted():
                yield Line("vote", f"{self._item(record.item_id)} approved{wording.by(record.by)}", "yellow")
            case r.GrantUsed():
                grant = f"the grant {exact(record.grant_id)}{wording.by(record.by)}"
                yield Line("decision", f"{self._call(record.call_id)} is covered by {grant}", "yellow")
            case _:
                assert_never(record)

    def read_mail(self, item: i.MailItem) -> Iterator[Line]:
        match item:
            case i.Requested():
                yield from self._request("request", item.run_id, item.request)
            case i.Amended():
                yield from self._request("amend", item.run_id, item.request)
            case i.Decided():
                yield Line("decision", f"{self._item(item.decision.id)} {wording.decision(item.decision)}")
            case i.Cancel():
                why = f": {item.reason}" if item.reason else ""
                yield Line("cancel", f"{exact(item.run_id)}{wording.by(item.by)}{why}")
            case i.Notice():
                yield Line("notice", f"from {exact(item.source)}: {item.text}")
            case i.AsideEnded():
                yield from self._describe(r.AsideHeard(item.run_id, item.question, item.answer))
            case i.AddMessages():
                yield from self._messages(item.messages)
            case i.ToolReturned():
                yield Line("result", f"{exact(item.action_id)}: {as_json(msgspec.to_builtins(item.outcome))}")
            case i.Tick():
                yield Line("wake", "look at the thread again")
            case i.Restored():
                yield from self._describe(r.ThreadRestored(item.open_items))
            case i.Rewind():
                yield from self._describe(r.Rewound(item.cut))
            case i.FilesUploaded():
                yield from self._describe(r.FilesChanged(item.change))
            case i.Abandoned():
                yield from self._describe(r.RunAbandoned(item.run_id))
            case i.Signalled() | i.ChildReported() | i.ChildPleaded() | i.Granted() | i.OutcomesShared():
                yield from self._team.describe_mail(item)
            case _:
                assert_never(item)

    def _call(self, call_id: str) -> str:
        return self._calls.get(call_id) or exact(call_id)

    def _item(self, item_id: str) -> str:
        return self._items.get(item_id) or exact(item_id)

    def _request(self, label: str, run_id: str, request: RunRequest) -> Iterator[Line]:
        yield Line(label, exact(run_id))
        fields = ("continue_run_id", *wording.TRACE_FIELDS, "origin", "run_mode", "adapter", "on_busy")
        for name in fields:
            if getattr(request, name) != getattr(_BLANK, name):
                yield Line("", wording.facts(request, name), "dim")
        if request._senders:
            yield Line("", f"sent by {exact(', '.join(request._senders))}", "dim")
        if request.start_at:
            yield Line("", f"starts at {local_time(request.start_time)}", "dim")
        for name in ("metadata", "limits", "overrides"):
            if value := msgspec.to_builtins(getattr(request, name)):
                yield Line("", f"{name} {as_json(value)}", "dim")
        if request.retry_failed:
            yield Line("", "runs again what did not complete", "dim")
        if request.input is not None:
            yield Line("input", as_json(request.input), "blue")
        yield from self._messages(request.turns)

    def _messages(self, messages: Iterable[m.Message], label: str = "") -> Iterator[Line]:
        for message in messages:
            for part in message.parts:
                match part:
                    case m.Text(notice=True):
                        yield Line("notice", part.text, "yellow")
                    case m.Text():
                        yield Line(
                            label or message.role, part.text, "blue" if message.role == "user" else "green"
                        )
                        for source in dict.fromkeys(map(wording.source, part.citations)):
                            yield Line("source", source, "dim")
                    case m.Image() | m.File():
                        yield Line(message.role, wording.attachment(part))
                    case m.ProviderBlock():
                        yield Line("provider", f"{exact(part.tool)}: {part.text}", "cyan")
                    case m.Reasoning():
                        yield Line("thinking", part.text or "[not readable]", "dim")
                    case m.ToolCall():
                        # Calls are numbered, so that parallel calls of one tool can be told apart.
                        self._calls.setdefault(part.id, f"{exact(part.name)} #{len(self._calls) + 1}")
                        yield Line("call", f"{self._calls[part.id]} {wording.call_arguments(part)}", "cyan")
                    case m.ToolResult():
                        yield Line("result", f"{self._call(part.call_id)}: {part.text}", "cyan")
                        yield from _files(part.images)


def _files(attachments: Iterable[m.Attachment]) -> Iterator[Line]:
    return (Line("", wording.attachment(each)) for each in attachments if isinstance(each, m.File))


def _again(now: float, retry_at: float) -> str:
    return f"; retry in {max(retry_at - now, 0):.1f} s" if retry_at else ""


def _exports(values: dict[str, object]) -> Iterator[Line]:
    if values:
        yield Line("exports", as_json(values), "dim")


def _fault(what: str, fault: Fault) -> Iterator[Line]:
    yield Line("fault", f"{what} ({fault.cause}): {fault.message}", "red")
    if fault.traceback:
        yield Line("traceback", fault.traceback, "red")


def _profile(changes: Profile) -> Iterator[Line]:
    lines = []
    is_workflow = changes.team and changes.team.is_workflow
    if changes.models is not None and not is_workflow:
        lines.append(f"model {exact(', then '.join(changes.models))}")
    if changes.tools is not None:
        lines.append(f"tools {', '.join(tool.name for tool in changes.tools) or '(none)'}")
    if changes.provider_tools is not None:
        lines.append(f"the provider's tools {', '.join(x.name for x in changes.provider_tools) or '(none)'}")
    if changes.searchable is not None:
        lines.append(f"{count(len(changes.searchable), 'tool')} to search for")
    for name in ("settings", "limits"):
        if values := msgspec.to_builtins(getattr(changes, name)):
            lines.append(f"{name} " + ", ".join(f"{key}={value}" for key, value in values.items()))
    if changes.phases:
        lines.append(f"milestones {exact(', '.join(phase.id for phase in changes.phases))}")
    if changes.instructions:
        lines.append(f"instructions: {changes.instructions}")
    for number, line in enumerate(lines or ["changed"]):
        yield Line("" if number else "config", line, "dim")
