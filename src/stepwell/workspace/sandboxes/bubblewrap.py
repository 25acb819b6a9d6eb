"""The default sandbox on Linux. A command gets namespaces of its own, and all its processes end with it."""

import asyncio
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cache, lru_cache
from io import FileIO
from pathlib import Path

from stepwell.errors import ToolError, UsageError
from stepwell.workspace.bounds import Bounds
from stepwell.workspace.folders.folder import IS_ROOT, NOBODY
from stepwell.workspace.sandboxes import processes
from stepwell.workspace.sandboxes.protocol import Command
from stepwell.workspace.versions.trees import MOUNT_POINT

# Programs and their libraries. The rest of /usr and /etc may hold an application, its store or its secrets.
_PROGRAMS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share")
_SETTINGS = """
alternatives ld.so.cache fonts matplotlibrc java-* mime.types os-release protocols services
ssl/certs ssl/openssl.cnf ssl/cert.pem ca-certificates crypto-policies
pki/ca-trust pki/tls/certs pki/tls/cert.pem pki/tls/openssl.cnf
"""
_NETWORK_SETTINGS = (Path("/etc/resolv.conf"), Path("/etc/hosts"))
_NAME_SERVICES = "passwd: files\ngroup: files\nhosts: files dns\n"
_HOSTS = "127.0.0.1 localhost\n::1 localhost\n"
# If bubblewrap dies with us just after its fork, the child waits for it for ever. So a guard kills their
# group when a pipe from us closes. The pipe comes as descriptor 2, which keeps it out of the sandbox.
_GUARD = '(read _ <&2; kill -9 0) >/dev/null & exec "$@" 2>&1'
_WATCH_SECONDS = 0.05
_REMEDY = (
    "On Ubuntu 24.04, give bwrap an AppArmor profile with the rule `userns,`. Inside Docker, run with "
    "`--init --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt "
    "systempaths=unconfined` as a user other than root. Or use `Workspace(sandbox=Container(IMAGE))`. "
    "docs/guides/sandboxes.md has the steps."
)


def _shown(places: Sequence[Path]) -> list[str]:
    """The folders above them are made first, since bubblewrap would make those for their owner alone."""
    above = sorted({parent for place in places for parent in place.parents[:-1]})
    arguments = [x for parent in above for x in ("--dir", str(parent))]
    return arguments + [x for place in places for x in ("--ro-bind-try", str(place), str(place))]


@cache
def _system_places() -> list[Path]:
    places = [Path(top, name) for top in ("/", "/usr", "/usr/local") for name in _PROGRAMS]
    places += [place for name in _SETTINGS.split() for place in Path("/etc").glob(name)]
    return [place for place in places if place.exists()]


@cache
def _system(network: bool) -> list[str]:
    """Root gets no user namespace and becomes another user, since root owns the devices in `/dev`."""
    aliases = [place for place in _system_places() if len(place.parts) == 2 and place.is_symlink()]
    places = [place for place in _system_places() if place not in aliases]
    rights = ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"] if IS_ROOT else ["--unshare-user"]
    return [
        *("--die-with-parent", "--new-session", "--unshare-pid", "--unshare-ipc", "--unshare-cgroup-try"),
        *("--unshare-uts", "--hostname", "localhost", *([] if network else ["--unshare-net"])),
        *("--cap-drop", "ALL", *rights, "--proc", "/proc", "--dev", "/dev"),
        *(x for alias in aliases for x in ("--symlink", str(alias.readlink()), str(alias))),
        *_shown([*places, *(_NETWORK_SETTINGS if network else ())]),
    ]


def _shell() -> list[str]:
    as_nobody = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "--inh-caps=-all"]
    return [*(as_nobody if IS_ROOT else ()), "/bin/sh", "-s"]


def _own_settings(network: bool) -> dict[str, str]:
    """Files for `/etc` that are not the host's, which would tell of its users."""
    user = (NOBODY, NOBODY) if IS_ROOT else (os.getuid(), os.getgid())
    files = processes.accounts(*user) | {"nsswitch.conf": _NAME_SERVICES}
    return files if network else files | {"hosts": _HOSTS}


