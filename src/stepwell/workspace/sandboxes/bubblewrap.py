"""The default sandbox on Linux. A command gets namespaces of its own, and all its processes end with it."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from stepwell.errors import ToolError, UsageError
from stepwell.workspace.bounds import Bounds, OverLimit
from stepwell.workspace.folders.folder import IS_ROOT, NOBODY
from stepwell.workspace.sandboxes import processes
from stepwell.workspace.sandboxes.protocol import Command
from stepwell.workspace.versions.trees import MOUNT_POINT

# Programs and their libraries. The rest of /usr and /etc may hold an application, its store or its secrets.
_PROGRAMS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share")
_SETTINGS = ("alternatives", "ld.so.cache", "fonts", "matplotlibrc", "java-*", "mime.types")
_NETWORK_SETTINGS = ("resolv.conf", "hosts", "nsswitch.conf", "ssl/certs", "ssl/openssl.cnf", "ssl/cert.pem")
_NETWORK_SETTINGS += ("ca-certificates", "pki/ca-trust", "pki/tls/certs")  # type: ignore[assignment]
# The command starts only once we have answered, so it cannot outlive a process that died while starting it.
_HANDSHAKE = "echo; read _ || exit; "
_WATCH_SECONDS = 0.05
_REMEDY = (
    "On Ubuntu 24.04, give bwrap an AppArmor profile that allows user namespaces. Inside Docker, run with "
    "`--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt "
    "systempaths=unconfined` as a user other than root. Or use `Workspace(sandbox=Container(IMAGE))`."
)


def _shown(places: Sequence[Path]) -> list[str]:
    """The folders above them are made first, since bubblewrap would make those for their owner alone."""
    places = [place for place in places if place.exists()]
    above = sorted({parent for place in places for parent in place.parents[:-1]})
    arguments = [x for parent in above for x in ("--dir", str(parent))]
    for place in places:
        is_an_alias = place.is_symlink() and place.name in _PROGRAMS and len(place.parts) == 2
        arguments += ["--symlink", str(place.readlink())] if is_an_alias else ["--ro-bind", str(place)]
        arguments.append(str(place))
    return arguments


@cache
def _system(network: bool) -> list[str]:
    """Root has no user namespace and becomes another user, since root could change /dev even with no
    rights."""
    places = [Path(top, name) for top in ("/", "/usr", "/usr/local") for name in _PROGRAMS]
    places += [
        x for name in _SETTINGS + (_NETWORK_SETTINGS if network else ()) for x in Path("/etc").glob(name)
    ]
    rights = ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"] if IS_ROOT else ["--unshare-user"]
    return [
        *("--die-with-parent", "--new-session", "--unshare-pid", "--unshare-ipc", "--unshare-cgroup-try"),
        *("--unshare-uts", "--hostname", "workspace", *([] if network else ["--unshare-net"])),
        *("--cap-drop", "ALL", *rights, "--proc", "/proc", "--dev", "/dev"),
        *_shown(places),
    ]


def _as_user() -> list[str]:
    return [
        "setpriv",
        f"--reuid={NOBODY}",
        f"--regid={NOBODY}",
        "--clear-groups",
        "--inh-caps=-all",
    ] * IS_ROOT


@cache
def why_unusable() -> str | None:
    """It is tried once in each process, since being installed does not mean that it may make namespaces."""
    if sys.platform != "linux":
        return "bubblewrap runs only on Linux. Use `Workspace(sandbox=Container(IMAGE))`."
    if (program := shutil.which("bwrap")) is None:
        return "bubblewrap is not installed. Install it, as with `apt install bubblewrap`."
    try:
        os.close(os.pidfd_open(os.getpid()))
        trial = [program, *_system(False), *_as_user(), "/bin/sh", "-c", ":"]
        done = subprocess.run(trial, env={"PATH": processes.PATH}, capture_output=True, text=True, timeout=30)
    except (OSError, AttributeError, subprocess.TimeoutExpired) as error:
        return f"bubblewrap cannot be used here, where it needs Linux 5.3 or later ({error})."
    return f"bubblewrap fails here ({done.stderr.strip():.300}). {_REMEDY}" if done.returncode else None


class Bubblewrap:
    """Raises UsageError, with the remedy, if it does not work on this machine."""

    is_confined = True

    def __init__(self) -> None:
        if problem := why_unusable():
            raise UsageError(problem)
        self._program = shutil.which("bwrap") or "bwrap"

    def _arguments(self, command: Command, info: int) -> list[str]:
        scratch, script = str(command.scratch), _HANDSHAKE + processes.limited_shell(command.bounds)
        variables = {"PATH": processes.PATH, "HOME": "/tmp", **command.env}
        return [
            *(self._program, "--info-fd", str(info), *_system(command.network)),
            *("--bind", scratch, "/tmp", "--bind", scratch, "/dev/shm"),
            *_shown(command.mounts),
            *("--bind", str(command.folder), MOUNT_POINT, "--remount-ro", "/dev", "--remount-ro", "/"),
            *_as_user(),
            *("/usr/bin/env", *(f"{name}={value}" for name, value in variables.items())),
            *("/bin/sh", "-c", f"cd {MOUNT_POINT} || exit; {script}", "sh", command.text),
        ]

    async def run(self, command: Command, on_output: Callable[[bytes], None]) -> int:
        reader, writer = os.pipe()
        with open(reader, "rb", buffering=0) as info:  # noqa: PTH123
            try:
                arguments = self._arguments(command, writer)
                process = await processes.start(*arguments, env={"PATH": processes.PATH}, pass_fds=[writer])
            finally:
                os.close(writer)
            handle = None
            try:
                first = await _first_process(process, info.read)
                handle = os.pidfd_open(first)
                if process.stdin:
                    process.stdin.write(b"\n")
                await processes.first_of(_until_over(process, on_output), _watch(first, command.bounds))
            finally:
                await processes.see_through(_end(process, handle))
        return process.returncode or 0


async def _first_process(process: asyncio.subprocess.Process, read: Callable[[int], bytes | None]) -> int:
    """The id on the host of the sandbox's process 1. When that ends, the kernel ends all the others."""
    said = await process.stdout.readline() if process.stdout else b""
    if said != b"\n":
        raise ToolError(f"The sandbox could not be started: {said.decode(errors='replace').strip():.500}")
    return int(json.loads(read(1 << 16) or b"")["child-pid"])


