"""What passes between the capabilities of a parent and those of its child.

Every child starts with a copy of the state above it. A tool run makes a call for its parent's own agent, so
its changes come back too.
"""

from msgspec.structs import replace

from stepwell.kernel.core.state import Run, State
from stepwell.kernel.features.capabilities.results import unscreened_ids
from stepwell.kernel.features.capabilities.state import CapabilityState, Hooked, Unseen, change_state
from stepwell.kernel.features.children.records import ChildEnded
from stepwell.kernel.features.children.state import Family
from stepwell.kernel.format.graph import NodeOutcome
from stepwell.kernel.format.mail import Report
from stepwell.kernel.format.results import StateChange
from stepwell.kernel.format.trees import Lineage
from stepwell.kernel.format.values import canonical


def inherited_key(agent: str, name: str) -> str:
    """Where a child keeps the state of a capability that an agent above it was given."""
    return f"{agent}/{name}"


def with_state(lineage: Lineage, state: State) -> Lineage:
    values = CapabilityState.of(state).values
    if not lineage.tool:
        *above, parent = lineage.agents
        prefixes = tuple(inherited_key(agent, "") for agent in above)
        values = {
            x if x.startswith(prefixes) else inherited_key(parent, x): kept for x, kept in values.items()
        }
    return replace(lineage, capability_state=values) if values else lineage


def begin(state: State, run: Run) -> None:
    if (lineage := run.request.lineage) is None:
        return
    if lineage.capability_state:
        CapabilityState.of(state).values = CapabilityState.of(state).values | lineage.capability_state
    last = state.last
    if lineage.tool and run.continues_last and last and _has_unpassed_result(state, last):
        # The call has been made. All that is left is for `after_tool` to pass it.
        Family.of(run).own_call, run.output, run.output_seq = (
            Family.of(last).own_call,
            last.output,
            last.output_seq,
        )


def _has_unpassed_result(state: State, run: Run) -> bool:
    """Whether a tool run's call succeeded, and the run ended before the hooks had passed its result."""
    call, is_unseen = Family.of(run).own_call, Unseen.of(state).calls or unscreened_ids(state)
    return bool(call and call.status == "done" and (Hooked.of(run).halt or is_unseen))


def complete_report(report: Report, state: State, run: Run) -> Report:
    lineage, halt = run.request.lineage, Hooked.of(run).halt
    if lineage is None:
        return report
    if not lineage.tool:
        return replace(report, halt=replace(halt, level=halt.level - 1)) if halt and halt.level else report
    # The result of a step of undoing serves only to undo, and the step must not pass for one not taken.
    if _has_unpassed_result(state, run) and not lineage.is_undo:
        error = (
            f"{lineage.tool} ran to its end, but no hook has passed its result. {halt.error if halt else ''}"
        )
        report = replace(report, outcome=NodeOutcome("failed", error=error.strip()), is_unpassed=True)
    return replace(report, halt=halt, changes=_changes(lineage, state))


def _changes(lineage: Lineage, state: State) -> dict[str, StateChange]:
    changes = {}
    for name, after in CapabilityState.of(state).values.items():
        before = lineage.capability_state.get(name, {})
        new = {k: x for k, x in after.items() if k not in before or canonical(x) != canonical(before[k])}
        if (change := StateChange(new, tuple(key for key in before if key not in after))) != StateChange():
            changes[name] = change
    return changes


def child_ended(state: State, record: ChildEnded) -> None:
    if record.report.changes:
        change_state(state, record.report.changes)
    if record.report.halt and not (hooked := Hooked.of(state.active_run)).halt:
        hooked.halt = record.report.halt
