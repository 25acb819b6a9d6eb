"""Who is asking, and what they may do."""

import hmac
import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from stepwell.api.functions.introspection import is_async_callable, takes
from stepwell.errors import UsageError
from stepwell.kernel.format.pending import SHARED_TOKEN, Pending
from stepwell.kernel.format.validation import check_id, check_json
from stepwell.kernel.format.values import Json
from stepwell.runtime.queries import ThreadInfo
from stepwell.server.problems import Problem

Right = Literal[
    "read",
    "run",
    "answer",
    "cancel",
    "fork",
    "rewind",
    "delete",
    "approve",
    "edit",
    "grant",
    "grant_for_owner",
    "revoke",
    "signal",
    "inspect",
    "download",
    "upload",
    "export",
    "list",
    "metrics",
    "usage",
    "set_budget",
    "set_caps",
    "schedule",
    "unschedule",
]
"""What `authorize` is asked about.

For `run`, the thread may not exist yet, and its `agent` is the one that is asked for. For an owner's usage, a
grant for an owner, or a schedule with no thread, the thread's `id` is empty. For `list`, `metrics`,
`set_budget`, `set_caps` and all owners' `usage`, the thread is None.
"""
OF_NO_THREAD: tuple[Right, ...] = (
    "list",
    "metrics",
    "usage",
    "set_budget",
    "set_caps",
    "schedule",
    "unschedule",
)
OWNERS_MAY: tuple[Right, ...] = (
    "read",
    "run",
    "answer",
    "cancel",
    "fork",
    "rewind",
    "revoke",
    "usage",
    "unschedule",
)


@dataclass(frozen=True)
class Principal:
    """Who is calling the server. `authenticate` returns one.


    Args:
        id: The owner of the threads that it starts, and the `by` of its decisions.
        metadata: Goes into each of its runs, over any that the client sends.
    """

    id: str
    metadata: Mapping[str, Json] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_id("A principal's id", self.id)
        check_json("metadata", dict(self.metadata))


OPERATOR = Principal(SHARED_TOKEN)
"""Whoever has the server's token. It is told from any other principal by identity, and never by its id."""

Authenticate = Callable[[Request], Principal | str | Awaitable[Principal | str | None] | None]
_Said = bool | Awaitable[bool | None] | None
Authorize = (
    Callable[[Principal, Right, ThreadInfo | None], _Said]
    | Callable[[Principal, Right, ThreadInfo | None, Pending | None], _Said]
)


class Access:
    def __init__(
        self, token: str | None, authenticate: Authenticate | None, authorize: Authorize | None
    ) -> None:
        if token is None and authenticate is None:
            raise UsageError("A server needs a `token`, STEPWELL_TOKEN, or an `authenticate` function.")
        if token is not None and not (
            isinstance(token, str) and token and all("!" <= x <= "~" for x in token)
        ):
            raise UsageError("A token must be printable ASCII with no space. Try `secrets.token_urlsafe()`.")
        if authenticate is not None and not takes(authenticate, 1):
            raise UsageError("`authenticate` must take the request, and return a principal or None.")
        self._arity = next((count for count in (4, 3) if authorize and takes(authorize, count)), 0)
        if authorize is not None and not (self._arity and authenticate):
            raise UsageError(
                "`authorize` must take `(principal, right, thread)`, or `item` too, and needs `authenticate`."
            )
        self._token, self._authenticate, self._authorize = token, authenticate, authorize

    @property
    def judges_items(self) -> bool:
        return self._arity == 4

    async def principal(self, request: Request) -> Principal:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if (
            self._token
            and scheme.lower() == "bearer"
            and hmac.compare_digest(given.strip().encode(), self._token.encode())
        ):
            return OPERATOR
        try:
            return await self._authenticated(request)
        except UsageError as error:  # It is the host's fault, and none of the client's business.
            raise TypeError(f"`authenticate` failed: {error}") from error

    async def _authenticated(self, request: Request) -> Principal:
        found = await _call(self._authenticate, request) if self._authenticate else None
        if not found:
            how = "Send a valid token, as `Authorization: Bearer TOKEN`." if self._token else "Sign in first."
            raise Problem(401, how, {"WWW-Authenticate": "Bearer"})
        if not isinstance(found, Principal | str):
            raise TypeError(
                f"`authenticate` must return a Principal, its id or None, not a {type(found).__name__}."
            )
        return Principal(found) if isinstance(found, str) else found

    async def allows(
        self, principal: Principal, right: Right, thread: ThreadInfo | None, item: Pending | None
    ) -> bool:
        if principal is OPERATOR:
            return True
        arguments = (principal, right, thread, item)[: self._arity]
        said = await _call(self._authorize, *arguments) if self._authorize else None
        if said is None:
            return thread is not None and thread.owner == principal.id and right in OWNERS_MAY
        return said is True


async def _call(function: Callable[..., Any], *arguments: object) -> Any:
    """A sync function may well ask a database, so it runs off the event loop."""
    result = (
        function(*arguments) if is_async_callable(function) else await run_in_threadpool(function, *arguments)
    )
    return await result if inspect.isawaitable(result) else result
