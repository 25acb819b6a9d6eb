"""Every error as `application/problem+json`, with its cause and remedy in `detail`."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

import msgspec
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match

from stepwell.errors import (
    AlreadyDecided,
    NotFound,
    OwnerBusy,
    StepwellError,
    StoreError,
    StoreMoved,
    ThreadBusy,
    UsageError,
    WorkflowBusy,
)
from stepwell.kernel.format.values import Json, clean

log = logging.getLogger("stepwell")
MEDIA_TYPE = "application/problem+json"
METHODS = ("GET", "POST", "PUT", "DELETE")
_STATUS_OF = ((StoreMoved, 503), (NotFound, 404), (UsageError, 422), (AlreadyDecided, 409), (ThreadBusy, 429))


class Problem(StepwellError):
    def __init__(self, status: int, detail: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(detail)
        self.status, self.detail, self.headers = status, clean(detail), dict(headers or {})
        if status in (429, 503):
            self.headers.setdefault("Retry-After", "1")

    @property
    def body(self) -> dict[str, Json]:
        title = HTTPStatus(self.status).phrase
        return {"type": "about:blank", "title": title, "status": self.status, "detail": self.detail}

    def response(self) -> Response:
        return Response(msgspec.json.encode(self.body), self.status, self.headers, MEDIA_TYPE)


def of(error: BaseException) -> Problem:
    """What is the server's own fault goes to its log, and not to the client."""
    if isinstance(error, Problem):
        return error
    if isinstance(error, HTTPException):
        return Problem(error.status_code, str(error.detail), error.headers)
    if isinstance(error, RequestValidationError):
        found = [f"{'.'.join(map(str, x['loc'])):.100}: {x['msg']:.200}" for x in error.errors()[:8]]
        return Problem(422, f"{'; '.join(found)}. See openapi.json.")
    if isinstance(error, WorkflowBusy):  # Clients would repeat after a 429, until the workflow ran anew.
        return Problem(409, str(error))
    if isinstance(error, OwnerBusy):
        return Problem(429, str(error), {"Retry-After": str(error.retry_after)})
    for kind, status in _STATUS_OF:
        if isinstance(error, kind):
            return Problem(status, str(error))
    log.error("A request failed: %s", error, exc_info=None if isinstance(error, StepwellError) else error)
    if isinstance(error, StoreError):
        return Problem(503, "The store cannot be reached. Send this again, with the same Idempotency-Key.")
    return Problem(500, "The server could not do this. Its log says why.")


async def handle(request: Request, error: Exception) -> Response:
    problem = of(error)
    if problem.status == 405:  # The router names the methods of only the first route with that path.
        allowed = ", ".join(method for method in METHODS if _is_routed(request, method))
        problem = Problem(405, f"This path takes {allowed}.", {"Allow": allowed})
    return problem.response()


def _is_routed(request: Request, method: str) -> bool:
    scope = {**request.scope, "method": method}
    return any(route.matches(scope)[0] is Match.FULL for route in request.app.routes)
