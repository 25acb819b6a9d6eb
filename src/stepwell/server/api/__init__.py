"""The routes under `/v1`."""

from typing import Any

from fastapi import APIRouter, Depends, FastAPI
from fastapi.security import HTTPBearer

from stepwell.server import problems
from stepwell.server.api import (
    agents,
    common,
    files,
    grants,
    inbox,
    journal,
    markdown,
    operations,
    owners,
    pending,
    runs,
    schedules,
    threads,
    workspace,
)
from stepwell.server.api.schemas import ProblemDetails

_MEANINGS = {
    400: "The body is not JSON.",
    401: "No valid token was sent.",
    403: "The principal lacks the right, or the page's origin is not allowed.",
    404: "There is no such thing that the principal may read.",
    409: "Another decision, an expiry or a cancel came first, the thread or its workflow is at work, "
    "or the owner has the most schedules that they may.",
    413: "The body is too large or too deep.",
    415: "The body is not declared as JSON, or an upload is not the bare file.",
    422: "The request is wrong as given. Nothing was changed.",
    429: "A queue is full, or the owner is at a cap. Try again after `Retry-After` seconds.",
    503: "The store cannot be reached, or the server is stopping.",
}


def problem_responses(*statuses: int) -> dict[int | str, dict[str, Any]]:
    content = {problems.MEDIA_TYPE: {"schema": ProblemDetails.model_json_schema()}}
    return {status: {"description": _MEANINGS[status], "content": content} for status in statuses}


def add_to(app: FastAPI) -> None:
    router = APIRouter(
        prefix="/v1",
        dependencies=[
            Depends(HTTPBearer(auto_error=False)),  # This only tells OpenAPI. The gate checks the token.
            Depends(common.refuse_stray_parameters),
        ],
        responses=problem_responses(*_MEANINGS),
        generate_unique_id_function=lambda route: route.name,
    )
    for module in (
        *(agents, threads, journal, files, workspace, runs, pending, inbox, grants),
        *(owners, schedules, operations, markdown),
    ):
        router.include_router(module.router)
    app.include_router(router)
