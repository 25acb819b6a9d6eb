"""Nothing goes on until the files are settled: no turn, no call, no child and no answer."""

from dataclasses import dataclass
from itertools import chain

from msgspec.structs import replace

from stepwell.kernel.core.feature import Feature, Moves
from stepwell.kernel.core.scope import Lookup, Scope
from stepwell.kernel.core.state import Call, Run, State
from stepwell.kernel.core.transitions import assemble_context
from stepwell.kernel.errors import IllegalInput
from stepwell.kernel.features.capabilities.records import HooksRan
from stepwell.kernel.features.children.records import ChildEnded
from stepwell.kernel.features.rewinds.records import Rewound
from stepwell.kernel.features.workflows.records import NodeEnded
from stepwell.kernel.features.workspace import state as own
from stepwell.kernel.features.workspace.actions import FileConflict, FilesSettled, SettleFiles
from stepwell.kernel.features.workspace.records import FilesSet
from stepwell.kernel.features.workspace.state import WorkspaceState, versions_of
from stepwell.kernel.format.mail import FilesUploaded, Report, Rewind
from stepwell.kernel.format.records import (
    FilesChanged,
    MessagesAdded,
    Noted,
    RequestJoined,
    RunEnded,
    RunStarted,
)
from stepwell.kernel.format.run_result import Reason
from stepwell.kernel.format.status import StatusDetails
from stepwell.kernel.format.trees import Lineage
from stepwell.kernel.format.values import Json
from stepwell.kernel.format.versions import FileChange, Versions
from stepwell.kernel.loop import ending

_LISTED_CONFLICTS = 50


def _is_due(state: State, run: Run, *, at_a_turn: bool = False) -> bool:
    """Attachments wait for the model's turn, because a hook may yet withhold their message."""
    kept = WorkspaceState.of(state)
    if not kept.versions.current:
        return bool(state.profile.workspace and not run.request.tool_to_run)
    return bool(kept.versions.incoming or (kept.attachments and (at_a_turn or not run.has_model)))


def _settle(scope: Scope, run: Run, *, at_a_turn: bool = False) -> Moves:
    kept = WorkspaceState.of(scope.state)
    if scope.config is None:
        yield from scope.load_agent(run) if scope.load_after <= scope.now else ()
    elif scope.lookup is None:
        waiting = tuple(kept.attachments) if at_a_turn or not run.has_model else ()
        yield SettleFiles(scope.ask(Settling(kept.versions, len(waiting))), kept.versions, waiting)


@dataclass
class Settling(Lookup[FilesSettled]):
    before: Versions
    placed: int

    def answer(self, scope: Scope, run: Run, event: FilesSettled) -> Moves:
        now, nonce = versions_of(scope.state), scope.state.nonce
        if event.error is not None:
            yield from ending.stop(scope, run, Reason.AGENT_ERROR, event.error)
            return
        if now.current != self.before.current:
            return  # A change came meanwhile, so the driver is asked again.
        later = now.incoming[len(self.before.incoming) :]
        settled = Versions(event.current, event.source, later, now.origin or nonce, now.tree or nonce)
        yield FilesSet(settled, self.placed)
        if event.paths and run.has_model:
            listed = ", ".join(map(repr, event.paths))
            yield Noted(f"[Notice] The attached files are in the workspace: {listed}.", "workspace")
        if event.conflicts and run.has_model:
            text = f"{_describe(event.conflicts)} Merge each by hand, and delete the copy."
            yield Noted(f"[Notice] {text}", "workspace")
        elif event.conflicts:
            error = (
                f"{_describe(event.conflicts)} Give such nodes different files, or make one need the other."
            )
            yield from ending.stop(scope, run, Reason.NODE_FAILED, error)


def _describe(conflicts: tuple[FileConflict, ...]) -> str:
    lines = [
        f"{x.path!r}: the version of {x.by} is in {x.copy!r}."
        if x.copy
        else f"{x.path!r}: {x.by} deleted it."
        for x in conflicts[:_LISTED_CONFLICTS]
    ]
    opening = f"{len(conflicts)} path(s) were changed on two sides at once, and keep what they had here."
    return " ".join([opening, *lines])


def on_uploaded(scope: Scope, event: FilesUploaded) -> Moves:
    yield FilesChanged(event.change)
    yield Noted(f"[Notice] The user put {event.path!r} in the workspace.", "workspace")


def on_rewind(scope: Scope, event: Rewind) -> Moves:
    if versions_of(scope.state) != event.files:
        raise IllegalInput("the thread's files have changed since the rewind was prepared")
    return ()


class Workspaces(Feature[Scope]):
    folds = {
        FilesChanged: own.files_changed,
        FilesSet: own.files_set,
        MessagesAdded: own.messages_added,
        HooksRan: own.hooks_ran,
        RunStarted: own.run_started,
        RunEnded: own.run_ended,
        NodeEnded: own.node_ended,
        Rewound: own.rewound,
    }
    early_folds = {
        RunStarted: own.request_taken_up,
        RequestJoined: own.request_taken_up,
        ChildEnded: own.child_ending,
    }
    early_rules = {Rewind: on_rewind}
    rules = {FilesUploaded: on_uploaded}

    def is_used(self, state: State) -> bool:
        return bool(state.profile.workspace or versions_of(state).current)

    def advance(self, scope: Scope, run: Run) -> Moves:
        return _settle(scope, run) if not run.stopping and _is_due(scope.state, run) else ()

    def hold_turn(self, scope: Scope, run: Run) -> Moves | None:
        is_due = _is_due(scope.state, run, at_a_turn=True)
        return chain(assemble_context(run), _settle(scope, run, at_a_turn=True)) if is_due else None

    def hold_call(self, scope: Scope, run: Run, call: Call, arguments: dict[str, Json]) -> Moves | None:
        return _settle(scope, run) if _is_due(scope.state, run) else None

    def holds_children(self, scope: Scope, run: Run) -> bool:
        return _is_due(scope.state, run)

    def check_answer(self, scope: Scope, run: Run) -> Moves | None:
        return _settle(scope, run) if _is_due(scope.state, run) else None

    def describe(self, status: StatusDetails, state: State) -> StatusDetails:
        """A run that waits for its children has work to do as well, if its files are not settled."""
        run = state.run
        if run and run.parked and not (run.stopping or run.stalled) and _is_due(state, run):
            return replace(status, status="running", resume_at=0.0, wake_at=0.0)
        return status

    def shape_lineage(self, lineage: Lineage, state: State) -> Lineage:
        return replace(lineage, files=versions_of(state))

    def shape_report(self, report: Report, state: State, run: Run) -> Report:
        kept = WorkspaceState.of(state)
        mine = [FileChange(kept.base, kept.versions.current)] if kept.base != kept.versions.current else []
        if not (kept.base and (changes := (*mine, *kept.versions.incoming))):
            return report
        if report.outcome.status == "completed":
            return replace(report, files=changes)
        error = f"{report.outcome.error} Its changes to the workspace's files were not taken."
        return replace(report, outcome=replace(report.outcome, error=error))
