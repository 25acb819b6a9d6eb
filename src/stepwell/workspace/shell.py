"""The tool that runs a command in the workspace's sandbox."""

import asyncio
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from stepwell.api.context import Context
from stepwell.api.tool import Tool
from stepwell.errors import ToolError
from stepwell.workspace.bounds import Bounds, OverLimit
from stepwell.workspace.sandboxes import bubblewrap
from stepwell.workspace.sandboxes.mounts import private_places, without
from stepwell.workspace.sandboxes.processes import first_of
from stepwell.workspace.sandboxes.protocol import Command, Sandbox
from stepwell.workspace.transaction import RolledBack, Transaction, transaction_of

MAX_COMMAND_BYTES = 100_000
MAX_SETUP_BYTES = 30_000
"""With the command, it is one argument of a program, and Linux holds that to 128 KiB."""
_SHOWN_BYTES = 4000
"""Of each end of the output of a command that was stopped."""
_DISK_WATCH_SECONDS = 0.25
_FILE_TOO_LARGE = 153
"""The status of a program that the kernel has ended with SIGXFSZ."""
# Python tells a stale bytecode file by a time in whole seconds, which a quick edit does not change.
_VARIABLES = {"LANG": "C.UTF-8", "TERM": "dumb", "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}
# Git makes no commit without an address. It takes this one last of all.
_VARIABLES["EMAIL"] = "agent@workspace.invalid"


class _DiskIsFull(OverLimit):
    """The folder is thrown away at once, to give the space back."""


class Output:
    def __init__(self, bounds: Bounds) -> None:
        self._data, self._most, self._is_over = bytearray(), bounds.output_bytes, asyncio.Event()

    def add(self, data: bytes) -> None:
        self._data += data[: self._most + 1 - len(self._data)]
        if len(self._data) > self._most:
            self._is_over.set()

    async def watch(self) -> None:
        await self._is_over.wait()
        self.check()

    def check(self) -> None:
        if self._is_over.is_set():
            raise OverLimit(f"It went over the limit of {self._most:,} bytes of output.")

    def whole(self) -> str:
        return self._data.decode(errors="replace")

    def so_far(self) -> str:
        data = self._data
        if len(data) > 2 * _SHOWN_BYTES:
            data = data[:_SHOWN_BYTES] + b"\n[...]\n" + data[-_SHOWN_BYTES:]
        return f"Its output until then:\n{data.decode(errors='replace')}" if data else "It had no output."


async def _watch_the_time(bounds: Bounds) -> None:
    await asyncio.sleep(bounds.seconds)
    raise OverLimit(f"It went over the limit of {bounds.seconds:g} seconds.")


async def _watch_the_disk(place: Path, bounds: Bounds) -> None:
    """Measuring a folder is slow, so that is done only when the disk has lost much of its free space."""
    free = shutil.disk_usage(place).free
    while True:
        await asyncio.sleep(_DISK_WATCH_SECONDS)
        with suppress(OSError):
            free = max(free, now := shutil.disk_usage(place).free)
            if free - now > bounds.disk_bytes // 8:
                free = now
                if await asyncio.to_thread(_bytes_on_disk, place) > bounds.disk_bytes:
                    raise _DiskIsFull(f"It went over the limit of {bounds.disk_bytes:,} bytes on the disk.")


def _bytes_on_disk(place: Path) -> int:
    total, todo = 0, [str(place)]
    while todo:
        with suppress(OSError), os.scandir(todo.pop()) as listing:
            for item in listing:
                with suppress(FileNotFoundError):
                    total += max(item.stat(follow_symlinks=False).st_size, 512)
                todo += [item.path] if item.is_dir(follow_symlinks=False) else []
    return total


@dataclass(frozen=True)
class Shell:
    """How a workspace runs commands, for its tool and for a milestone's verifier."""

    sandbox: Sandbox
    network: bool
    env: Mapping[str, str] = field(repr=False)
    mounts: Sequence[Path]
    setup: str
    is_fallback: bool
    """Nobody chose to have commands unconfined, but this machine has no sandbox."""

    async def run(self, transaction: Transaction, command: str, bounds: Bounds, output: Output) -> int:
        """Return the exit status. Raises `OverLimit` if the command was stopped."""
        if (folder := transaction.folder) is None:
            raise ToolError("The workspace has no folder for this call.")
        sandbox, private = self.sandbox, private_places(transaction.store_path)
        if isinstance(sandbox, bubblewrap.Bubblewrap):
            bubblewrap.check_hides(tuple(private))
        if prepare := getattr(sandbox, "prepare", None):
            await prepare()
        job = Command(
            text=f"{self.setup}\n{command}" if self.setup else command,
            folder=folder.path,
            scratch=folder.scratch,
            env=_VARIABLES | dict(self.env),
            mounts=without(private, self.mounts),
            network=self.network,
            bounds=bounds,
        )
        watches = output.watch(), _watch_the_time(bounds), _watch_the_disk(folder.place, bounds)
        try:
            status: int = await first_of(sandbox.run(job, output.add), *watches)
            output.check()
        except (OverLimit, asyncio.CancelledError) as error:
            transaction.is_reusable = sandbox.is_confined and not isinstance(error, _DiskIsFull)
            raise
        return status


def shell_tool(runner: Shell, bounds: Bounds) -> Tool[..., Any]:
    acts = runner.network or not runner.sandbox.is_confined

    async def shell(
        ctx: Context[Any], command: Annotated[str, Field(description="The command line.")]
    ) -> str:
        if "\0" in command or len(command.encode()) > MAX_COMMAND_BYTES:
            raise ToolError(f"A command may have {MAX_COMMAND_BYTES:,} bytes, and no NUL. Write a script.")
        transaction, output = transaction_of(ctx), Output(bounds)
        try:
            status = await runner.run(transaction, command, bounds, output)
        except OverLimit as error:
            problem = f"The command was stopped, and its changes to files were rolled back. {error}"
            raise (RolledBack if acts else ToolError)(f"{problem} {output.so_far()}") from None
        except asyncio.CancelledError:
            ctx._on_cut_off(output.so_far())
            raise
        ending = f"[Exit status {status}.]"
        if status == _FILE_TOO_LARGE:  # The commit cannot tell of a file in `/tmp` or in `node_modules`.
            ending += f"\n[That status means that a file reached the limit of {bounds.file_bytes:,} bytes.]"
        if lost := transaction.take_lost():
            names = ", ".join(lost[:20])
            ending += (
                f"\n[These folders were lost from the cache before this ran. Rebuild them if needed: {names}]"
            )
        return "\n".join(filter(None, [output.whole().removesuffix("\n"), ending]))

    reach = "It has the network." if acts else "It has no network."
    description = (
        f"Run a shell command at the top of the workspace, for up to {bounds.seconds:g} seconds. {reach} "
        "Only its changes to the workspace last: no process, variable or directory carries over to the next."
    )
    return Tool(shell, description=description, effect="write" if acts else "read", workspace=True)
