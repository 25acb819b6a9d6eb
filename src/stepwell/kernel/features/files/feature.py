"""Which files a thread has, and how the model gets one back after it has left the window."""

from collections.abc import Iterable

from stepwell.kernel.core.feature import Feature
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.slices import Slice
from stepwell.kernel.core.state import State
from stepwell.kernel.format.files import Attachment, File
from stepwell.kernel.format.memory import READ_TOOL
from stepwell.kernel.format.messages import attachments
from stepwell.kernel.format.records import CallEnded, MessagesAdded, RequestAccepted


class ThreadFiles(Slice):
    by_ref: dict[str, File] = {}
    first_in_window: int = 0
    """The thread's `window_changes` when its first file came. Any later change may have taken one out."""
    dropped: set[str] = set()
    """The refs of those that were taken back. Old records still name them, but the model is not told."""

    @property
    def current(self) -> dict[str, File]:
        return {ref: file for ref, file in self.by_ref.items() if ref not in self.dropped}


def how_to_read(file: File) -> str:
    """What stands in a file's place once it has left the window."""
    ways = [f"ref {file._text_ref!r} for its text"] if file._text_size else []
    if file.url:
        return f"[The file {file._label} was here.]"
    ways += (
        [] if file.media_type.startswith("text/") and ways else [f"ref {file.ref!r} to see the file again"]
    )
    return f"[The file {file._label} was here. Call {READ_TOOL} with {', or '.join(ways)}.]"


def _note(state: State, found: Iterable[Attachment]) -> None:
    for each in found:
        if isinstance(each, File):
            files = ThreadFiles.of(state)
            if not files.by_ref:
                files.first_in_window = state.window_changes
            files.by_ref[each.ref] = each
            files.dropped.discard(each.ref)


def request_accepted(state: State, record: RequestAccepted) -> None:
    _note(state, attachments(record.request.turns))


def messages_added(state: State, record: MessagesAdded) -> None:
    _note(state, attachments(record.messages))


def call_ended(state: State, record: CallEnded) -> None:
    if record.images:
        _note(state, record.images)


class Files(Feature[Scope]):
    folds = {
        RequestAccepted: request_accepted,
        MessagesAdded: messages_added,
        CallEnded: call_ended,
    }

    def is_used(self, state: State) -> bool:
        """This is looked at again after each compaction, which is when it begins to matter."""
        files = ThreadFiles.peek(state)
        return bool(files and files.by_ref and state.window_changes > files.first_in_window)

    def tool_conditions(self, state: State) -> Iterable[str]:
        return ("after_spool",) if self.is_used(state) else ()
