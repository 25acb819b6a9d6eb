"""LangGraph's `create_agent`, with a `DeltaChannel`, `AsyncSqliteSaver` and `durability="sync"`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from langchain.agents import AgentState, create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from openai import DefaultAioHttpClient

from benchmarks.subjects.chat.script import INSTRUCTIONS, TOOLS, Chat, Deliver
from benchmarks.subjects.langgraph import CHANNELS


class State(AgentState):
    messages: Annotated[list, CHANNELS["delta"]]


@asynccontextmanager
async def chat(path: str, url: str, model: str) -> AsyncIterator[Chat]:
    async def turn(thread: str, run_id: str, prompt: str, deliver: Deliver) -> None:
        given, config = {"messages": [("user", prompt)]}, {"configurable": {"thread_id": thread}}
        async for message, _ in agent.astream(given, config, stream_mode="messages", durability="sync"):
            if message.type == "AIMessageChunk" and message.content:
                deliver(message.content)

    async with DefaultAioHttpClient() as transport, AsyncSqliteSaver.from_conn_string(path) as saver:
        client = ChatOpenAI(model=model, base_url=url, api_key="none", http_async_client=transport)
        agent = create_agent(
            client, TOOLS, system_prompt=INSTRUCTIONS, checkpointer=saver, state_schema=State
        )
        yield Chat(turn, "thread_id")
