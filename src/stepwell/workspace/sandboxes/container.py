"""A sandbox that runs each command in a new container, through the `podman` or `docker` command.

The container's process 1 is a shell that reads our script from its input. When that input closes, whether by
a cancel or by our death, the container ends and its engine removes it. The shell reports on its error stream,
which the command does not share, so the engine's own failures are never taken for the command's.
"""

import asyncio
import logging
import re
import secrets
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from stepwell.errors import ToolError, UsageError
from stepwell.workspace.bounds import OverLimit
from stepwell.workspace.folders import trash
from stepwell.workspace.sandboxes import processes
from stepwell.workspace.sandboxes.engine import PROXIES, PULL_SECONDS, Engine, ask
from stepwell.workspace.sandboxes.protocol import Command
from stepwell.workspace.versions.trees import MOUNT_POINT

log = logging.getLogger("stepwell")
_WATCH_SECONDS = 0.1
_END_SECONDS = 2
# Only in a namespace of its own may the script kill every process that it sees.
_CHECK = (
    "{ [ $$ = 1 ] || ! echo 'The shell must be process 1. Remove --init and --pid.'; } && "
    f"{{ [ -w {MOUNT_POINT} ] && cd {MOUNT_POINT} || ! echo 'Its user cannot write to the workspace.'; }}"
)
# The watcher looks once for each line that we send. It starts no process, so it works at any limit.
_SCRIPT = """{{
say() {{ echo "{name} $1" >&4; }}
fits() {{
  set -- /proc/[0-9]*
  [ $# -le {most_processes} ] || {{ say processes; return 1; }}
  {has_memory} || {{ say memory; return 1; }}
}}
none_was_killed() {{
  for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
    while read -r key count; do case "$key $count" in "oom_kill "[1-9]*) return 1;; esac; done <$file
  done
  return 0
}}
is_under() {{
  left=$1
  for file in /proc/[0-9]*/smaps_rollup; do
    while read -r key size _; do case $key in Pss_Anon:|Pss_Shmem:) left=$((left - size));; esac; done <$file
  done
  [ $left -ge 0 ]
}}
exec 3<&0 4>&2 2>/dev/null
(trap '' HUP TERM; while read -r _ && fits; do :; done; while :; do kill -9 -1; done) <&3 >/dev/null &
(unset {proxies}; {launch}) 2>&1 3<&- 4>&-
status=$?
kill -9 -1
{last_look} && say $status
exit 0
}}"""
# A command can kill the watcher. So if we die, this removes the container from outside. It tries again,
# since the engine may still have been making the container.
_GUARD = """
import subprocess, sys, time
if not sys.stdin.read():
    for seconds in (1, 5):
        time.sleep(seconds)
        subprocess.run(sys.argv[1:], timeout=60)
"""


class Container:
    """Runs each command in a new container. The engine is first asked when a command is to run.

    Args:
        image: It needs `/bin/sh`. It is pulled if it is missing. Its entry point and user are ignored.
        engine: The name or the path of the program. The default is `podman` if it is installed, or `docker`.
        options: More arguments for its `run`, such as `--cpus=2`. They come last, and can undo confinement.
    """

    is_confined = True

    def __init__(self, image: str, *, engine: str | None = None, options: Sequence[str] = ()) -> None:
        if not isinstance(image, str) or not re.fullmatch(r"\w[!-~]*", image):
            raise UsageError(f"{image!r:.80} is not the name of an image. Give one such as 'python:3.12'.")
        if not isinstance(options, list | tuple) or not all(isinstance(x, str) for x in options):
            raise UsageError("A container's `options` must be a list of arguments, such as ['--cpus=2'].")
        self._image, self._options = image, tuple(options)
        self._programs = ("podman", "docker") if engine is None else (str(engine),)
        self._ready: tuple[str, Engine] | None = None

    async def prepare(self) -> None:
        """Find the engine, and pull the image if it is missing. Raises ToolError."""
        await self._prepared()

    async def _prepared(self) -> tuple[str, Engine]:
        if self._ready:
            return self._ready
        if (program := next(filter(None, map(shutil.which, self._programs)), None)) is None:
            raise ToolError(f"The command did not run. The user must install {' or '.join(self._programs)}.")
        engine, image = await Engine.behind(program), self._image
        if not (await ask(program, "image", "inspect", "--format", "{{.Id}}", image)).is_success:
            log.info("Pulling the image %s.", image)
            if not (pull := await ask(program, "pull", "--quiet", image, seconds=PULL_SECONDS)).is_success:
                raise ToolError(
                    f"The command did not run: the image {image} is missing, and could not be pulled. "
                    + pull.problem
                )
        self._ready = program, engine
        return program, engine

    async def run(self, command: Command, on_output: Callable[[bytes], None]) -> int:
        """Run the command in a new container, and return its exit status."""
        program, engine = await self._prepared()
        name = f"stepwell-{secrets.token_hex(12)}"
        flags = engine.flags(command, _own_places(command, engine))
        arguments = [program, "run", f"--name={name}", *flags, *self._options, self._image, "-s"]
        removal, quiet = [program, "rm", "--force", "--volumes", name], asyncio.subprocess.DEVNULL
        guard = await processes.start(sys.executable, "-I", "-S", "-c", _GUARD, *removal, stdout=quiet)
        try:
            run = _Run(await processes.start(*arguments, stderr=asyncio.subprocess.PIPE), name)
            try:
                if (said := await processes.wait_for_the_shell(run.client, _CHECK)) is None:
                    run.has_begun = True
                    processes.send(run.client, _script(command, engine, name))
                    await processes.first_of(run.until_over(on_output), run.prompt_the_watcher())
            finally:
                await processes.see_through(run.end(removal, command.folder))
        finally:
            await processes.see_through(guard.communicate(b"done"))
        if said is not None:
            self._ready = None  # The engine may have stopped, or the image have been removed.
            raise ToolError(f"The command did not run: its container could not be started. {said}{run.said}")
        match run.verdict:
            case "processes":
                raise processes.too_many_processes(command.bounds)
            case "memory":
                raise processes.too_much_memory(command.bounds)
            case None:
                raise OverLimit(f"Its container was lost, or ran out of memory. {run.said}".strip())
        return int(run.verdict)


