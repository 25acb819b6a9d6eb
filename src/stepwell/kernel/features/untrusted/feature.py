"""A thread is marked by whatever may carry such content into it, and is never unmarked."""

from collections.abc import Iterable

from msgspec.structs import replace

from stepwell.kernel.core.feature import Feature, Moves
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Run, State
from stepwell.kernel.features.children.records import ChildEnded
from stepwell.kernel.format.mail import AsideEnded, Notice, Report
from stepwell.kernel.format.messages import ProviderBlock
from stepwell.kernel.format.records import (
    CallEnded,
    LateResult,
    MarkedUntrusted,
    ModelReplied,
    RunStarted,
)
from stepwell.kernel.format.trees import Lineage
from stepwell.kernel.format.untrusted import Untrusted

MAX_SOURCES = 100


def _mark(state: State, sources: Iterable[str]) -> None:
    known = tuple(dict.fromkeys([*state.untrusted_sources, *sources]))[-MAX_SOURCES:]
    state.untrusted = Untrusted(known, f"{state.nonce}-{state.seq}")


def marked(state: State, record: MarkedUntrusted) -> None:
    _mark(state, record.sources)


def call_ending(state: State, record: CallEnded) -> None:
    """However it ended, since an error can quote what the tool read."""
    if state.active_run.calls[record.call_id].is_untrusted:
        _mark(state, [record.tool])


def late_result(state: State, record: LateResult) -> None:
    unknown = state.unknown_outcomes.get(record.call_id)
    if unknown and unknown.tool in state.untrusted_sources:
        _mark(state, ())


def model_replied(state: State, record: ModelReplied) -> None:
    """Some providers show that they have searched only by their citations."""
    if not state.profile.provider_tools:
        return
    used = {part.tool for part in record.message.parts if isinstance(part, ProviderBlock)}
    offered = [tool.name for tool in state.profile.provider_tools if tool.untrusted]
    if sources := [name for name in offered if name in used] or (offered if record.message.citations else []):
        _mark(state, sources)


def run_started(state: State, record: RunStarted) -> None:
    """A child keeps its parent's very mark, so that one grant serves the whole tree."""
    if (lineage := state.active_run.request.lineage) and lineage.untrusted:
        if state.untrusted in (None, lineage.untrusted):
            state.untrusted = lineage.untrusted
        else:
            _mark(state, lineage.untrusted.sources)


def child_ended(state: State, record: ChildEnded) -> None:
    if record.report.untrusted:
        _mark(state, record.report.untrusted)


def on_message(scope: Scope, event: Notice | AsideEnded) -> Moves:
    if event.untrusted:
        yield MarkedUntrusted(event.untrusted)


class UntrustedContent(Feature[Scope]):
    folds = {
        MarkedUntrusted: marked,
        LateResult: late_result,
        ModelReplied: model_replied,
        RunStarted: run_started,
        ChildEnded: child_ended,
    }
    early_folds = {CallEnded: call_ending}
    rules = {Notice: on_message, AsideEnded: on_message}

    # It is always in use, since the records that mark a thread do not renew the list of features.

    def shape_lineage(self, lineage: Lineage, state: State) -> Lineage:
        return replace(lineage, untrusted=state.untrusted) if state.untrusted else lineage

    def shape_report(self, report: Report, state: State, run: Run) -> Report:
        given = run.request.lineage.untrusted if run.request.lineage else None
        return report if state.untrusted == given else replace(report, untrusted=state.untrusted_sources)
