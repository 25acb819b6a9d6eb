"""AG-UI 1.0. `intake` acts on a request, `stream` tells what follows, and `interrupts` has the waits."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from ag_ui import core as ag
from fastapi import FastAPI, Request
from starlette.responses import Response

from stepwell.kernel.format.values import storable
from stepwell.runtime.queries import ThreadView, status
from stepwell.runtime.streams.presentation.updates import End
from stepwell.server import sse
from stepwell.server.attachments import Links
from stepwell.server.caller import Caller, CurrentCaller
from stepwell.server.problems import Problem
from stepwell.server.protocols.ag_ui import intake
from stepwell.server.protocols.ag_ui.interrupts import Offer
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
    return sse.respond(caller.server, _frames(caller, request, body, view, run_ids), _error)


async def _frames(
    caller: Caller, request: Request, body: ag.RunAgentInput, view: ThreadView, run_ids: list[str]
) -> AsyncGenerator[bytes, None]:
    agent = caller.server.roster.get(view.info.agent or "")
    stream = Stream(body, is_workflow=bool(agent and agent.graph))
    yield _frame(stream.start())
    for run_id in run_ids:
        run, its = await caller.run(run_id)  # An aside has a thread of its own.
        links, stream.nonce = Links(caller, request, run.thread), its.nonce
        # An aside's failure is told once. A client that then asks for news must get past it.
        is_new_aside = status.is_aside(its, run) and not run.ended_seq
        ends = ("waiting", "failed") if is_new_aside else ("waiting",)
        async with aclosing(caller.updates(run_id)) as updates:
            async for update in updates:
                for event in stream.translate(await links.added_to(update)):
                    yield _frame(event)
                if isinstance(update, End) and (update.result.status in ends or run_id == run_ids[-1]):
                    caller.has_result()
                    offers = {
                        x.id: Offer(await caller.may_edit(x, view.info), await caller.may_grant(x, view.info))
                        for x in update.result.pending
                        if await caller.is_asked(x, view.info)
                    }
                    for event in stream.finish(update.result, offers):
                        yield _frame(event)
                    return


def _frame(event: ag.BaseEvent) -> bytes:
    return sse.frame(storable(event.model_dump(by_alias=True)))


def _error(problem: Problem) -> bytes:
    return _frame(ag.RunErrorEvent(message=problem.detail, code=str(problem.status)))
