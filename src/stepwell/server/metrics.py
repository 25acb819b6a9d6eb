"""`GET /metrics`: the page that Prometheus scrapes."""

from fastapi import FastAPI
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from stepwell.runtime.telemetry.prometheus import Page
from stepwell.server.caller import CurrentCaller
from stepwell.server.problems import Problem


def add_to(app: FastAPI, page: Page) -> None:
    @app.get("/metrics", include_in_schema=False)
    async def get_metrics(caller: CurrentCaller) -> Response:
        if not await caller.may("metrics", None):
            raise Problem(403, f"{caller.principal.id!r} lacks the right 'metrics'.")
        return Response(await run_in_threadpool(page.render), media_type=page.media_type)
