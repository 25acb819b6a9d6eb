"""What an aside may do, and how its thread hears of it."""

from msgspec.structs import replace

from stepwell.kernel.calls import approvals
from stepwell.kernel.core import counting
from stepwell.kernel.core.feature import Feature, Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.slices import Slice
from stepwell.kernel.core.state import Note, Run, State
from stepwell.kernel.features.asides.records import AsideHeard, AsidesRead
from stepwell.kernel.features.children.actions import SendMail
from stepwell.kernel.features.rewinds.records import Rewound
from stepwell.kernel.format import notices
from stepwell.kernel.format.config import Config, Team, ToolSpec
from stepwell.kernel.format.mail import AsideEnded
from stepwell.kernel.format.messages import Message, Text
from stepwell.kernel.format.records import PendingClosed, RequestAccepted, RunStarted
from stepwell.kernel.format.request import RunRequest, with_senders
from stepwell.kernel.format.run_result import RunResult
from stepwell.kernel.format.values import as_text
from stepwell.kernel.loop import advance

MAX_UNREAD = 50
"""If there are more, the model is told only of the latest."""
MAX_ANSWERING = 10
"""How many asides of one thread may be unfinished at once."""
_TOLD_TOKENS = 1000


class UnreadAsides(Slice):
    heard: list[AsideHeard] = []


class Answering(Slice):
    mark_at_start: str = ""


def told(heard: AsideHeard) -> Message:
    said = {"question": heard.question, "answer": heard.answer}
    exchange = as_text({name: counting.fit(text, _TOLD_TOKENS) for name, text in said.items()})
    return notices.message(
        f"[Notice] While this thread was busy, the user asked this on the side, and you answered: {exchange}"
    )


def on_ended(scope: Scope, event: AsideEnded) -> Moves:
    yield AsideHeard(event.run_id, event.question, event.answer, event.senders)


def aside_heard(state: State, record: AsideHeard) -> None:
    unread = UnreadAsides.of(state)
    unread.heard = [*unread.heard, record][-MAX_UNREAD:]


def asides_read(state: State, record: AsidesRead) -> None:
    unread = UnreadAsides.of(state)
    state.inbox += [Note(told(heard)) for heard in unread.heard]
    senders = tuple(dict.fromkeys(sender for heard in unread.heard for sender in heard.senders))
    state.active_run.request = with_senders(state.active_run.request, RunRequest(_senders=senders))
    unread.heard = []


def rewound(state: State, record: Rewound) -> None:
    if unread := UnreadAsides.peek(state):
        unread.heard = []


def run_started(state: State, record: RunStarted) -> None:
    if state.untrusted and state.active_run.request._aside_of:
        Answering.of(state.active_run).mark_at_start = state.untrusted.mark


def _only_reads(spec: ToolSpec) -> bool:
    return spec.effect == "read" and not spec.changes_files and spec.role in (None, "memory")


class Asides(Feature[Scope]):
    folds = {AsideHeard: aside_heard, AsidesRead: asides_read, Rewound: rewound, RunStarted: run_started}
    rules = {AsideEnded: on_ended}

    def is_used(self, state: State) -> bool:
        latest, unread = state.run or state.last, UnreadAsides.peek(state)
        return bool((latest and latest.request._aside_of) or (unread and unread.heard))

    def shape_config(self, config: Config, run: Run) -> Config:
        if not run.request._aside_of:
            return config
        return replace(
            config,
            tools=tuple(filter(_only_reads, config.tools)),
            settings=replace(config.settings, tool_choice=None),
            provider_tools=(),
            team=Team(),
            phases=(),
            handlers=(),
            output_schema={},
            native_output=(),
        )

    def prepare(self, scope: Scope, run: Run) -> Moves:
        for item in run.pending if run.request._aside_of else ():
            yield PendingClosed(item.id, "withdrawn")
            yield from approvals.refuse(scope, run, item, " Nobody can be asked during an aside.")

    def after_step(self, scope: Scope, run: Run) -> Moves:
        """The step itself may have opened an item, as for a result that a hook wants a person to see."""
        while run.request._aside_of and run.pending and not run.is_over:
            yield from self.prepare(scope, run)
            yield from advance.next_step(scope, run)

    def hold_request(self, scope: Scope, run: Run) -> Moves | None:
        return [AsidesRead()] if UnreadAsides.of(scope.state).heard else None

    def on_end(self, scope: Scope, ended: Run | RequestAccepted, result: RunResult) -> Moves:
        if isinstance(ended, Run) and ended.request._aside_of and result.status == "completed":
            question = "\n\n".join(x.text for x in ended.task if isinstance(x, Text) and not x.notice)
            mark = scope.state.untrusted
            news = mark.sources if mark and mark.mark != Answering.of(ended).mark_at_start else ()
            said = AsideEnded(ended.id, question, result.text, news, ended.request._senders)
            yield SendMail(ended.request._aside_of, said)
