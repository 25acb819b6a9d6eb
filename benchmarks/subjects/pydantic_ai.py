"""Pydantic AI alone, or with `DBOSDurability` on SQLite in WAL mode and each tool as a DBOS step."""

import sqlite3
from collections.abc import AsyncIterable
from contextlib import closing
from typing import Any

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from benchmarks.subjects.script import ANSWER, PROMPT, TOOLS, Setup, model_turn

KINDS = {"tool-call": "call", "tool-return": "result"}
UNLIMITED = UsageLimits(request_limit=None)


async def scripted(messages: list[Any], info: Any) -> ModelResponse:
    parts = (part for message in reversed(messages) for part in message.parts if part.part_kind in KINDS)
    history = ((KINDS[part.part_kind], part.tool_call_id) for part in parts)
    calls = [ToolCallPart(name, arguments, i) for i, name, arguments in await model_turn(history)]
    # Without a usage, `FunctionModel` would estimate one from the whole history.
    return ModelResponse(calls or [TextPart(ANSWER)], usage=RequestUsage(input_tokens=1, output_tokens=1))


async def drain(context: Any, events: AsyncIterable[Any]) -> None:
    """Having a handler is what makes a run stream."""
    async for _ in events:
        pass


class Subject:
    async def open(self, setup: Setup) -> None:
        if setup.url:
            from pydantic_ai.models.openai import OpenAIChatModel
            from pydantic_ai.providers.openai import OpenAIProvider

            model = OpenAIChatModel(setup.model, provider=OpenAIProvider(openai_client=setup.client()))
        else:
            model = FunctionModel(scripted)
        self.dbos, self.handler = None, drain if setup.url else None
        if setup.store:
            self._launch(model, f"{setup.store}/store.db")
        else:
            self.agent = Agent(model, name="bench", tools=TOOLS)

    def _launch(self, model: Any, path: str) -> None:
        from dbos import DBOS
        from pydantic_ai.durable_exec.dbos import DBOSDurability

        with closing(sqlite3.connect(path)) as db:
            db.execute("PRAGMA journal_mode = WAL")
        quiet = {"log_level": "ERROR", "run_admin_server": False, "enable_otlp": False}
        DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{path}", **quiet})
        tools = [DBOS.step()(function) for function in TOOLS]
        durability = DBOSDurability(event_stream_handler=self.handler)
        agent = Agent(model, name="bench", tools=tools, capabilities=[durability])

        @DBOS.workflow()
        async def workflow(prompt: str, history: list[Any] | None) -> tuple[str, list[Any]]:
            result = await agent.run(prompt, message_history=history, usage_limits=UNLIMITED)
            return (
                result.output,
                result.all_messages(),
            )  # DBOS has no threads: the caller carries the history.

        self.dbos, self.workflow = DBOS, workflow
        DBOS.launch()  # It also recovers every unfinished workflow.

    async def _result(self, thread: str) -> tuple[str, list[Any]]:
        return await (await self.dbos.retrieve_workflow_async(thread)).get_result()

    async def run(self, thread: str, prompt: str) -> str:
        if not self.dbos:
            return (
                await self.agent.run(prompt, usage_limits=UNLIMITED, event_stream_handler=self.handler)
            ).output
        from dbos import SetWorkflowID

        # A second message is a new workflow, which is given the messages of the first.
        history = None if prompt == PROMPT else (await self._result(thread))[1]
        with SetWorkflowID(f"{thread}-2" if history else thread):
            return (await self.workflow(prompt, history))[0]

    async def resume(self, thread: str) -> str:
        return (await self._result(thread))[0]
