"""`Workspace`: the capability that gives an agent files of its own, and tools to work on them."""

import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

from stepwell.api.capability import Capability
from stepwell.api.rules import Rule
from stepwell.api.tool import tool
from stepwell.errors import UsageError
from stepwell.workspace.bounds import Bounds
from stepwell.workspace.file_tools import FILE_TOOLS
from stepwell.workspace.sandboxes import bubblewrap
from stepwell.workspace.sandboxes.mounts import checked
from stepwell.workspace.sandboxes.protocol import Sandbox
from stepwell.workspace.sandboxes.unconfined import Unconfined
from stepwell.workspace.shell import MAX_SETUP_BYTES, Shell, shell_tool
from stepwell.workspace.transaction import Settings

log = logging.getLogger("stepwell")
Location = str | os.PathLike[str]
REBUILT = ("node_modules", ".venv", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".tox")
NOT_CONFINED = (
    "This command is not confined: it can read and change whatever the user who runs the agent can."
)


class Workspace(Capability):
    """Gives an agent its own copy of a folder. What a call changes there is stored with that call's result.

    Modes, links, empty folders and binary files are kept. Pipes and sockets are not, and two hard links
    become two files.

    Args:
        source: The folder that is copied when a thread starts. None gives an empty workspace.
        network: Whether commands have the network. A command that is cut off then has an unknown outcome.
        sandbox: Where commands run. The default is bubblewrap, or else `Unconfined`, which asks each time.
        include: Patterns, as in `.gitignore`, of files to copy although they are ignored or look secret.
            A secret must be named itself, so `/dist` does not bring `dist/.env`. The run's store is never
            copied.
        rebuilt: The names of folders that are not versioned, since they can be made again. This replaces
            the default list. If such a folder is lost, the next command's result says so.
        env: Variables for commands. They are not stored, but the model can read them.
        mounts: Folders of the host that commands may read, such as a toolchain.
        setup: Shell text that runs before each command, in the same shell. It can extend `PATH`, for one.
        bounds: The limits on commands and files.
        untrusted: Commands may bring in what an outsider wrote, so after one every change needs approval.
    """

    inherit = "all"
    instructions = "You have a workspace of files, which you read and change with your tools."

    def __init__(
        self,
        source: Location | None = None,
        *,
        network: bool = False,
        sandbox: Sandbox | None = None,
        include: Sequence[str] = (),
        rebuilt: Sequence[str] = REBUILT,
        env: Mapping[str, str] | None = None,
        mounts: Sequence[Location] = (),
        setup: str = "",
        bounds: Bounds | None = None,
        untrusted: bool = False,
    ) -> None:
        env, bounds = dict(env or {}), bounds or Bounds()
        _check(network, sandbox, env, bounds)
        if not isinstance(setup, str) or "\0" in setup or len(os.fsencode(setup)) > MAX_SETUP_BYTES:
            raise UsageError(
                f"A workspace's `setup` must be text of up to {MAX_SETUP_BYTES:,} bytes, with no NUL."
            )
        shown = [checked(_folder("mounts", mount)) for mount in _listed("mounts", mounts)]
        self.sandbox: Sandbox = sandbox or _default_sandbox()
        is_fallback = sandbox is None and not self.sandbox.is_confined
        runner = Shell(self.sandbox, network, env, shown, setup, is_fallback)
        self._files = Settings(
            None if source is None else _folder("source", source),
            tuple(map(str, _listed("include", include))),
            frozenset(map(str, _listed("rebuilt", rebuilt))),
            bounds,
            runner,
            None if source is None or Path(source).expanduser().is_absolute() else Path(source),
            is_untrusted=untrusted,
        )
        self.tools = [*FILE_TOOLS, tool(shell_tool(runner, bounds), untrusted=untrusted)]
        self.rules = () if self.sandbox.is_confined else (Rule.ask("shell", reason=NOT_CONFINED),)


@cache
def _default_sandbox() -> Sandbox:
    if problem := bubblewrap.why_unusable():
        log.warning("Commands of the workspace are not confined, so each needs approval: %s", problem)
        return Unconfined()
    return bubblewrap.Bubblewrap()


def _listed(name: str, given: object) -> Iterable[object]:
    if not isinstance(given, list | tuple | set | frozenset):
        raise UsageError(f"A workspace's `{name}` must be a list, not {given!r:.80}. Put brackets around it.")
    return given


def _folder(name: str, given: object) -> Path:
    """The source need not exist here, since only the process that starts a thread reads it."""
    if not isinstance(given, str | os.PathLike) or given == "":
        raise UsageError(f"A workspace's `{name}` takes the path of a folder, not {given!r:.80}.")
    return Path(given).expanduser().absolute()


def _check(network: object, sandbox: object, env: dict[str, str], bounds: object) -> None:
    if not isinstance(network, bool):
        raise UsageError(f"A workspace's `network` must be True or False, not {network!r:.80}.")
    if not isinstance(bounds, Bounds):
        raise UsageError("A workspace's `bounds` must be a `Bounds`, such as `Bounds(seconds=600)`.")
    is_one = hasattr(sandbox, "run") and hasattr(sandbox, "is_confined") and not isinstance(sandbox, type)
    if sandbox is not None and not is_one:
        raise UsageError("A workspace's `sandbox` must be a `Sandbox`, such as `Container('python:3.12')`.")
    for name, value in env.items():
        if not (
            re.fullmatch(r"[A-Za-z_]\w*", str(name), re.A) and isinstance(value, str) and "\0" not in value
        ):
            raise UsageError(
                f"A workspace's `env` must give text for the names of variables. Check {name!r}."
            )
