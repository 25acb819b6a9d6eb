"""LangGraph with `durability="sync"`, on `AsyncSqliteSaver`, `AsyncPostgresSaver` or no checkpointer.

A variant is a graph and a channel for its messages, such as `agent-delta`. The graph is `agent`
(`create_agent`) or `graph` (two nodes, built by hand). The channel is `delta` or `list`: neither
checkpointer can store a `TranscriptChannel`.
"""

from collections.abc import Sequence
from itertools import cycle
from typing import Annotated, Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.channels import DeltaChannel
from langgraph.graph import START, StateGraph
from langgraph.graph.message import _messages_delta_reducer, add_messages
from langgraph.prebuilt import ToolNode, tools_condition

from benchmarks.subjects.script import ANSWER, MAX_STEPS, TOOLS, History, Setup, model_turn

DEFAULT = "agent-delta"
CHANNELS = {"delta": DeltaChannel(_messages_delta_reducer), "list": add_messages}
POOL_CONNECTIONS = 8
"""As many as Stepwell opens by default."""


def history(messages: Sequence[Any]) -> History:
    for message in reversed(messages):
        if message.type == "tool":
            yield "result", message.tool_call_id
        elif message.type == "ai":
            yield from (("call", call["id"]) for call in message.tool_calls)


class ScriptedModel(BaseChatModel):
    _llm_type = property(lambda self: "scripted")

    def bind_tools(self, tools: Any, **options: Any) -> BaseChatModel:
        return self

    def _generate(self, *arguments: Any, **options: Any) -> ChatResult:
        raise NotImplementedError

    async def _agenerate(self, messages: Sequence[Any], *arguments: Any, **options: Any) -> ChatResult:
        calls = [
            {"id": i, "name": name, "args": args} for i, name, args in await model_turn(history(messages))
        ]
        message = AIMessage("" if calls else ANSWER, tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=message)])


async def open_savers(store: str) -> list[Any]:
    if not store.startswith("postgresql:"):
        import aiosqlite
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        return [AsyncSqliteSaver(await aiosqlite.connect(f"{store}/store.db"))]
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from psycopg.rows import dict_row
    from psycopg_pool import AsyncConnectionPool

    address, schema = store.split("?schema=")
    options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    options["options"] = f"-c search_path={schema}"
    pool = AsyncConnectionPool(address, kwargs=options, min_size=POOL_CONNECTIONS, open=False)
    await pool.open(wait=True)
    async with pool.connection() as connection:
        await connection.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
    # A saver holds a lock around every query, so one alone would use one connection at a time.
    savers = [AsyncPostgresSaver(pool) for _ in range(POOL_CONNECTIONS)]
    await savers[0].setup()
    return savers


def prebuilt(model: BaseChatModel, channel: Any, saver: Any) -> Any:
    from langchain.agents import AgentState, create_agent

    class State(AgentState):
        messages: Annotated[list, channel]

    return create_agent(model, TOOLS, checkpointer=saver, state_schema=State)


def hand_built(model: BaseChatModel, channel: Any, saver: Any) -> Any:
    bound = model.bind_tools(TOOLS)

    class State(TypedDict):
        messages: Annotated[list, channel]

    async def ask(state: State) -> State:
        return {"messages": [await bound.ainvoke(state["messages"])]}

    async def route(state: State) -> str:  # A sync one would be sent to a thread.
        return tools_condition(state)

    graph = StateGraph(State).add_node(ask).add_node("tools", ToolNode(TOOLS))
    graph.add_edge(START, "ask").add_conditional_edges("ask", route).add_edge("tools", "ask")
    return graph.compile(saver)


class Subject:
    async def open(self, setup: Setup) -> None:
        if setup.url:
            from langchain_openai import ChatOpenAI

            model = ChatOpenAI(
                model=setup.model,
                base_url=setup.url,
                api_key="none",
                streaming=True,
                http_async_client=setup.transport(),
            )
        else:
            model = ScriptedModel()
        kind, channel = (setup.variant or DEFAULT).split("-")
        build = {"agent": prebuilt, "graph": hand_built}[kind]
        savers = await open_savers(setup.store) if setup.store else [None]
        self.graphs = cycle([build(model, CHANNELS[channel], saver) for saver in savers])
        self.options = {"durability": "sync"} if setup.store else {}

    async def _invoke(self, thread: str, value: object) -> str:
        config = {"configurable": {"thread_id": thread}, "recursion_limit": MAX_STEPS}
        return (await next(self.graphs).ainvoke(value, config, **self.options))["messages"][-1].content

    async def run(self, thread: str, prompt: str) -> str:
        return await self._invoke(thread, {"messages": [{"role": "user", "content": prompt}]})

    async def resume(self, thread: str) -> str:
        return await self._invoke(thread, None)
