"""The mode for a machine with no sandbox. Nothing confines a command, so each one needs approval."""

import asyncio
import os
import signal
from collections.abc import Callable
from contextlib import suppress

from stepwell.errors import ToolError
from stepwell.workspace.folders.folder import IS_ROOT
from stepwell.workspace.sandboxes import processes
from stepwell.workspace.sandboxes.protocol import Command

# The whole group is killed when the command ends, or when our death closes the pipe to the inner `read`.
_SUPERVISOR = 'exec 3<&0; (read _ <&3; kill -9 0) & exec 3<&-; /bin/sh "$1"; echo $? >"$2"; kill -9 0'
_DRAIN_SECONDS = 0.2
_KILLED = 137


class Unconfined:
    """Runs commands as this process's user, who can read and change whatever that user can.

    A command gets a private `HOME`, and only `PATH` of the host's variables. `Bounds` hold, except
    `processes` and the sum of memory. A process that leaves its group, as with `setsid`, lives on.
    """

    is_confined = False

    async def run(self, command: Command, on_output: Callable[[bytes], None]) -> int:
        """Run the command on the host, and return its exit status."""
        if os.name != "posix":
            raise ToolError("Commands cannot run on this system without a container. Use the file tools.")
        script, status, home = (command.scratch / name for name in ("script", "status", "home"))
        script.write_bytes(os.fsencode(processes.launch_script(command, {}, counts_tasks=False)))
        home.mkdir()
        if IS_ROOT:  # The files belong to another user, and git would refuse to work on them.
            (home / ".gitconfig").write_text("[safe]\ndirectory = *\n")
        usual = {"PATH": os.environ.get("PATH", processes.PATH), "HOME": str(home), "TMPDIR": str(home)}
        process = await processes.start(
            *("/bin/sh", "-c", _SUPERVISOR, "sh", str(script), str(status)),
            cwd=command.folder,
            env={**usual, **command.env},
        )
        try:
            await processes.first_of(processes.pass_on_output(process, on_output), _until_over(process))
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process._transport.close()  # type: ignore[attr-defined]
        with suppress(OSError, ValueError):
            return int(status.read_text())
        return _KILLED


async def _until_over(process: asyncio.subprocess.Process) -> None:
    """A process that has left the group may hold the pipe open for ever."""
    while process.returncode is None:
        await asyncio.sleep(0.05)
    await asyncio.sleep(_DRAIN_SECONDS)
