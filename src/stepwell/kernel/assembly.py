"""The list of features, and the tables that it makes with the loop's own."""

from collections.abc import Mapping
from functools import cache

from stepwell.kernel.calls import approvals, outcomes
from stepwell.kernel.calls.folds import CALL_FOLDS
from stepwell.kernel.core.feature import Feature, InputRule, as_one
from stepwell.kernel.core.inputs import (
    AgentFailed,
    AgentLoaded,
    HandlerReturned,
    ModelRaised,
    ModelReturned,
    ModelStreamed,
    Opened,
    Reconciled,
    Refuse,
)
from stepwell.kernel.core.scope import Scope
from stepwell.kernel.core.state import State
from stepwell.kernel.features.abandonment.feature import Abandonment
from stepwell.kernel.features.asides.feature import Asides
from stepwell.kernel.features.backups.feature import Backups
from stepwell.kernel.features.capabilities.feature import Capabilities
from stepwell.kernel.features.children.feature import Children
from stepwell.kernel.features.compaction.feature import Compacting
from stepwell.kernel.features.compensation.feature import Compensation
from stepwell.kernel.features.files.feature import Files
from stepwell.kernel.features.forks.feature import Forks
from stepwell.kernel.features.memory.feature import LongTermMemory
from stepwell.kernel.features.milestones.feature import Milestones
from stepwell.kernel.features.output.feature import TypedOutput
from stepwell.kernel.features.reminders.feature import Reminders
from stepwell.kernel.features.rewinds.feature import Rewinds
from stepwell.kernel.features.spending.feature import Spending
from stepwell.kernel.features.spooling.feature import Spooling
from stepwell.kernel.features.stream_rules.feature import StreamRules
from stepwell.kernel.features.teams.feature import Teams
from stepwell.kernel.features.tool_search.feature import ToolSearch
from stepwell.kernel.features.typed_input.feature import TypedInput
from stepwell.kernel.features.untrusted.added_history import AddedHistory
from stepwell.kernel.features.untrusted.feature import UntrustedContent
from stepwell.kernel.features.workflows.feature import Workflows
from stepwell.kernel.features.workspace.feature import Workspaces
from stepwell.kernel.format.mail import (
    AddMessages,
    Amended,
    Cancel,
    Decided,
    Notice,
    Requested,
    Tick,
    ToolReturned,
)
from stepwell.kernel.format.values import T
from stepwell.kernel.loop import admission, ending, handlers, opening, setup, turns
from stepwell.kernel.loop.folds import LOOP_FOLDS

FEATURES: tuple[Feature[Scope], ...] = (
    Backups(),
    Rewinds(),
    Reminders(),
    UntrustedContent(),
    AddedHistory(),
    Children(),
    Spending(),
    TypedInput(),
    Capabilities(),
    Workspaces(),
    Compensation(),
    Workflows(),
    Teams(),
    Abandonment(),
    StreamRules(),
    TypedOutput(),
    Milestones(),
    LongTermMemory(),
    ToolSearch(),
    Files(),
    Spooling(),
    Compacting(),
    Asides(),
    Forks(),
)
"""What comes into a run meets them in this order. A request and an answer meet them in reverse."""

_LOOP_RULES: dict[type, InputRule] = {
    Opened: opening.on_opened,
    Tick: opening.on_tick,
    Requested: admission.on_requested,
    Amended: admission.on_amended,
    Notice: admission.on_notice,
    AddMessages: admission.on_add_messages,
    Refuse: admission.on_refuse,
    Decided: approvals.on_decided,
    Cancel: ending.on_cancel,
    AgentLoaded: setup.on_loaded,
    AgentFailed: setup.on_failed,
    ModelStreamed: turns.on_streamed,
    ModelReturned: turns.on_returned,
    ModelRaised: turns.on_raised,
    ToolReturned: outcomes.on_returned,
    Reconciled: outcomes.on_reconciled,
    HandlerReturned: handlers.on_returned,
}


def _merged(*tables: Mapping[type, T]) -> dict[type, tuple[T, ...]]:
    kinds = {kind: None for table in tables for kind in table}
    return {kind: tuple(table[kind] for table in tables if kind in table) for kind in kinds}


RULES = _merged(*(x.early_rules for x in FEATURES), _LOOP_RULES, *(x.rules for x in FEATURES))
FOLDS = _merged(*(x.early_folds for x in FEATURES), LOOP_FOLDS, CALL_FOLDS, *(x.folds for x in FEATURES))


def features_for(state: State) -> Feature[Scope]:
    """The hooks of the features that the thread uses. The others cost its steps nothing."""
    return _combined(tuple([feature for feature in FEATURES if feature.is_used(state)]))


@cache
def _combined(used: tuple[Feature[Scope], ...]) -> Feature[Scope]:
    return as_one(used, FEATURES)
