"""Everything that can happen to a thread."""

from stepwell.kernel.core.inputs import *
from stepwell.kernel.features.capabilities.actions import *
from stepwell.kernel.features.children.actions import *
from stepwell.kernel.features.forks.actions import *
from stepwell.kernel.features.memory.actions import *
from stepwell.kernel.features.milestones.actions import *
from stepwell.kernel.features.spending.actions import *
from stepwell.kernel.features.spooling.actions import *
from stepwell.kernel.features.stream_rules.actions import *
from stepwell.kernel.features.stream_rules.records import *
from stepwell.kernel.features.workspace.actions import *
from stepwell.kernel.format.mail import *

Input = (
    LoopInput
    | HooksReturned
    | ToolSpoke
    | Fork
    | MemoryFound
    | Verified
    | Spooled
    | StreamMatched
    | FilesSettled
    | CallRefused
)
"""Anything that can be fed to the kernel."""
