"""File and shell tools whose changes commit with the conversation.

`docs/guides/workspace.md` explains them.
"""

from stepwell.workspace.applying import ApplyConflict
from stepwell.workspace.bounds import Bounds, OverLimit
from stepwell.workspace.capability import Workspace
from stepwell.workspace.files import Files
from stepwell.workspace.sandboxes.bubblewrap import Bubblewrap
from stepwell.workspace.sandboxes.container import Container
from stepwell.workspace.sandboxes.protocol import Command, Sandbox
from stepwell.workspace.sandboxes.unconfined import Unconfined

__all__ = [
    "ApplyConflict",
    "Bounds",
    "Bubblewrap",
    "Command",
    "Container",
    "Files",
    "OverLimit",
    "Sandbox",
    "Unconfined",
    "Workspace",
]