@cache
def why_unusable() -> str | None:
    """It is tried once in each process, since being installed does not mean that it may make namespaces."""
    if sys.platform != "linux":
        return "bubblewrap runs only on Linux. Use `Workspace(sandbox=Container(IMAGE))`."
    if (program := shutil.which("bwrap")) is None:
        return "bubblewrap is not installed. Install it, as with `apt install bubblewrap`."
    if IS_ROOT and shutil.which("setpriv", path=processes.PATH) is None:
        return "Under root, bubblewrap needs `setpriv`. Install util-linux, or run as another user."
    try:
        trial = [program, *_system(False), "--perms", "0755", "--dir", MOUNT_POINT, *_shell()]
        done = subprocess.run(trial, env={"PATH": processes.PATH}, input=b"", capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"bubblewrap cannot be started ({error!s:.300})."
    said = done.stderr.decode(errors="replace").strip()
    if "Unknown option" in said:
        return "This bubblewrap is too old. Install 0.6 or later."
    return f"bubblewrap fails here ({said:.300}). {_REMEDY}" if done.returncode else None


@lru_cache
def check_hides(private: tuple[Path, ...]) -> None:
    for place in private:
        if shown := next((x for x in _system_places() if place.is_relative_to(x)), None):
            raise ToolError(f"No command can run until the user moves {place}: every command sees {shown}.")


def _pipe(opened: ExitStack) -> tuple[FileIO, FileIO]:
    reader, writer = os.pipe()
    return opened.enter_context(FileIO(reader)), opened.enter_context(FileIO(writer, "w"))


class Bubblewrap:
    """The default sandbox. Raises UsageError, with the remedy, if it does not work on this machine.

    A command can read the `bin`, `sbin`, `lib*`, `include` and `share` folders of `/`, `/usr` and
    `/usr/local`, and a few settings in `/etc`. If the store or the cache is in one of those, no command runs.
    It runs as your user. Under root it runs as the user 65534, which needs `setpriv` from util-linux.
    """

    is_confined = True

    def __init__(self) -> None:
        if problem := why_unusable():
            raise UsageError(problem)
        self._program = shutil.which("bwrap") or "bwrap"

    async def _start(self, command: Command, info: int, lifeline: int) -> asyncio.subprocess.Process:
        scratch, passed = str(command.scratch), [info]
        arguments = [self._program, "--info-fd", str(info), *_system(command.network)]
        with ExitStack() as opened:
            for name, text in _own_settings(command.network).items():
                reader, writer = _pipe(opened)
                with writer:
                    writer.write(text.encode())
                passed.append(reader.fileno())
                arguments += ["--perms", "0644", "--file", str(reader.fileno()), f"/etc/{name}"]
            arguments += ["--bind", scratch, "/tmp", "--bind", scratch, "/dev/shm", *_shown(command.mounts)]
            arguments += ["--bind", str(command.folder), MOUNT_POINT]
            arguments += ["--remount-ro", "/dev", "--remount-ro", "/", *_shell()]
            guarded = ["/bin/sh", "-c", _GUARD, "sh", *arguments]
            variables = {"PATH": processes.PATH, "HOME": "/tmp"}
            return await processes.start(*guarded, env=variables, cwd="/", stderr=lifeline, pass_fds=passed)

    async def run(self, command: Command, on_output: Callable[[bytes], None]) -> int:
        """Run the command in new namespaces, and return its exit status."""
        with ExitStack() as opened:
            (info, info_writer), (lifeline, our_end) = _pipe(opened), _pipe(opened)
            with info_writer, lifeline:
                process = await self._start(command, info_writer.fileno(), lifeline.fileno())
            first = None
            try:
                if (said := await processes.wait_for_the_shell(process, f"cd {MOUNT_POINT}")) is not None:
                    raise ToolError(f"The sandbox could not be started: {said}")
                first = opened.enter_context(_FirstProcess(json.loads(info.read(1 << 16))["child-pid"]))
                # It asks to die with its parent only after it has started the shell, and then it sleeps.
                await first.wait_while(b"RD")
                if IS_ROOT:  # Opening `/dev/stdout` takes the right to open our pipe.
                    os.chown(f"/proc/{process.pid}/fd/1", NOBODY, NOBODY)
                processes.send(process, processes.launch_script(command, command.env, counts_tasks=True))
                await processes.first_of(_until_over(process, on_output), _watch(first.id, command.bounds))
            finally:
                our_end.close()
                await processes.see_through(_end(process, first))
        status = process.returncode or 0
        return status if status >= 0 else 128 - status


class _FirstProcess(FileIO):
    """The sandbox's process 1, which ends only after the kernel has ended all the others.

    Its open `stat` file cannot come to mean another process. A pidfd would serve too, but some builds of
    Python, such as conda's, have none.
    """

    def __init__(self, id_on_the_host: int) -> None:
        super().__init__(f"/proc/{id_on_the_host}/stat")
        self.id = id_on_the_host

    def state(self) -> bytes:
        try:
            return os.pread(self.fileno(), 512, 0).rpartition(b")")[2].split()[0]
        except ProcessLookupError:
            return b"X"

    async def wait_while(self, states: bytes) -> None:
        seconds = 0.0005
        while self.state() in states:
            await asyncio.sleep(seconds)
            seconds = min(seconds * 1.2, _WATCH_SECONDS)

    async def kill(self) -> None:
        if self.state() not in b"XZ":
            with suppress(ProcessLookupError):
                os.kill(self.id, signal.SIGKILL)
        await self.wait_while(b"RSDTtI")


async def _until_over(process: asyncio.subprocess.Process, on_output: Callable[[bytes], None]) -> None:
    await processes.pass_on_output(process, on_output)
    await process.wait()


async def _end(process: asyncio.subprocess.Process, first: _FirstProcess | None) -> None:
    if process.stdin:
        process.stdin.close()
    if first:
        await first.kill()
    await _until_over(process, lambda _: None)


async def _watch(first: int, bounds: Bounds) -> None:
    """The kernel's limits hold for each process or each user. These two hold for the command as a whole."""
    while True:
        await asyncio.sleep(_WATCH_SECONDS)
        listed = list[Path]()
        with suppress(OSError):
            listed = [x for x in Path(f"/proc/{first}/root/proc").iterdir() if x.name.isdecimal()]
        if len(listed) > bounds.processes + 1:
            raise processes.too_many_processes(bounds)
        # The quick sum counts a page once for each process that shares it, as after a fork.
        is_suspect = sum(map(_resident_bytes, listed)) > bounds.memory_bytes
        if is_suspect and await asyncio.to_thread(sum, map(_own_bytes, listed)) > bounds.memory_bytes:
            raise processes.too_much_memory(bounds)


def _resident_bytes(process: Path) -> int:
    with suppress(OSError, IndexError):
        return int((process / "statm").read_bytes().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return 0


def _own_bytes(process: Path) -> int:
    """Its share of the memory that no file on a disk backs, if the kernel will say."""
    with suppress(OSError):
        if shares := re.findall(rb"Pss_(?:Anon|Shmem): +(\d+)", (process / "smaps_rollup").read_bytes()):
            return sum(map(int, shares)) * 1024
    return _resident_bytes(process)
