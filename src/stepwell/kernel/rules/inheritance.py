"""What a child gets from its parent: the terms that it is held to, the working set, and calls in doubt."""

from msgspec.structs import replace

from stepwell.kernel.graph import Lineage
from stepwell.kernel.inputs import Doubt
from stepwell.kernel.request import RunRequest
from stepwell.kernel.rules import locks, sharing
from stepwell.kernel.rules.doubts import is_restored
from stepwell.kernel.scope import Scope
from stepwell.kernel.state import Run, State
from stepwell.kernel.values import Json

MAX_INHERITED_DOUBTS = 1000
MAX_INHERITED_VALUE_CHARACTERS = 4000
MAX_INHERITED_CHARACTERS = 32_000


def request(scope: Scope, run: Run, target: str, by_errand: bool, slots: int, background: bool) -> RunRequest:
    state, terms = scope.state, run.terms
    above = terms.lineage or Lineage(root=state.thread)
    values = _small_values(state)
    withheld = [key for key in {**dict.fromkeys(above.withheld), **state.working_set} if key not in values]
    lineage = Lineage(
        root=above.root,
        agents=above.agents if by_errand else (*above.agents, terms.agent_id or ""),
        tool=target if by_errand else "",
        depth=sharing.depth(state, run) - (not by_errand),
        slots=slots,
        locked=(*above.locked, *locks.locked(state, run)),
        background=background,
        needs_price=above.needs_price or scope.limits.cost is not None,
        pending_seconds=scope.limits.pending_seconds,
        working_set=values,
        withheld=tuple(withheld),
        restored=is_restored(state, run),
    )
    return RunRequest(
        agent_id=terms.agent_id if by_errand else target,
        owner=terms.owner,
        metadata=terms.metadata,
        origin=terms.origin,
        run_mode=terms.run_mode,
        adapter=terms.adapter,
        parent_run_id=run.id,
        parent_thread_id=state.thread,
        _lineage=lineage,
        dispatch_id=terms.dispatch_id,
        session_id=terms.session_id,
    )


def _small_values(state: State) -> dict[str, Json]:
    """Each child stores its copy, so the list that a map goes through must not be among them."""
    values, room = {}, MAX_INHERITED_CHARACTERS
    for key, value in reversed(state.working_set.items()):
        most = min(room, MAX_INHERITED_VALUE_CHARACTERS)
        if (left := _room_after(value, most - len(key))) >= 0:
            values[key], room = value, room - (most - left)
    return values


def _room_after(value: Json, room: int) -> int:
    """It stops once there is none, so a large value costs no more than a small one."""
    if not isinstance(value, dict | list | tuple):
        return room - 3 - len(str(value))
    for item in value.items() if isinstance(value, dict) else value:
        if (room := _room_after(item, room)) < 0:
            break
    return room - 1


def doubts(state: State, tool: str | None) -> tuple[Doubt, ...]:
    """Those about one tool, or all."""
    found = [doubt for doubt in state.doubts_by_call.values() if tool in (None, doubt.tool)]
    return tuple(replace(doubt, action_id="") for doubt in found[-MAX_INHERITED_DOUBTS:])