async def _until_over(process: asyncio.subprocess.Process, on_output: Callable[[bytes], None]) -> None:
    await processes.pass_on_output(process, on_output)
    await process.wait()


async def _end(process: asyncio.subprocess.Process, handle: int | None) -> None:
    if process.stdin:
        process.stdin.close()
    if handle is not None:
        loop = asyncio.get_running_loop()
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(handle, signal.SIGKILL)
        loop.add_reader(handle, (ended := asyncio.Event()).set)
        try:
            await ended.wait()
        finally:
            loop.remove_reader(handle)
            os.close(handle)
    await _until_over(process, lambda _: None)


async def _watch(first: int, bounds: Bounds) -> None:
    """The kernel's limits hold for each process or each user. These two hold for the command as a whole."""
    while True:
        await asyncio.sleep(_WATCH_SECONDS)
        pages, listed = 0, list[Path]()
        with suppress(OSError):
            listed = [x for x in Path(f"/proc/{first}/root/proc").iterdir() if x.name.isdecimal()]
        if len(listed) > bounds.processes + 1:
            raise OverLimit(f"It went over the limit of {bounds.processes:,} processes.")
        for each in listed:
            with suppress(OSError, ValueError):
                _, resident, shared, *_ = map(int, (each / "statm").read_bytes().split())
                pages += resident - shared
        if pages * os.sysconf("SC_PAGE_SIZE") > bounds.memory_bytes:
            raise OverLimit(f"It went over the limit of {bounds.memory_bytes:,} bytes of memory.")
