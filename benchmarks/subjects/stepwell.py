"""Stepwell through its public API, with default settings but for the step limit. Every tool is a `write`."""

from collections.abc import Sequence

from benchmarks.subjects.script import ANSWER, MAX_STEPS, TOOLS, History, Setup, model_turn
from stepwell import Agent, Limits, RunResult, Runtime
from stepwell.kernel.messages import ToolCall, ToolResult
from stepwell.kernel.model import ModelRequest
from stepwell.testing import FunctionModel, call


def history(request: ModelRequest) -> History:
    for message in reversed(request.messages):
        for part in message.parts:
            if isinstance(part, ToolResult):
                yield "result", part.call_id
            elif isinstance(part, ToolCall):
                yield "call", part.id


async def scripted(request: ModelRequest) -> str | Sequence[ToolCall]:
    if request.purpose == "summary":
        return f"A scripted summary of {request.turn} model turns."
    calls = await model_turn(history(request), request.turn)
    return [call(name, **arguments) for _, name, arguments in calls] or ANSWER


def outcome(result: RunResult) -> str:
    if result.status == "completed":
        return result.output
    return f"{result.status}: {', '.join(item.kind for item in result.pending) or result.error}"


class Subject:
    async def open(self, setup: Setup) -> None:
        if setup.url:
            from stepwell.models import ChatCompletionsModel

            model = ChatCompletionsModel(setup.model, base_url=setup.url)
        else:
            model = FunctionModel(scripted, "scripted")
        agent = Agent(model, name="bench", tools=TOOLS, limits=Limits(steps=MAX_STEPS))
        store = setup.store or ":memory:"
        self.runtime = Runtime(agent, store=store if ":" in store else f"{store}/store.db")
        await self.runtime.__aenter__()

    async def run(self, thread: str, prompt: str) -> str:
        return outcome(await self.runtime.run(prompt, thread=thread))

    async def resume(self, thread: str) -> str:
        return outcome(await self.runtime.run(thread=thread))
