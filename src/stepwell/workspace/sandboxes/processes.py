"""What the sandboxes that start a local process have in common."""

import asyncio
import shlex
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from stepwell.errors import ToolError
from stepwell.workspace.bounds import Bounds, OverLimit
from stepwell.workspace.sandboxes.protocol import Command

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
THREADS_A_PROCESS = 16
MAX_SAID_BYTES = 2000
"""Of what a sandbox's own program says when it fails."""
_BASHES = ("/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash")


def launch_script(command: Command, variables: Mapping[str, str], *, counts_tasks: bool) -> str:
    """A script for `sh` that becomes the command, under the kernel's limits, in bash if there is one.

    A script with variables must be sent on a pipe, since any user can read a process's arguments.
    A file may pass its limit by a little, so that the commit sees that it has, and can say so.
    """
    bounds, tasks = command.bounds, command.bounds.processes * THREADS_A_PROCESS
    limits = ["-c 0", f"-f {bounds.file_bytes // 512 + 1}", f"-d {bounds.memory_bytes // 1024}"]
    limits += [f"-p {tasks} || ulimit -u {tasks}"] if counts_tasks else []  # Shells differ in the letter.
    lines = [
        f"set -- {shlex.quote(command.text)}",
        *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
        f"{{ {''.join(f'ulimit {limit}; ' for limit in limits)}}} 2>/dev/null",
        *(f'[ -x {bash} ] && exec {bash} -c -- "$1"' for bash in _BASHES),
        'exec /bin/sh -c -- "$1"',
    ]
    # With the braces, a script that arrives only in part does not run at all.
    return "\n".join(["{", *lines, "} </dev/null"])


def accounts(user: int, group: int) -> dict[str, str]:
    """Files for `/etc`. Many programs fail if they cannot look up their user."""
    passwd, groups = f"agent:x:{user}:{group}:Agent:/tmp:/bin/sh\n", f"agent:x:{group}:\n"
    return {
        "passwd": "root:x:0:0:root:/root:/bin/sh\n" * (user != 0) + passwd,
        "group": "root:x:0:\n" * (group != 0) + groups,
    }


def too_many_processes(bounds: Bounds) -> OverLimit:
    return OverLimit(f"It went over the limit of {bounds.processes:,} processes.")


def too_much_memory(bounds: Bounds) -> OverLimit:
    return OverLimit(f"It went over the limit of {bounds.memory_bytes:,} bytes of memory.")


async def start(*arguments: str, **options: Any) -> asyncio.subprocess.Process:
    """It has a session of its own, so that a Ctrl-C at the terminal reaches only us."""
    pipe, merged = asyncio.subprocess.PIPE, asyncio.subprocess.STDOUT
    options = {"stdin": pipe, "stdout": pipe, "stderr": merged, **options}
    try:
        return await asyncio.create_subprocess_exec(*arguments, start_new_session=True, **options)
    except OSError as error:
        raise ToolError(f"The command could not be started: {error.strerror}.") from None


def send(process: asyncio.subprocess.Process, line: str) -> None:
    if process.stdin and not process.stdin.is_closing():
        process.stdin.write(f"{line}\n".encode(errors="surrogateescape"))


async def wait_for_the_shell(process: asyncio.subprocess.Process, check: str = ":") -> str | None:
    """Ask the `sh -s` in a new sandbox to answer. If it never does, return what was said in its place.

    It gets its command only afterwards, so no command starts for a process that has died meanwhile.
    """
    send(process, f"{check} && echo ready || exit")
    said = b""
    while process.stdout and (line := await process.stdout.readline()):
        if line == b"ready\n":
            return None
        said = (said + line)[-MAX_SAID_BYTES:]
    return said.decode(errors="replace").strip()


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
