"""Stepwell through its public API, with default settings. Every tool is a `write`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from benchmarks.subjects.chat.script import INSTRUCTIONS, TOOLS, Chat, Deliver
from stepwell import Agent, Runtime
from stepwell.events import TextDelta
from stepwell.models import ChatCompletionsModel


def agent_for(url: str, model: str) -> Agent:
    return Agent(
        ChatCompletionsModel(model, base_url=url), name="chat", instructions=INSTRUCTIONS, tools=TOOLS
    )


@asynccontextmanager
async def chat(path: str, url: str, model: str) -> AsyncIterator[Chat]:
    async def turn(thread: str, run_id: str, prompt: str, deliver: Deliver) -> None:
        async for event in runtime.stream(prompt, thread=thread):
            if isinstance(event, TextDelta):
                deliver(event.text)

    async with Runtime(agent_for(url, model), store=path) as runtime:
        yield Chat(turn)
