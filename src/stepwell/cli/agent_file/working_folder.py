"""Ties each thread of a file that uses `${PWD}` to the folder that it began in.

From another folder the file declares other servers, so a call that was approved would act somewhere else.
"""

import os
from pathlib import Path
from typing import Any

from stepwell.api.capability import Capability
from stepwell.api.context import Context
from stepwell.errors import UsageError
from stepwell.kernel.format.values import clean, digest


class WorkingFolder(Capability):
    def __init__(self) -> None:
        self.path = Path.cwd()
        # The digest is what is compared, since a name that is not UTF-8 cannot be stored as it is.
        self._here = {"digest": digest(os.fsencode(self.path).hex()), "shown": clean(str(self.path))}

    async def on_input(self, ctx: Context[Any], input: Any) -> None:
        self.state(ctx).update(self._here)

    async def tools(self, ctx: Context[Any]) -> list[Any]:
        """It brings none. This is asked each time that a run starts or resumes, before any call."""
        if (began := self.state(ctx)) and began["digest"] != self._here["digest"]:
            raise UsageError(
                f"The agent's file uses the working folder, and this thread began in {began['shown']}. "
                "Go on from that folder, or write a path in the file in place of the variable."
            )
        return []
