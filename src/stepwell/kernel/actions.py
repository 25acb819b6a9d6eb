"""What the kernel asks of its driver.

Commit the records that came with an action before you perform it. `LoadAgent` and `CheckCalls`
have no effect on the world, so a driver may answer them first and commit once.
"""

from stepwell.kernel.core.actions import *
from stepwell.kernel.features.capabilities.actions import *
from stepwell.kernel.features.children.actions import *
from stepwell.kernel.features.compaction.actions import *
from stepwell.kernel.features.memory.actions import *
from stepwell.kernel.features.milestones.actions import *
from stepwell.kernel.features.spooling.actions import *
from stepwell.kernel.features.workspace.actions import *

Action = (
    LoopAction
    | CallHooks
    | ChildrenAction
    | CompactMemory
    | ArchivePageOut
    | DemoteMemory
    | PersistMemory
    | QueryMemory
    | EvaluateMilestone
    | SpoolLargeResult
    | SettleFiles
)
"""Any action that the kernel can ask for."""
