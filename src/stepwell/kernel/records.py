"""Every fact that a journal can hold. This is the stored format: see docs/architecture.md before a change."""

from stepwell.kernel.features.abandonment.records import *
from stepwell.kernel.features.asides.records import *
from stepwell.kernel.features.backups.records import *
from stepwell.kernel.features.capabilities.records import *
from stepwell.kernel.features.children.records import *
from stepwell.kernel.features.compaction.records import *
from stepwell.kernel.features.compensation.records import *
from stepwell.kernel.features.forks.records import *
from stepwell.kernel.features.memory.records import *
from stepwell.kernel.features.milestones.records import *
from stepwell.kernel.features.reminders.records import *
from stepwell.kernel.features.rewinds.records import *
from stepwell.kernel.features.spooling.records import *
from stepwell.kernel.features.stream_rules.records import *
from stepwell.kernel.features.typed_input.records import *
from stepwell.kernel.features.workflows.records import *
from stepwell.kernel.features.workspace.records import *
from stepwell.kernel.format.records import *

Record = (
    LoopRecord
    | AbandonmentRecord
    | AsideRecord
    | BackupRecord
    | CapabilityRecord
    | ChildrenRecord
    | CompactionRecord
    | CompensationRecord
    | ForkRecord
    | MemoryRecord
    | MilestoneRecord
    | ReminderRecord
    | RewindRecord
    | SpoolingRecord
    | StreamRuleRecord
    | TypedInputRecord
    | WorkflowRecord
    | WorkspaceRecord
)
"""Any record that a journal can hold."""
