"""What a thread's view says of its whole tree. None of this needs another read."""

from stepwell.kernel.format.pending import Pending
from stepwell.kernel.format.status import ThreadStatus
from stepwell.stores.protocol import RunInfo, ThreadView


def of_tree(view: ThreadView) -> ThreadStatus:
    """A thread that waits for its children is `running` while any of them is."""
    below = () if view.info.root and not view.details.has_children else view.branches
    return "running" if any(x.mail or x.details.status == "running" for x in below) else view.info.status


def is_aside(view: ThreadView, run: RunInfo) -> bool:
    """Any other run of a thread that is below another was started by a parent's run."""
    return view.info.parent is not None and run.parent_run_id is None


def thread_shown(view: ThreadView, run: RunInfo) -> str:
    """An aside's result names the thread that it was sent to, since that is the one to go on with."""
    return view.info.parent if view.info.parent and is_aside(view, run) else run.thread


def is_undoing(view: ThreadView) -> bool:
    """Whether this thread or one below it is. A child's branches also hold those above and beside it."""
    parents = {branch.id: branch.parent for branch in view.branches}

    def is_below(thread: str | None) -> bool:
        return thread == view.info.id or (thread in parents and is_below(parents[thread]))

    return view.details.is_undoing or any(x.details.is_undoing and is_below(x.id) for x in view.branches)


def open_items(run: RunInfo, view: ThreadView) -> tuple[Pending, ...]:
    """What this run waits for. A run that is queued behind a waiting one has no items of its own."""
    return view.pending if view.details.run_id == run.id and of_tree(view) == "waiting" else ()


def awaited_signals(view: ThreadView) -> list[tuple[str, str]]:
    """The thread and the name of each event that a node waits for, anywhere in the tree."""
    by_thread = {view.info.id: view.details} | {branch.id: branch.details for branch in view.branches}
    return [(thread, name) for thread, details in by_thread.items() for name in details.events]


def has_unfinished_run(view: ThreadView) -> bool:
    return bool(view.queued or (view.run and not view.run.ended_seq))


def lacks_a_process(view: ThreadView) -> bool:
    """Whether the tree has work to do that no process is doing."""
    is_unserved = any(x.hold != "held" and (x.mail or x.details.status == "running") for x in view.branches)
    return view.hold != "held" and bool(view.mail or view.info.status == "running" or is_unserved)
