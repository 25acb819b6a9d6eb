"""Stepwell through its public API, with default settings but for the step limit. Every tool is a `write`."""

import json

from benchmarks.subjects.script import ANSWER, MAX_STEPS, TOOLS, History, Setup, model_turn
from stepwell import Agent, Limits, Message, RunResult, Runtime
from stepwell.models import ChatCompletionsModel, ModelReply, ModelRequest, ToolCall, ToolResult


def history(request: ModelRequest) -> History:
    for message in reversed(request.messages):
        for part in message.parts:
            if isinstance(part, ToolResult):
                yield "result", part.call_id
            elif isinstance(part, ToolCall):
                yield "call", part.id


class ScriptedModel:
    """As for the peers: the runtime's own model protocol, with a reply that is not streamed."""

    name = "scripted"

    async def respond(self, request: ModelRequest, on_delta: object) -> ModelReply:
        if request.purpose == "summary":
            return ModelReply(Message.assistant(f"A scripted summary of {request.turn} model turns."))
        turn = await model_turn(history(request), request.turn)
        calls = [ToolCall(call_id, name, json.dumps(arguments)) for call_id, name, arguments in turn]
        return ModelReply(Message.assistant(*calls or [ANSWER]))


def outcome(result: RunResult) -> str:
    if result.status == "completed":
        return result.output
    return f"{result.status}: {', '.join(item.kind for item in result.pending) or result.error}"


class Subject:
    async def open(self, setup: Setup) -> None:
        model = ChatCompletionsModel(setup.model, base_url=setup.url) if setup.url else ScriptedModel()
        agent = Agent(model, name="bench", tools=TOOLS, limits=Limits(steps=MAX_STEPS))
        store = setup.store or ":memory:"
        self.runtime = Runtime(agent, store=store if ":" in store else f"{store}/store.db")
        await self.runtime.__aenter__()

    async def run(self, thread: str, prompt: str) -> str:
        return outcome(await self.runtime.run(prompt, thread=thread))

    async def resume(self, thread: str) -> str:
        return outcome(await self.runtime.run(thread=thread))