def _own_places(command: Command, engine: Engine) -> dict[str, Path]:
    (tmp := command.scratch / "tmp").mkdir()
    tmp.chmod(0o1777)
    # The engine would make these as root, and then we could not remove them.
    for mount in (mount for mount in command.mounts if mount.is_relative_to("/tmp")):
        (point := tmp / mount.relative_to("/tmp")).parent.mkdir(parents=True, exist_ok=True)
        point.mkdir(exist_ok=True) if mount.is_dir() else point.touch()
    places = {"/tmp": tmp}
    for name, text in processes.accounts(*engine.user).items():
        (file := command.scratch / name).write_bytes(text.encode())
        file.chmod(0o644)
        places[f"/etc/{name}"] = file
    return places


def _script(command: Command, engine: Engine, name: str) -> str:
    variables, bounds = {"HOME": "/tmp", **command.env}, command.bounds
    return _SCRIPT.format(
        name=name,
        most_processes=bounds.processes + 2,
        has_memory="none_was_killed" if engine.limits_memory else f"is_under {bounds.memory_bytes // 1024}",
        last_look="{ none_was_killed || ! say memory; }" if engine.limits_memory else ":",
        proxies=" ".join(PROXIES),
        launch=processes.launch_script(command, variables, counts_tasks=not engine.limits_tasks),
    )


class _Run:
    """The engine's `run` command, while it lasts."""

    def __init__(self, client: asyncio.subprocess.Process, name: str) -> None:
        self.client, self._report = client, re.compile(rf"{name} (\d{{1,3}}|processes|memory)\n".encode())
        self.verdict: str | None = None
        """The shell's first report: the command's exit status, or the bound that it passed."""
        self.has_begun, self._said = False, b""

    @property
    def said(self) -> str:
        return self._said.decode(errors="replace").strip()

    async def _listen(self) -> None:
        while self.client.stderr and (data := await self.client.stderr.read(1 << 16)):
            if self.verdict is None and (report := self._report.search(self._said + data)):
                self.verdict = report[1].decode()
            self._said = (self._said + data)[-processes.MAX_SAID_BYTES :]

    async def until_over(self, on_output: Callable[[bytes], None]) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._listen())
            group.create_task(processes.pass_on_output(self.client, on_output))
        await self.client.wait()

    async def prompt_the_watcher(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            processes.send(self.client, "")

    async def ends_soon(self) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.until_over(lambda _: None), _END_SECONDS)
        return self.client.returncode is not None

    async def end(self, removal: Sequence[str], folder: Path) -> None:
        if self.client.stdin:
            self.client.stdin.close()
        # Our script exits with 0, so any other status means that the engine may not have cleaned up.
        if await self.ends_soon() and self.client.returncode == 0 and self.verdict:
            return
        answer = await ask(*removal)
        if not await self.ends_soon():
            with suppress(ProcessLookupError):
                self.client.kill()
            await self.ends_soon()
            answer = await ask(*removal)
        if self.has_begun and self.verdict is None and not answer.is_success:
            log.warning("The container %s may still be running. %s", removal[-1], answer.problem)
            trash.throw_away(folder)  # No later call may share the folder with it.
