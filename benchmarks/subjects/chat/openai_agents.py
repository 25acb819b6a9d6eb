"""The OpenAI Agents SDK with a `SQLiteSession`, which stores history and cannot resume a run."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from agents import Agent, OpenAIChatCompletionsModel, Runner, SQLiteSession, function_tool

from benchmarks.subjects.chat.script import INSTRUCTIONS, TOOLS, Chat, Deliver, sdk_client


@asynccontextmanager
async def chat(path: str, url: str, model: str) -> AsyncIterator[Chat]:
    async def turn(thread: str, run_id: str, prompt: str, deliver: Deliver) -> None:
        with closing(SQLiteSession(thread, path)) as session:
            async for event in Runner.run_streamed(agent, prompt, session=session).stream_events():
                if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                    deliver(event.data.delta)

    async with sdk_client(url) as client:
        tools = [function_tool(function) for function in TOOLS]
        agent = Agent(
            "chat", instructions=INSTRUCTIONS, model=OpenAIChatCompletionsModel(model, client), tools=tools
        )
        yield Chat(turn, "session_id")
