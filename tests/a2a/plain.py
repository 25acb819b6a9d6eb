"""An agent on nothing but the SDK's own server. The text of a task says what it does."""

import asyncio
import json
from contextlib import asynccontextmanager

import stepwell.a2a  # noqa: F401  # isort: skip  # It turns the SDK's telemetry off.

from a2a.helpers.proto_helpers import new_data_part, new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import a2a_pb2 as wire
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.responses import JSONResponse

from tests.server.serving import client_of

PICTURE = b"\x89PNG\r\n and so on"


class Plain(AgentExecutor):
    """`intercept(method, request, forward)` may stand between the server and its client."""

    def __init__(self):
        self.tasks, self.answers, self.cancelled, self.requests = [], [], [], []
        self.may_finish, self.intercept = asyncio.Event(), None
        self.card = wire.AgentCard(name="plain")

    async def execute(self, context, queue):
        text = context.get_user_input()
        updater = TaskUpdater(queue, context.task_id, context.context_id)
        if text == "hello":
            return await queue.enqueue_event(new_text_message("Hello to you."))
        if context.current_task:
            self.answers.append(text)
        else:
            self.tasks.append(context.task_id)
            await queue.enqueue_event(new_task_from_user_message(context.message))
        await updater.start_work()

        def saying(words):
            return updater.new_agent_message([wire.Part(text=words)])

        match text:
            case "ask" | "again":
                return await updater.requires_input(saying("Which day?"))
            case "sign in":
                return await updater.requires_auth(saying("Open the link that was mailed to you."))
            case "fail" if len(self.tasks) == 1:
                return await updater.failed(saying("The press is broken."))
            case "speak":
                return await updater.complete(saying("Only words."))
            case "slow":
                await self.may_finish.wait()
            case "files":
                await updater.add_artifact(
                    [
                        wire.Part(raw=PICTURE, filename="map.png"),
                        wire.Part(raw=b"Turn left.", filename="way.txt", media_type="text/plain"),
                        wire.Part(url="https://maps.invalid/a.pdf", filename="a.pdf"),
                        new_data_part({"miles": 3}),
                    ]
                )
        await updater.add_artifact([wire.Part(text="Did: "), wire.Part(text=text)])
        return await updater.complete()

    async def cancel(self, context, queue):
        self.cancelled.append(context.task_id)
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()

    async def watch(self, request, forward):
        method = json.loads(await request.body() or "{}").get("method")
        self.requests.append((method, request.headers))
        return await (self.intercept(method, request, forward) if self.intercept else forward(request))

    def count(self, method):
        return [name for name, _ in self.requests].count(method)


def rpc_error(code, message="No."):
    return JSONResponse({"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": message}})


@asynccontextmanager
async def served(binding="JSONRPC"):
    plain = Plain()
    handler = DefaultRequestHandler(plain, InMemoryTaskStore(), plain.card)
    calls = create_jsonrpc_routes(handler, "/") if binding == "JSONRPC" else create_rest_routes(handler)
    routes = [*create_agent_card_routes(plain.card), *calls]
    app = Starlette(routes=routes, middleware=[Middleware(BaseHTTPMiddleware, dispatch=plain.watch)])
    async with client_of(app) as client:
        plain.url = str(client.base_url)
        plain.card.supported_interfaces.add(url=plain.url, protocol_binding=binding, protocol_version="1.0")
        try:
            yield plain
        finally:
            await handler.aclose()
