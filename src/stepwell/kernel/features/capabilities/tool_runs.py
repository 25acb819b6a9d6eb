"""A tool node runs on a thread of its own. It gets its parent's state, and sends its changes back."""

from msgspec.structs import replace

from stepwell.kernel.core.state import Run, State
from stepwell.kernel.features.capabilities.state import CapabilityState, change_state
from stepwell.kernel.features.children.records import ChildEnded
from stepwell.kernel.format.mail import Report
from stepwell.kernel.format.records import RunStarted
from stepwell.kernel.format.results import StateChange
from stepwell.kernel.format.trees import Lineage
from stepwell.kernel.format.values import canonical


def with_state(lineage: Lineage, state: State) -> Lineage:
    return replace(lineage, capability_state=CapabilityState.of(state).values) if lineage.tool else lineage


def take_state(state: State, record: RunStarted) -> None:
    lineage = state.active_run.request.lineage
    if lineage and lineage.tool and (lineage.capability_state or CapabilityState.peek(state)):
        CapabilityState.of(state).values = lineage.capability_state


def with_changes(report: Report, state: State, run: Run) -> Report:
    lineage, changes = run.request.lineage, {}
    if not (lineage and lineage.tool):
        return report
    for name, after in CapabilityState.of(state).values.items():
        before = lineage.capability_state.get(name, {})
        new = {
            key: x for key, x in after.items() if key not in before or canonical(x) != canonical(before[key])
        }
        if (change := StateChange(new, tuple(key for key in before if key not in after))) != StateChange():
            changes[name] = change
    return replace(report, changes=changes)


def take_changes(state: State, record: ChildEnded) -> None:
    if record.report.changes:
        change_state(state, record.report.changes)
