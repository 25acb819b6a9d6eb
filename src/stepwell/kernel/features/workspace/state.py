"""The thread's version, and what is waiting to join it."""

from collections.abc import Iterable

from msgspec.structs import replace

from stepwell.kernel.core.slices import Slice
from stepwell.kernel.core.state import State
from stepwell.kernel.features.capabilities.records import HooksRan
from stepwell.kernel.features.children.records import ChildEnded
from stepwell.kernel.features.children.state import Family
from stepwell.kernel.features.files.feature import ThreadFiles
from stepwell.kernel.features.rewinds.records import Rewound
from stepwell.kernel.features.workflows.records import NodeEnded
from stepwell.kernel.features.workflows.state import nodes_of
from stepwell.kernel.features.workspace.records import FilesSet
from stepwell.kernel.format.files import File
from stepwell.kernel.format.messages import Message, attachments
from stepwell.kernel.format.records import FilesChanged, MessagesAdded, RequestJoined, RunEnded, RunStarted
from stepwell.kernel.format.versions import FileChange, Versions


class WorkspaceState(Slice):
    versions: Versions = Versions()
    base: str = ""
    """In a child, the version of its parent that its own changes are made to."""
    attachments: list[File] = []
    """The files that came with messages, and are not in the workspace yet."""
    candidates: dict[str, dict[str, tuple[FileChange, ...]]] = {}
    """What each candidate of a `best_of` node changed. Only the changes of the best one are taken."""


def versions_of(state: State) -> Versions:
    return kept.versions if (kept := WorkspaceState.peek(state)) else Versions()


def _take(state: State, changes: Iterable[FileChange]) -> None:
    """A change to the current version needs no merge, so it counts at once."""
    kept = WorkspaceState.of(state)
    for change in changes:
        now = kept.versions
        if now.current and change.base == now.current and not now.incoming:
            kept.versions = replace(now, current=change.version)
        elif change.base != change.version:
            kept.versions = replace(now, incoming=(*now.incoming, change))


def files_changed(state: State, record: FilesChanged) -> None:
    _take(state, [record.change])


def files_set(state: State, record: FilesSet) -> None:
    kept = WorkspaceState.of(state)
    kept.versions, kept.attachments = record.versions, kept.attachments[record.placed :]


def _note_attachments(state: State, messages: Iterable[Message]) -> None:
    if found := [each for each in attachments(messages) if isinstance(each, File) and not each.url]:
        WorkspaceState.of(state).attachments += found


def request_taken_up(state: State, record: RunStarted | RequestJoined) -> None:
    if accepted := state.queued(record.run_id):
        _note_attachments(state, accepted.request.turns)


def messages_added(state: State, record: MessagesAdded) -> None:
    _note_attachments(state, record.messages)


def hooks_ran(state: State, record: HooksRan) -> None:
    """The model must not find in the workspace a file that a hook kept from it."""
    if record.texts and (kept := WorkspaceState.peek(state)):
        dropped, is_stopped = ThreadFiles.of(state).dropped, any(text.notice for *_, text in record.texts)
        kept.attachments = [] if is_stopped else [x for x in kept.attachments if x.ref not in dropped]


def run_started(state: State, record: RunStarted) -> None:
    run = state.active_run
    if not (given := run.request.lineage and run.request.lineage.files):
        return
    kept = WorkspaceState.of(state)
    if run.continues_last and kept.base:  # It keeps its own changes, and gains those made since it began.
        _take(state, [FileChange(kept.base, given.current, "your parent")])
    else:
        kept.versions = given
    kept.base = given.current


def run_ended(state: State, record: RunEnded) -> None:
    if (kept := WorkspaceState.peek(state)) and not (state.profile.workspace or state.run):
        kept.attachments = []


def child_ending(state: State, record: ChildEnded) -> None:
    kept = WorkspaceState.peek(state)
    # A candidate that changed nothing still takes the place of one that an earlier run left unpicked.
    if not (record.report.files or (kept and kept.candidates)):
        return
    child = Family.of(state.active_run).children[record.report.thread].child
    changes = tuple(replace(change, by=child.node) for change in record.report.files)
    if nodes_of(state.active_run)[child.node].node.kind == "best_of":
        WorkspaceState.of(state).candidates.setdefault(child.node, {})[str(child.index)] = changes
    else:
        _take(state, changes)


def node_ended(state: State, record: NodeEnded) -> None:
    if record.status == "completed" and record.pick is not None and (kept := WorkspaceState.peek(state)):
        _take(state, kept.candidates.pop(record.node, {}).get(str(record.pick), ()))


def rewound(state: State, record: Rewound) -> None:
    if kept := WorkspaceState.peek(state):
        at_first = replace(kept.versions, current=kept.versions.source, incoming=())
        kept.versions, kept.attachments = record.cut.workspace or at_first, []
