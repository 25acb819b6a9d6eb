"""The mode for a machine with no sandbox. Nothing confines a command, so each one needs approval."""

import asyncio
import os
import signal
from collections.abc import Callable
from contextlib import suppress

from stepwell.errors import ToolError
from stepwell.workspace.sandboxes import processes
from stepwell.workspace.sandboxes.protocol import Command

# The pipe to the inner `read` closes when the command ends or when we die, and the whole group is then
# killed.
_SUPERVISOR = 'exec 3<&0; (read _ <&3; kill -9 0) & exec 3<&-; sh -c "$1" sh "$2"; echo $? >"$3"; kill -9 0'
_DRAIN_SECONDS = 0.2


class Unconfined:
    """Runs commands as this process's user, who can read and change whatever that user can."""

    is_confined = False

    async def run(self, command: Command, on_output: Callable[[bytes], None]) -> int:
        if os.name != "posix":
            raise ToolError("Commands cannot run on this system without a container. Use the file tools.")
        status = command.scratch / ".status"
        script = processes.limited_shell(command.bounds, counts_processes=False)
        home = {"HOME": str(command.scratch), "TMPDIR": str(command.scratch)}
        process = await processes.start(
            *("/bin/sh", "-c", _SUPERVISOR, "sh", script, command.text, str(status)),
            cwd=command.folder,
            env={"PATH": os.environ.get("PATH", processes.PATH), **home, **command.env},
        )
        try:
            await processes.first_of(processes.pass_on_output(process, on_output), _until_over(process))
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process._transport.close()  # type: ignore[attr-defined]
        return int(status.read_text() or 137) if status.exists() else 137


async def _until_over(process: asyncio.subprocess.Process) -> None:
    """A process that has left the group may hold the pipe open for ever."""
    while process.returncode is None:
        await asyncio.sleep(0.05)
    await asyncio.sleep(_DRAIN_SECONDS)
