"""What the sandboxes that start a local process have in common."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from stepwell.errors import ToolError
from stepwell.workspace.bounds import Bounds

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_THREADS_A_PROCESS = 16


def limited_shell(bounds: Bounds, *, counts_processes: bool = True) -> str:
    """A script for `sh` that runs its first argument under the bounds, in bash if there is one.

    A file may pass its limit by a little, so that the commit sees that it has, and can say so.
    """
    tasks = bounds.processes * _THREADS_A_PROCESS
    limits = (
        f"ulimit -c 0; ulimit -f {bounds.file_bytes // 512 + 1}; ulimit -d {bounds.memory_bytes // 1024};"
    )
    limits += f" ulimit -p {tasks} || ulimit -u {tasks};" if counts_processes else ""
    return (
        f"{{ {limits} }} 2>/dev/null; exec </dev/null; "
        'command -v bash >/dev/null && exec bash -c "$1"; exec sh -c "$1"'
    )


async def start(*arguments: str, **options: Any) -> asyncio.subprocess.Process:
    """It has a session of its own, so that a Ctrl-C at the terminal reaches only us."""
    pipe, merged = asyncio.subprocess.PIPE, asyncio.subprocess.STDOUT
    try:
        return await asyncio.create_subprocess_exec(
            *arguments, stdin=pipe, stdout=pipe, stderr=merged, start_new_session=True, **options
        )
    except OSError as error:
        raise ToolError(f"The command could not be started: {error.strerror}.") from None


async def pass_on_output(process: asyncio.subprocess.Process, on_output: Callable[[bytes], None]) -> None:
    while process.stdout and (data := await process.stdout.read(1 << 16)):
        on_output(data)


async def see_through(work: Awaitable[object]) -> None:
    """Finish this even if we are cancelled meanwhile, and then be cancelled."""
    task, cancel = asyncio.ensure_future(work), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancel = error
    if cancel:
        raise cancel
    task.result()


async def first_of(*works: Awaitable[Any]) -> Any:
    """The result or the error of whichever ends first. The others are cancelled, and waited for."""
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        for task in tasks:
            task.cancel()
        await see_through(asyncio.gather(*tasks, return_exceptions=True))
