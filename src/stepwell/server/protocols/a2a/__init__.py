"""A2A 1.x over JSON-RPC. A task is a run and a context is a thread, so the journal is the only state."""

import asyncio
import importlib
import os
from functools import cache
from types import ModuleType

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import Response

from stepwell.errors import install_hint
from stepwell.server.caller import caller_of
from stepwell.server.problems import Problem


def add_to(app: FastAPI) -> None:
    app.add_route("/a2a/{agent}", _serve, ["POST"], include_in_schema=False)
    app.add_route("/a2a/{agent}/.well-known/agent-card.json", _serve, ["GET"], include_in_schema=False)


async def _serve(request: Request) -> Response:
    caller = caller_of(request)
    agent = caller.agent(request.path_params["agent"])
    handler = _handler() if _handler.cache_info().currsize else await asyncio.to_thread(_handler)
    response: Response = await handler.serve(request, caller, agent)
    return response


@cache
def _handler() -> ModuleType:
    """The SDK is optional and slow to import, so that is left to the first request."""
    os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")  # It reads this on import.
    try:
        importlib.import_module("a2a.server.routes")
    except ImportError:
        raise Problem(501, f"A2A needs Stepwell's `a2a` extra. {install_hint('a2a')}.") from None
    return importlib.import_module(f"{__name__}.handler")
