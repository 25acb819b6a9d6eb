"""The OpenAI Agents SDK with no store, or with a `SQLiteSession` in a file."""

from typing import Any

from agents import (
    Agent,
    Model,
    ModelResponse,
    OpenAIChatCompletionsModel,
    Runner,
    SQLiteSession,
    Usage,
    function_tool,
    set_tracing_disabled,
)
from agents.testing import assistant_message, function_call

from benchmarks.subjects.script import ANSWER, MAX_STEPS, TOOLS, Setup, model_turn

KINDS = {"function_call": "call", "function_call_output": "result"}


class ScriptedModel(Model):
    """The SDK's own scripted model is slower, since it copies every input."""

    async def get_response(self, system_instructions: Any, input: Any, *rest: Any, **options: Any) -> Any:
        history = ((KINDS[x["type"]], x["call_id"]) for x in reversed(input) if x.get("type") in KINDS)
        calls = [function_call(name, values, call_id=i) for i, name, values in await model_turn(history)]
        return ModelResponse(output=calls or [assistant_message(ANSWER)], usage=Usage(), response_id=None)

    def stream_response(self, *arguments: Any, **options: Any) -> Any:
        raise NotImplementedError


class Subject:
    async def open(self, setup: Setup) -> None:
        set_tracing_disabled(True)
        self.setup = setup
        model = OpenAIChatCompletionsModel(setup.model, setup.client()) if setup.url else ScriptedModel()
        self.agent = Agent(name="bench", model=model, tools=[function_tool(function) for function in TOOLS])

    async def run(self, thread: str, prompt: str | list[Any]) -> str:
        session = SQLiteSession(thread, f"{self.setup.store}/store.db") if self.setup.store else None
        try:
            if not self.setup.url:
                return (
                    await Runner.run(self.agent, prompt, session=session, max_turns=MAX_STEPS)
                ).final_output
            result = Runner.run_streamed(self.agent, prompt, session=session, max_turns=MAX_STEPS)
            async for _ in result.stream_events():
                pass
            return result.final_output
        finally:
            if session:
                session.close()

    async def resume(self, thread: str) -> str:
        """It has no call to resume after a crash, so this runs again on the stored history."""
        return await self.run(thread, [])
