"""DeepStrike with `InMemorySessionLog` or `FileSessionLog`.

Its window is wide enough that it never compacts. The variant `narrow` has its default of 32,000 tokens.
"""

from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any

from deepstrike import tool
from deepstrike.governance import GovernancePolicy, GovernanceRateLimit
from deepstrike.providers.stream import DoneEvent, ErrorEvent, TextDelta, ToolCallEvent
from deepstrike.runtime.execution_plane import LocalExecutionPlane
from deepstrike.runtime.runner import RuntimeOptions, RuntimeRunner
from deepstrike.runtime.session_log import FileSessionLog, InMemorySessionLog

from benchmarks.subjects.script import ANSWER, MAX_STEPS, TOOLS, History, Setup, model_turn


def history(turns: Sequence[Any]) -> History:
    for message in reversed(turns):
        yield from (("result", x.call_id) for x in message.content_parts or () if x.type == "tool_result")
        yield from (("call", call.id) for call in message.tool_calls or ())


class ScriptedModel:
    async def stream(self, context: Any, *arguments: Any, **options: Any) -> AsyncIterator[Any]:
        calls = await model_turn(history(context.turns))
        for call_id, name, values in calls:
            yield ToolCallEvent(id=call_id, name=name, arguments=values)
        if not calls:
            yield TextDelta(delta=ANSWER)


async def outcome(events: AsyncIterator[Any]) -> str:
    text = ""
    async for event in events:
        if isinstance(event, TextDelta):
            text += event.delta
        elif isinstance(event, ErrorEvent):
            text += f"[error: {event.message}]"
        elif isinstance(event, DoneEvent) and event.status != "completed":
            text += f"[{event.status}]"
    return text


class Subject:
    async def open(self, setup: Setup) -> None:
        self.log = FileSessionLog(Path(setup.store) / "log") if setup.store else InMemorySessionLog()
        self.window = 32_000 if setup.variant == "narrow" else 1_000_000
        self.tools = [tool(function) for function in TOOLS]
        if setup.url:
            from deepstrike.providers.openai import OpenAIProvider

            self.model = OpenAIProvider("none", setup.model, base_url=setup.url)
        else:
            self.model = ScriptedModel()

    def _runner(self) -> RuntimeRunner:
        plane = LocalExecutionPlane()
        plane.register(*self.tools)
        # By default, the 61st call in a minute is refused.
        policy = GovernancePolicy(rules=[], rate_limits=[GovernanceRateLimit("lookup", MAX_STEPS, 60_000)])
        options = RuntimeOptions(
            provider=self.model,
            session_log=self.log,
            execution_plane=plane,
            max_tokens=self.window,
            max_turns=10_000,
            max_total_tokens=10**9,
            baseline_tool_ids=[function.__name__ for function in TOOLS],
            governance_policy=policy,
        )
        return RuntimeRunner(options)

    async def run(self, thread: str, prompt: str) -> str:
        return await outcome(self._runner().run(session_id=thread, goal=prompt))

    async def resume(self, thread: str) -> str:
        return await outcome(self._runner().wake(thread))
