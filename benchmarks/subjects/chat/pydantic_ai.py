"""Pydantic AI with no durability. The program stores each turn's messages, so a run cannot be resumed."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pydantic_ai import Agent, ModelMessagesTypeAdapter
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.subjects.chat.script import INSTRUCTIONS, TOOLS, Chat, Deliver, History, sdk_client


@asynccontextmanager
async def chat(path: str, url: str, model: str) -> AsyncIterator[Chat]:
    async def turn(thread: str, run_id: str, prompt: str, deliver: Deliver) -> None:
        earlier = [x for row in history.load(thread) for x in ModelMessagesTypeAdapter.validate_json(row)]
        async with agent.run_stream(prompt, message_history=earlier) as result:
            # By default it would gather deltas for 100 ms.
            async for text in result.stream_text(delta=True, debounce_by=None):
                deliver(text)
        history.add(thread, result.new_messages_json())

    history = History(path)
    async with sdk_client(url) as client:
        provider = OpenAIProvider(openai_client=client)
        agent = Agent(OpenAIChatModel(model, provider=provider), instructions=INSTRUCTIONS, tools=TOOLS)
        yield Chat(turn, "thread")
