"""The results of calls where a guard checks them.

The journal may hold a result before its verdict. The model is asked only once every result of the step has
had one, so that is when they are shown, as the model reads them.
"""

import dataclasses
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from typing import Any

from msgspec.structs import replace

from stepwell.api.agent import AgentSpec
from stepwell.api.team import heirs, roster
from stepwell.kernel import records as r
from stepwell.runtime.queries import ThreadView
from stepwell.runtime.queries.reader import Queries
from stepwell.runtime.streams.child_events import Event
from stepwell.runtime.streams.presentation import updates as u
from stepwell.runtime.streams.presentation.presenter import Presenter

UNCHECKED = "The result is not shown until it has been checked."
_RECORDS_AT_ONCE = 32


def agents_with_them(agents: Iterable[AgentSpec[Any]]) -> set[str]:
    """The names of those that have such a guard, are below one, or can hand their thread over to one.

    A workflow's answer is the result of a node, so a check of that answer counts.
    """
    agents = list(agents)
    guarded = roster(
        agent
        for agent in agents
        if any("on_result" in x.hooks or (agent.graph and "on_answer" in x.hooks) for x in agent.capabilities)
    )
    return {agent.name for agent in agents if not heirs([agent]).isdisjoint(guarded)}


async def present(
    presenter: Presenter, events: AsyncGenerator[Event, None]
) -> AsyncGenerator[u.Update, None]:
    """`presenter.stream`, with each result held back until its verdict."""
    held: dict[str, u.CallResult] = {}
    async with aclosing(events):
        async for event in events:
            match event:
                case r.HooksRan(result=result) if result and event.call_id in held:
                    held[event.call_id] = dataclasses.replace(
                        _with_text(held[event.call_id], result.text),
                        status="error" if result.is_error else "done",
                    )
                case r.ModelRequested() | r.RunEnded():
                    for each in held.values():
                        yield each if isinstance(event, r.ModelRequested) else _with_text(each, UNCHECKED)
                    held = {}
            for update in presenter.updates(event):
                if isinstance(update, u.CallResult) and update.status == "done":
                    held[update.call_id] = update
                else:
                    yield update


def _with_text(result: u.CallResult, text: str) -> u.CallResult:
    return dataclasses.replace(result, text=text, output=None, files=())


async def passed(queries: Queries, view: ThreadView, asked: r.ModelRequested) -> list[r.CallEnded]:
    """The results that the model reads for the first time in this request."""
    results: dict[str, r.CallEnded] = {}
    for record in await _step_before(queries, view, asked.cursor):
        match record:
            case r.CallEnded(status="done"):
                results[record.call_id] = replace(record, exports={})
            case r.HooksRan(result=result) if result and record.call_id in results:
                results[record.call_id] = replace(
                    results[record.call_id],
                    text=result.text,
                    images=(),
                    status="error" if result.is_error else "done",
                )
    return list(results.values())


async def _step_before(queries: Queries, view: ThreadView, cursor: str | None) -> list[r.Record]:
    """It stops at a rewind too, since what that dropped may never have been checked."""
    found: list[r.Record] = []
    while records := (await queries.page(view, None, cursor, _RECORDS_AT_ONCE)).records:
        for record in reversed(records):
            if isinstance(record, r.ModelRequested | r.Rewound):
                return found[::-1]
            found.append(record)
        cursor = records[0].cursor
    return found[::-1]
