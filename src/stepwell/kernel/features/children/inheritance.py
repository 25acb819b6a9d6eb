"""What a child gets from its parent: its limits, the rules above it, and the working set."""

from msgspec.structs import replace

from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import Run, State
from stepwell.kernel.features.children import budgets
from stepwell.kernel.features.children.state import ChildExports
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.trees import Lineage, View
from stepwell.kernel.format.values import Json
from stepwell.kernel.loop import timing

MAX_INHERITED_VALUE_CHARACTERS = 4000
MAX_INHERITED_CHARACTERS = 32_000


def request(
    scope: Scope, run: Run, target: str, slots: int, *, is_tool_run: bool, is_background: bool, caution: str
) -> RunRequest:
    state, request = scope.state, run.request
    above = request.lineage or replace(
        request._above or Lineage(root=""), root=state.thread, root_run_id=run.id
    )
    own = _small(View(len(above.agents), state.working_set, above.withheld))
    passed_on = [*map(_small, views(state, run)), own]
    is_uniform = all((view.values, view.withheld) == (own.values, own.withheld) for view in passed_on[:-1])
    lineage = Lineage(
        root=above.root,
        root_run_id=above.root_run_id,
        agents=above.agents if is_tool_run else (*above.agents, request.agent_id or ""),
        tool=target if is_tool_run else "",
        depth=budgets.depth(state, run) - (not is_tool_run),
        slots=slots,
        locked=tuple(pattern for pattern, _ in scope.features.locks(state, run)),
        background=is_background,
        needs_price=above.needs_price or scope.limits.cost is not None,
        pending_seconds=scope.limits.pending_seconds,
        working_set=own.values,
        withheld=own.withheld,
        views=() if is_uniform else tuple(passed_on),
        caution=caution or scope.features.caution(state, run) or "",
        salt="" if is_tool_run else state.salt,
        allowance=timing.allowance(scope, run),
    )
    return RunRequest(
        agent_id=request.agent_id if is_tool_run else target,
        owner=request.owner,
        metadata=request.metadata,
        origin=request.origin,
        run_mode=request.run_mode,
        adapter=request.adapter,
        parent_run_id=run.id,
        parent_thread_id=state.thread,
        _lineage=scope.features.shape_lineage(lineage, state),
        dispatch_id=request.dispatch_id,
        session_id=request.session_id,
        _senders=request._senders,
    )


def views(state: State, run: Run) -> tuple[View, ...]:
    """What rules read beside the thread's working set, so that no export from below can lift one."""
    lineage = run.request._bounds
    found: tuple[View, ...] = ()
    if lineage:
        found = lineage.views or tuple(
            View(depth, lineage.working_set, lineage.withheld) for depth in range(len(lineage.agents))
        )
    if not (shadowed := ChildExports.of(state).shadowed):
        return found
    values = state.working_set | {key: export.value for key, export in shadowed.items()}
    return (*found, View(len(lineage.agents), values, lineage.withheld) if lineage else View(0, values))


def _small(view: View) -> View:
    """The view without its large values.

    Each child stores a copy, so a map's whole list must not be in it.
    """
    values, room = {}, MAX_INHERITED_CHARACTERS
    for key, value in reversed(view.values.items()):
        most = min(room, MAX_INHERITED_VALUE_CHARACTERS)
        if (left := _room_after(value, most - len(key))) >= 0:
            values[key], room = value, room - (most - left)
    withheld = [key for key in {**dict.fromkeys(view.withheld), **view.values} if key not in values]
    return View(view.depth, values, tuple(withheld))


def _room_after(value: Json, room: int) -> int:
    """The room that is left after a value.

    It stops at none, so a large value costs no more than a small one.
    """
    if not isinstance(value, dict | list | tuple):
        return room - 3 - len(str(value))
    for item in value.items() if isinstance(value, dict) else value:
        if (room := _room_after(item, room)) < 0:
            break
    return room - 1
