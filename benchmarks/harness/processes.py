"""Calls an async function in a new process. The two sides talk in lines of JSON."""

import asyncio
import json
import os
import signal
import sys
import traceback
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.harness.environments import ROOT, python, variables

PATIENCE_SECONDS = 600
_PREFIX = "benchmark: "  # A peer may print too.


class Ended(Exception):
    def __init__(self, status: int) -> None:
        super().__init__(f"A benchmark's process ended with status {status}, before it answered.")
        self.status = status


class Child:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process, self.pid = process, process.pid

    def release(self) -> None:
        """Ends its `pause`."""
        self._process.stdin.write(b"\n")

    async def read(self) -> Any:
        async with asyncio.timeout(PATIENCE_SECONDS):
            while line := (await self._process.stdout.readline()).decode():
                if line.startswith(_PREFIX):
                    return json.loads(line.removeprefix(_PREFIX))
            raise Ended(await self._process.wait())


@asynccontextmanager
async def start(
    target: str, subject: str = "stepwell", wrapper: Sequence[str] = (), /, **arguments: object
) -> AsyncIterator[Child]:
    """`target` is `module:function`, under `benchmarks`. What the function returns is its last message."""
    command = [
        *wrapper,
        python(subject.partition(":")[0]),
        "-m",
        __name__,
        target,
        json.dumps(arguments, default=str),
    ]
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, cwd=ROOT, env=variables()
    )
    try:
        yield Child(process)
        if wrapper:  # It may have a report to write.
            await process.wait()
    finally:
        with suppress(ProcessLookupError):
            if process.returncode is None:
                os.kill(
                    process.pid, signal.SIGKILL
                )  # `kill` would reap it behind the back of asyncio's watcher.
        await process.wait()


async def call(
    target: str, subject: str = "stepwell", wrapper: Sequence[str] = (), /, **arguments: object
) -> Any:
    async with start(target, subject, wrapper, **arguments) as child:
        return await child.read()


def say(message: object) -> None:
    print(_PREFIX + json.dumps(message), flush=True)


async def pause() -> None:
    """Says that this process is ready, and waits to be released."""
    say("ready")
    await asyncio.to_thread(sys.stdin.readline)


def cpu_seconds(pid: int) -> float:
    """Of a process and its descendants, living or ended. Linux only."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except (FileNotFoundError, ProcessLookupError):
        if not Path(f"/proc/{pid}").exists():
            return 0
        raise
    own = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    return own + sum(cpu_seconds(int(child)) for child in children)


async def _main(target: str, arguments: str) -> None:
    module, function = target.split(":")
    try:
        say(await getattr(import_module(f"benchmarks.{module}"), function)(**json.loads(arguments)))
    except Exception:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)  # A peer's background threads are not waited for.


if __name__ == "__main__":
    asyncio.run(_main(*sys.argv[1:]))
