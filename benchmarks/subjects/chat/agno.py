"""Agno with `SqliteDb` and `checkpoint="tool-batch"`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai import OpenAIChat

from benchmarks.subjects.chat.script import EARLIER_TURNS, INSTRUCTIONS, TOOLS, Chat, Deliver, sdk_client


@asynccontextmanager
async def chat(path: str, url: str, model: str) -> AsyncIterator[Chat]:
    async def turn(thread: str, run_id: str, prompt: str, deliver: Deliver) -> None:
        async for event in agent.arun(prompt, stream=True, session_id=thread, run_id=run_id):
            if event.content:
                deliver(event.content)

    async with sdk_client(url) as client:
        agent = Agent(
            id="chat",
            model=OpenAIChat(id=model, base_url=url, api_key="none", async_client=client),
            instructions=INSTRUCTIONS,
            tools=list(TOOLS),
            db=SqliteDb(db_file=path),
            checkpoint="tool-batch",
            add_history_to_context=True,
            num_history_runs=EARLIER_TURNS,
            telemetry=False,
        )
        yield Chat(turn, "session_id")
