"""A workspace with no disk.

Each of the ledger's tools leaves in it a file that is named after its receipt.
"""

from functools import cache

from msgspec.structs import replace

from stepwell.workspace import Workspace
from stepwell.workspace.versions.repository import Packer


class _NoSandbox:
    is_confined, run = True, None


class SimulatedWorkspace(Workspace):
    instructions = ""

    def __init__(self):
        super().__init__(sandbox=_NoSandbox())
        self.tools = ()


@cache
def workspace_of(agent):
    """Agents do not share one, since a capability that two of them have applies only once."""
    return SimulatedWorkspace()


def changing_files(tool):
    tool.spec, tool.uses_workspace = replace(tool.spec, changes_files=True), True
    return tool


async def leave_a_file(ctx, entry, dice):
    entry.saw = set((await ctx._files.tree()).entries)
    file = (packer := Packer()).add_file(entry.receipt.encode())
    names = [entry.receipt, *(["shared"] if dice.roll("tool writes a shared file") else [])]
    await ctx._files.commit(dict.fromkeys(names, file), packer)
