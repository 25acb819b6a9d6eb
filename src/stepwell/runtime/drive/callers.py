"""Who is waiting for each run. A run's code gets its own caller's context variables, and never another's."""

from collections.abc import Callable
from contextvars import Context, copy_context

from stepwell.api.tool import running_tool
from stepwell.kernel.format.request import RunRequest
from stepwell.runtime.performers.tools.execution import inside_tool

MAX_DEPARTED = 1024
"""Callers who have left while their runs go on. The runs of earlier ones count as having no caller."""


def _own_context() -> Context:
    context = copy_context()
    context.run(inside_tool.set, False)  # A tool may have started this run, as an independent one.
    context.run(running_tool.set, None)
    return context


class Callers:
    def __init__(self) -> None:
        self._present: dict[str, list[Context]] = {}
        self._departed: dict[str, Context] = {}
        self._workers: dict[object, Context] = {}
        self._nobody = Context()

    def context(self, run_id: str, request: RunRequest | None) -> Context:
        """The context variables for a run's code: its caller's, or else its tree's caller's, or the worker's,
        or none."""
        if present := self._present.get(run_id):
            return present[0]
        for each in (run_id, request.lineage.root_run_id if request and request.lineage else ""):
            if each in self._present:
                return self._present[each][0]
            if each in self._departed:
                return self._departed[each]
        return next(iter(self._workers.values()), self._nobody)

    def visit(self, on_leaving: Callable[[str, str], None] | None = None) -> "Visit":
        return Visit(self, on_leaving)

    def add_worker(self) -> Callable[[], object]:
        """It returns a function that removes the worker again."""
        self._workers[key := object()] = _own_context()
        return lambda: self._workers.pop(key)

    def arrive(self, run_id: str, context: Context) -> None:
        self._present.setdefault(run_id, []).append(context)
        self._departed.pop(run_id, None)

    def depart(self, run_id: str, context: Context, *, is_early: bool) -> None:
        self._present[run_id] = [other for other in self._present[run_id] if other is not context]
        if not self._present[run_id]:
            del self._present[run_id]
        if is_early:
            self._departed[run_id] = context
            if len(self._departed) > MAX_DEPARTED:
                del self._departed[next(iter(self._departed))]

    def ended(self, run_id: str) -> None:
        self._departed.pop(run_id, None)


class Visit:
    """One call that waits for a run. `on_leaving` gets the thread and the run if it ends before they do."""

    def __init__(self, callers: Callers, on_leaving: Callable[[str, str], None] | None) -> None:
        self._callers, self._on_leaving, self._context = callers, on_leaving, _own_context()
        self._place: tuple[str, str] | None = None
        self._is_over = self._has_left = self.is_answered = False

    def __enter__(self) -> "Visit":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # An `Exception` is ours, and tells the caller how things stand. Anything else is the caller's doing.
        self._is_over, self._has_left = (
            True,
            not (self.is_answered or kind is None or issubclass(kind, Exception)),
        )
        self._end()

    def begin(self, thread: str, run_id: str) -> None:
        """The request is stored. Its caller may be gone already."""
        self._place = thread, run_id
        self._callers.arrive(run_id, self._context)
        if self._is_over:
            self._end()

    def _end(self) -> None:
        if self._place:
            self._callers.depart(self._place[1], self._context, is_early=self._has_left)
            if self._has_left and self._on_leaving:
                self._on_leaving(*self._place)
