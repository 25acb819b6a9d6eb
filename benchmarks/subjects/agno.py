"""Agno with no database, or on SQLite with `checkpoint="tool-batch"`, its finest setting.

The variant `async` uses `AsyncSqliteDb` instead of `SqliteDb`.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agno.agent import Agent
from agno.models.base import Model
from agno.models.response import ModelResponse

from benchmarks.subjects.script import ANSWER, PROMPT, TOOLS, History, Setup, model_turn


def history(messages: Sequence[Any]) -> History:
    for message in reversed(messages):
        if message.role == "tool":
            yield "result", message.tool_call_id
        yield from (("call", call["id"]) for call in message.tool_calls or ())


@dataclass
class ScriptedModel(Model):
    id: str = "scripted"

    async def ainvoke(self, messages: Sequence[Any], **options: Any) -> ModelResponse:
        calls = [
            {"id": i, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for i, name, arguments in await model_turn(history(messages))
        ]
        return ModelResponse(role="assistant", content=None if calls else ANSWER, tool_calls=calls)

    def unused(self, *arguments: Any, **options: Any) -> None:
        raise NotImplementedError

    invoke = invoke_stream = ainvoke_stream = unused
    _parse_provider_response = _parse_provider_response_delta = unused


class Subject:
    async def open(self, setup: Setup) -> None:
        options, self.streams = {}, bool(setup.url)
        if setup.store:
            from agno.db.sqlite import AsyncSqliteDb, SqliteDb

            db = (AsyncSqliteDb if setup.variant == "async" else SqliteDb)(db_file=f"{setup.store}/store.db")
            options = {"db": db, "checkpoint": "tool-batch", "add_history_to_context": True}
        if setup.url:
            from agno.models.openai import OpenAIChat

            model = OpenAIChat(
                id=setup.model, base_url=setup.url, api_key="none", async_client=setup.client()
            )
        else:
            model = ScriptedModel()
        self.agent = Agent(id="bench", model=model, tools=list(TOOLS), telemetry=False, **options)

    async def run(self, thread: str, prompt: str) -> str:
        ids = {"session_id": thread, "run_id": f"{thread}-{prompt}"}
        if self.streams:
            return "".join([x.content or "" async for x in self.agent.arun(prompt, stream=True, **ids)])
        return (await self.agent.arun(prompt, **ids)).content

    async def resume(self, thread: str) -> str:
        return (await self.agent.acontinue_run(run_id=f"{thread}-{PROMPT}", session_id=thread)).content
