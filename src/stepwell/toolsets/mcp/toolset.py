"""`MCPServer`: the tools of one server, as an agent takes them."""

import asyncio
import math
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal

from stepwell.api.capability import Toolset
from stepwell.api.tool import Tool
from stepwell.errors import UsageError, require_extra
from stepwell.toolsets.mcp import extra, target
from stepwell.toolsets.mcp.names import MAX_PREFIX_CHARACTERS, PREFIX
from stepwell.toolsets.mcp.oauth import logins
from stepwell.toolsets.mcp.oauth_options import OAuth, checked_scopes
from stepwell.toolsets.mcp.policy import Policy
from stepwell.toolsets.mcp.target import Pathlike

DEFAULT_TIMEOUT_SECONDS = 300.0


class MCPServer(Toolset):
    """The tools of an MCP server. It is started, or reached, when a run first needs it.

    Its tools are listed when a run starts or resumes. One whose schema is invalid, or refers to another
    document, is left out with a warning. Arguments are checked and top-level defaults are filled in before
    approval, so a person approves exactly what is sent.

    A name that providers would refuse gets an alias: `admin.delete` becomes `admin_delete--` and 12 digits of
    a hash. `ask` and `deny` rules match either name, and `allow` rules only the alias. Two tools of one name
    in an agent are an error, so a server cannot replace one of yours.

    Args:
        command: The program of a stdio server. No shell reads it.
        args: Its arguments.
        env: Its variables, besides a few such as `PATH` and `HOME`. It inherits no others.
        cwd: The folder that it runs in.
        url: The address of a streamable HTTP server, instead of a `command`.
        headers: Sent with every HTTP request.
        oauth: How to log in to it, if `stepwell mcp login` needs more than its address.
        name: For messages. Default: the program's or the host's name.
        trusted: Believe the server when it says that a tool is read-only or idempotent.
        untrusted: An outsider may have written its results, as with mail. This may go with `trusted`.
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
        oauth: OAuth | None = None,
        name: str | None = None,
        trusted: bool = False,
        untrusted: bool = False,
        prefix: str = "",
        include: str | Sequence[str] | None = None,
        exclude: str | Sequence[str] = (),
        timeout: float | None = DEFAULT_TIMEOUT_SECONDS,
    ) -> None:
        if not isinstance(name, str | None):
            raise UsageError(f"An MCP server's `name` must be text, not {name!r}. Give it, or omit it.")
        if command is not None and url is None and not headers and oauth is None:
            self._target = target.child(name, command, args, env, cwd)
        elif url is not None and command is None and not (args or env or cwd):
            self._target = target.remote(name, url, headers, oauth)
        else:
            raise UsageError(
                "An MCP server takes either a `command`, with `args`, `env` and `cwd`, "
                "or a `url`, with `headers` and `oauth`. Give one kind."
            )
        for label, flag in (("trusted", trusted), ("untrusted", untrusted)):
            if not isinstance(flag, bool):
                raise UsageError(f"{label}={flag!r} is not a flag. Give True or False.")
        if not isinstance(prefix, str) or not PREFIX.fullmatch(prefix):
            raise UsageError(
                f"prefix={prefix!r} cannot begin a tool's name. "
                f"Give up to {MAX_PREFIX_CHARACTERS} letters, digits, `_` and `-`."
            )
        if timeout is not None and not (type(timeout) in (int, float) and 0 < timeout < math.inf):
            raise UsageError(f"timeout={timeout!r} is not a positive number of seconds. Give one, or None.")
        require_extra("mcp", "mcp", "jsonschema")
        wanted = ("*",) if include is None else _patterns("include", include)
        self._policy = Policy(trusted, prefix, wanted, _patterns("exclude", exclude), timeout, untrusted)
        self.name = self._target.name

    def __repr__(self) -> str:
        return f"MCPServer(name={self.name!r})"

    async def tools(self) -> Sequence[Tool[..., Any]]:
        """Lists the server's tools, after starting or reaching it if need be."""
        if "stepwell.toolsets.mcp.catalog" not in sys.modules:
            await asyncio.to_thread(extra.require)
        from stepwell.toolsets.mcp import catalog

        return await catalog.tools(self._target, self._policy)

    async def login(
        self, scopes: Sequence[str] = (), *, open_url: Callable[[str], Awaitable[object]] | None = None
    ) -> tuple[str, ...]:
        """Lets a person log in with a browser, keeps the tokens, and returns the scopes that were granted.

        Args:
            scopes: What to ask for, besides the scopes of the present login.
            open_url: Shows the person an address. Default: it is printed, and opened in the system's browser.
        """
        if reason := self._why_no_login:
            raise UsageError(f"{self._target.label} takes no login: {reason}.")
        wanted = checked_scopes(scopes)
        await asyncio.to_thread(extra.require)
        from stepwell.toolsets.mcp.oauth import flows

        return await flows.login(self._target, wanted, open_url)

    async def logout(self) -> Literal["revoked", "deleted", "absent"]:
        """Deletes the login. The result is "revoked" if the authorization server has ended it too."""
        if not (self._target.url and logins.exists(self._target)):
            return "absent"
        await asyncio.to_thread(extra.require)
        from stepwell.toolsets.mcp.oauth import flows

        return "revoked" if await flows.logout(self._target) else "deleted"

    @property
    def _why_no_login(self) -> str | None:
        if self._target.command:
            return "it has a `command`, and gets its credentials from `env`"
        if self._target.has_own_authorization:
            return "its `headers` or its `url` hold its credentials"
        if self._target.oauth and self._target.oauth.grant == "client_credentials":
            return "it gets its own tokens, with the grant client_credentials"
        return None


def _patterns(label: str, given: str | Sequence[str]) -> tuple[str, ...]:
    patterns = [given] if isinstance(given, str) else given
    if not isinstance(patterns, list | tuple) or not all(isinstance(item, str) for item in patterns):
        raise UsageError(f"{label}={given!r} is not a list of patterns. Give one like ['read_*'].")
    return tuple(patterns)
