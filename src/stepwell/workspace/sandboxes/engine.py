"""The `podman` or `docker` command: what kind of engine is behind it, and the flags that confine a run."""

import asyncio
import json
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stepwell.errors import ToolError
from stepwell.workspace.folders.folder import IS_ROOT, NOBODY
from stepwell.workspace.sandboxes import processes
from stepwell.workspace.sandboxes.protocol import Command
from stepwell.workspace.versions.trees import MOUNT_POINT

ANSWER_SECONDS = 30
PULL_SECONDS = 900
PROXIES = [
    x for kind in ("http", "https", "ftp", "all", "no") for x in (f"{kind}_proxy", f"{kind.upper()}_PROXY")
]
"""Podman passes these on from the host's variables, and Docker from its `config.json`."""
_FLAGS = """
--rm --interactive --pull=never --init=false --entrypoint=/bin/sh --stop-timeout=0 --no-healthcheck
--log-driver=none --read-only --ipc=private --cap-drop=ALL --security-opt=no-new-privileges
--security-opt=label=disable
"""
# Podman would look for the keys that detach a terminal in the text of the command.
_PODMAN_FLAGS = (
    "--http-proxy=false --read-only-tmpfs=false --image-volume=ignore --pid=private --detach-keys="
)


@dataclass(frozen=True)
class Answer:
    is_success: bool
    output: bytes
    problem: str


async def ask(*arguments: str, seconds: float = ANSWER_SECONDS) -> Answer:
    process = await processes.start(*arguments, stderr=asyncio.subprocess.PIPE)
    try:
        output, said = await asyncio.wait_for(process.communicate(b""), seconds)
    except TimeoutError:
        return Answer(False, b"", f"It gave no answer in {seconds:g} seconds.")
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
    problem = said[-processes.MAX_SAID_BYTES :].decode(errors="replace").strip()
    return Answer(process.returncode == 0, output, problem)


@dataclass(frozen=True, kw_only=True)
class Engine:
    is_podman: bool
    is_remote: bool
    is_rootless: bool
    limits_memory: bool
    limits_tasks: bool
    """An engine has these two only where it may use the kernel's control groups."""

    @classmethod
    async def behind(cls, program: str) -> "Engine":
        """The program's name tells nothing, since `docker` is often a script that runs podman."""
        answer = await ask(program, "info", "--format", "{{json .}}")
        problem = answer.problem
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            info = json.loads(answer.output)
            problem = " ".join(info.get("ServerErrors") or ()) or problem
            if answer.is_success and (host := info.get("host")):
                is_rootless = host["security"]["rootless"]
                may_not = is_rootless and host["cgroupVersion"] == "v1"
                controllers = () if may_not else host["cgroupControllers"] or ()
                return cls(
                    is_podman=True,
                    is_remote=host["serviceIsRemote"],
                    is_rootless=is_rootless,
                    limits_memory="memory" in controllers,
                    limits_tasks="pids" in controllers,
                )
            if answer.is_success and info["ServerVersion"]:
                return cls(
                    is_podman=False,
                    is_remote=False,
                    is_rootless="name=rootless" in (info["SecurityOptions"] or ()),
                    limits_memory=info["MemoryLimit"],
                    limits_tasks=info["PidsLimit"],
                )
        raise ToolError(f"The command did not run, since the engine of {program} is not working. {problem}")

    @property
    def _keeps_our_id(self) -> bool:
        return self.is_rootless and self.is_podman and not self.is_remote

    @property
    def user(self) -> tuple[int, int]:
        """Who a command must be, for its files to be ours. A rootless engine shows us as root."""
        if self.is_rootless and not self._keeps_our_id:
            return 0, 0
        return (NOBODY, NOBODY) if sys.platform == "win32" or IS_ROOT else (os.getuid(), os.getgid())

    def flags(self, command: Command, own: dict[str, Path]) -> list[str]:
        """`own` has the host's place for `/tmp`, and for the files that the sandbox makes for `/etc`."""
        memory, (user, group) = command.bounds.memory_bytes, self.user
        flags = [*_FLAGS.split(), *(f"--env={name}=" for name in PROXIES)]
        flags += [f"--user={user}:{group}", f"--userns={'keep-id' if self._keeps_our_id else 'host'}"]
        if self.is_podman:
            flags += _PODMAN_FLAGS.split() + ([] if self.is_remote else ["--env-host=false"])
        if not command.network:
            flags += ["--network=none", "--hostname=localhost"]
        if self.limits_memory:
            flags += [f"--memory={memory}", f"--memory-swap={memory}"]
        if self.limits_tasks:
            flags.append(f"--pids-limit={command.bounds.processes * processes.THREADS_A_PROCESS}")
        return [
            *flags,
            f"--mount=type=tmpfs,destination=/dev/shm,tmpfs-size={memory},tmpfs-mode=1777",
            _bind(command.folder, MOUNT_POINT),
            *(_bind(place, target, is_writable=target == "/tmp") for target, place in own.items()),
            *(_bind(mount, _inside(mount), is_writable=False) for mount in command.mounts),
        ]


def _inside(mount: Path) -> str:
    r"""On Windows, `C:\tools` appears as `/C/tools`."""
    return "/" + mount.as_posix().replace(":", "", 1).lstrip("/") if mount.drive else str(mount)


def _bind(place: Path, target: str, *, is_writable: bool = True) -> str:
    """Both programs read it as a row of CSV, so a path may hold a comma or a colon."""
    fields = ("type=bind", f"source={place}", f"destination={target}", *(() if is_writable else ["readonly"]))
    return "--mount=" + ",".join('"' + field.replace('"', '""') + '"' for field in fields)
