"""Checks that files match the conversation: after the same results, a crash must leave the same files."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, NamedTuple

from stepwell.errors import NotFound
from stepwell.kernel import records as r
from stepwell.runtime.maintenance.workspaces import forget_folders
from stepwell.runtime.runtime import Runtime

if TYPE_CHECKING:
    from stepwell.workspace import Files

MAX_LISTED_PATHS = 10
_WORDS = {"added": "is there", "deleted": "is missing", "changed": "differs"}


class History(NamedTuple):
    """What happened to the files of one thread."""

    steps: list[object]
    """The events that decide what the files are, in a form that is the same in every trial."""
    files_by_step: "dict[int, Files]"
    """The files after that many steps."""


Histories = dict[str, History]
"""By the name of the child. The root's name is empty."""


async def read_histories(
    runtime: Runtime, root: str, children: Mapping[str, str], *, at_each_step: bool
) -> Histories:
    """Read what a trial did to its files, and remove the folders that it left in the cache."""
    histories: Histories = {}
    for thread, name in {root: "", **children}.items():
        with suppress(NotFound):  # The crash lost this child's spawn, or the thread has no workspace.
            records = [record async for record in runtime.events(thread, follow=False)]
            steps = list(_steps(records, children, is_child=bool(name)))
            history = histories[name] = History([step for step, _ in steps], {})
            for count, (_, cursor) in enumerate(steps[:-1] if at_each_step else (), 1):
                history.files_by_step[count] = await runtime.files(thread, cursor)
            files = history.files_by_step[len(steps)] = await runtime.files(thread)
            await forget_folders(files._versions.tree)
    return histories


def _steps(
    records: Sequence[object], children: Mapping[str, str], *, is_child: bool
) -> Iterator[tuple[object, str]]:
    """Each step with its cursor. A result's text is left out, since it often holds a time."""
    arguments: dict[str, object] = {}
    running: set[str] = set()
    for previous, record in zip([None, *records], records, strict=False):
        step: object = None
        match record:
            case r.ModelReplied():
                arguments |= {call.id: call.arguments for call in record.message.calls}
            case r.CallStarted(changes_files=True):
                arguments[record.call_id] = record.arguments or arguments.get(record.call_id)
                running.add(record.call_id)
            case r.CallFaulted():  # If a person or `reconcile` now gives its result, it changes no file.
                running.discard(record.call_id)
            case r.CallEnded(status="done") if record.call_id in running or type(previous) is r.FilesChanged:
                step = record.tool, arguments.get(record.call_id)
            case r.ChildrenSpawned():
                step = [children.get(child.thread) for child in record.children]
            case r.ChildEnded(report=report):
                step = children.get(report.thread), report.outcome.status
            case r.NodeEnded():
                step = record.node, record.status, record.pick
            case r.FilesSet() if record.placed:
                step = record.placed
            case r.RunStarted() | r.LateResult():
                step = ()
            case r.RunEnded() if is_child:  # A child that ends after fewer steps reports other files.
                step = ()
        if step is not None and isinstance(record, r.BaseRecord):
            yield (type(record), step), record.cursor


def _differences(expected: Histories, found: Histories) -> dict[tuple[str, str], str] | None:
    """How each path differs, by child and path. None if `found` took a step that `expected` did not."""
    differences: dict[tuple[str, str], str] = {}
    for name, history in found.items():
        if name not in expected or history.steps != expected[name].steps[: len(history.steps)]:
            return None
        for count, files in history.files_by_step.items():
            if reference := expected[name].files_by_step.get(count):
                differences |= {(name, path): kind for path, kind in files.changes(reference).items()}
    return differences


class FileCheck:
    """Holds the files of each trial against those of a trial with no crash, which `run_calmly` makes."""

    def __init__(self, run_calmly: Callable[[], Awaitable[Histories]], varying: Sequence[str]) -> None:
        self.expected: Histories = {}
        self._run_calmly, self._patterns = run_calmly, varying
        self._unsteady_paths: set[str] = set()
        self._has_unsteady_names = False

    async def problem(self, found: Histories) -> str | None:
        if not self._unexplained(found):
            return None
        # A file may hold a time or a random name. If so, it differs in a later trial with no crash too.
        if (unsteady := _differences(self.expected, await self._run_calmly())) is None:
            return None
        self._unsteady_paths |= {path for _, path in unsteady}
        self._has_unsteady_names |= "added" in unsteady.values()
        if not (wrong := self._unexplained(found)):
            return None
        return (
            "The files do not match the conversation. Beside a run with the same calls and no crash, "
            f"{', '.join(wrong[:MAX_LISTED_PATHS])}. A call that is made again finds its changes rolled "
            "back, and must make them again. If a file may differ, name it in `varying`."
        )

    def _unexplained(self, found: Histories) -> list[str]:
        return [
            f"{path!r} {_WORDS[kind]}" + (f" in {child}" if child else "")
            for (child, path), kind in (_differences(self.expected, found) or {}).items()
            if path not in self._unsteady_paths
            and not (kind == "added" and self._has_unsteady_names)
            and not any(fnmatchcase(path, pattern) for pattern in self._patterns)
        ]
