"""AG-UI 1.0. `intake` acts on a request, `stream` tells what follows, and `interrupts` has the waits."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from ag_ui import core as ag
from fastapi import FastAPI, Request
from starlette.responses import Response

from stepwell.kernel.format.values import storable
from stepwell.runtime.queries import ThreadView
from stepwell.runtime.streams.presentation.updates import End
from stepwell.server import sse
from stepwell.server.attachments import Links
from stepwell.server.caller import Caller, CurrentCaller
from stepwell.server.problems import Problem
from stepwell.server.protocols.ag_ui import intake
from stepwell.server.protocols.ag_ui.stream import Stream


def add_to(app: FastAPI) -> None:
    app.post("/ag-ui/{agent}", include_in_schema=False)(_run)


async def _run(
    caller: CurrentCaller,
    request: Request,
    agent: str,
    body: ag.RunAgentInput,
    regenerate_on_resend: bool = False,
) -> Response:
    sse.check_room(caller.server)
    view, run_ids = await intake.take(caller, caller.agent(agent), body, regenerate_on_resend)
    await caller.await_results(run_ids)
    links = Links(caller, request, view.info.id)
    return sse.respond(caller.server, _frames(caller, body, view, run_ids, links), _error)


async def _frames(
    caller: Caller, body: ag.RunAgentInput, view: ThreadView, run_ids: list[str], links: Links
) -> AsyncGenerator[bytes, None]:
    agent = caller.server.roster.get(view.info.agent or "")
    stream = Stream(body, view.nonce, is_workflow=bool(agent and agent.graph))
    yield _frame(stream.start())
    for run_id in run_ids:
        async with aclosing(caller.updates(run_id)) as updates:
            async for update in updates:
                for event in stream.translate(await links.added_to(update)):
                    yield _frame(event)
                if isinstance(update, End) and (update.result.status == "waiting" or run_id == run_ids[-1]):
                    caller.has_result()
                    mine = [x for x in update.result.pending if await caller.decision_types(x, view.info)]
                    may_edit = {x.id: await caller.may_edit(x, view.info) for x in mine}
                    for event in stream.finish(update.result, may_edit):
                        yield _frame(event)
                    return


def _frame(event: ag.BaseEvent) -> bytes:
    return sse.frame(storable(event.model_dump(by_alias=True)))


def _error(problem: Problem) -> bytes:
    return _frame(ag.RunErrorEvent(message=problem.detail, code=str(problem.status)))
