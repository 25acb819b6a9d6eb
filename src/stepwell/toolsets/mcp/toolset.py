"""`MCPServer`: the tools of one server, as an agent takes them."""

import asyncio
import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from stepwell.api.capability import Toolset
from stepwell.api.tool import Tool
from stepwell.errors import UsageError
from stepwell.toolsets.mcp import extra, target
from stepwell.toolsets.mcp.names import MAX_PREFIX_CHARACTERS, PREFIX
from stepwell.toolsets.mcp.policy import Policy
from stepwell.toolsets.mcp.target import Pathlike

DEFAULT_TIMEOUT_SECONDS = 300.0


class MCPServer(Toolset):
    """The tools of an MCP server. It is started, or reached, when a run first needs it.

    Args:
        command: The program of a stdio server. No shell reads it.
        args: Its arguments.
        env: Its variables, besides a few such as `PATH` and `HOME`. It inherits no others.
        cwd: The folder that it runs in.
        url: The address of a streamable HTTP server, instead of a `command`.
        headers: Sent with every HTTP request.
        name: For messages. Default: the program's or the host's name.
        trusted: Believe the server when it says that a tool is read-only or idempotent.
        prefix: Put before each tool's name as it is, such as "files_".
        include: Patterns (`*` and `?`) of the server's own tool names. Default: all.
        exclude: Patterns of names to leave out, even if they are included.
        timeout: Seconds for one call, after which its outcome counts as unknown. None for no limit.
    """

    name: str = ""

    def __init__(
        self,
        command: Pathlike | None = None,
        args: Sequence[Pathlike] = (),
        *,
        env: Mapping[str, str] | None = None,
        cwd: Pathlike | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        name: str | None = None,
        trusted: bool = False,
        prefix: str = "",
        include: str | Sequence[str] | None = None,
        exclude: str | Sequence[str] = (),
        timeout: float | None = DEFAULT_TIMEOUT_SECONDS,
    ) -> None:
        if not isinstance(name, str | None):
            raise UsageError(f"An MCP server's `name` must be text, not {name!r}. Give it, or omit it.")
        if command is not None and url is None and not headers:
            self._target = target.child(name, command, args, env, cwd)
        elif url is not None and command is None and not (args or env or cwd):
            self._target = target.remote(name, url, headers)
        else:
            raise UsageError(
                "An MCP server takes either a `command`, with `args`, `env` and `cwd`, "
                "or a `url`, with `headers`. Give one kind."
            )
        if not isinstance(trusted, bool):
            raise UsageError(f"trusted={trusted!r} is not a flag. Give True or False.")
        if not isinstance(prefix, str) or not PREFIX.fullmatch(prefix):
            raise UsageError(
                f"prefix={prefix!r} cannot begin a tool's name. "
                f"Give up to {MAX_PREFIX_CHARACTERS} letters, digits, `_` and `-`."
            )
        if timeout is not None and not (type(timeout) in (int, float) and 0 < timeout < math.inf):
            raise UsageError(f"timeout={timeout!r} is not a positive number of seconds. Give one, or None.")
        wanted = ("*",) if include is None else _patterns("include", include)
        self._policy = Policy(trusted, prefix, wanted, _patterns("exclude", exclude), timeout)
        self.name = self._target.name

    def __repr__(self) -> str:
        return f"MCPServer(name={self.name!r})"

    async def tools(self) -> Sequence[Tool[..., Any]]:
        if "stepwell.toolsets.mcp.catalog" not in sys.modules:
            await asyncio.to_thread(extra.require)
        from stepwell.toolsets.mcp import catalog

        return await catalog.tools(self._target, self._policy)


def _patterns(label: str, given: str | Sequence[str]) -> tuple[str, ...]:
    patterns = [given] if isinstance(given, str) else given
    if not isinstance(patterns, list | tuple) or not all(isinstance(item, str) for item in patterns):
        raise UsageError(f"{label}={given!r} is not a list of patterns. Give one like ['read_*'].")
    return tuple(patterns)
