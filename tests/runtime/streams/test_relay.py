"""On Postgres, a client follows a run in another runtime as if it ran in its own. The models are scripted."""

import asyncio
from contextlib import aclosing

import pytest

from stepwell import Agent, Context, Runtime
from stepwell.events import TextDelta, ToolProgress
from stepwell.kernel.format.codec import encode
from stepwell.kernel.format.validation import MAX_ID_CHARACTERS
from stepwell.models import Delta
from stepwell.runtime.drive import relay
from stepwell.runtime.streams.events import ReasoningDelta, of_thread
from stepwell.stores import store_at
from stepwell.stores.postgres.hints import Notifications
from stepwell.stores.protocol import MAX_HINT_BYTES
from stepwell.testing import ScriptedModel, call
from tests.support.runs import PATIENCE_SECONDS, Gate, collect, until, working

ODD = "nul \0 line\n'\\ 界😀 " * 2000


class Halting(ScriptedModel):
    """Streams its reply up to the `|`, and the rest once the gate opens."""

    def __init__(self, text):
        super().__init__([text.replace("|", "")])
        self.gate, self.halves = Gate(), text.split("|")

    async def respond(self, request, on_text):
        on_text(self.halves[0])
        await self.gate.pass_through()
        on_text(self.halves[1])
        return await super().respond(request, lambda *_, **__: None)


@pytest.fixture
def pair(postgres, monkeypatch):
    """A front that does not poll while hints arrive, and a worker."""
    monkeypatch.setattr(relay, "HINTED_POLL_SECONDS", 999)
    url = postgres.new_store()

    async def follow(agent, read):
        async with Runtime(store=url) as front, Runtime(agent, store=url) as worker, working(worker):
            await until(lambda: store_at(url).hints.is_live)
            run_id = await front.submit("Go.", agent=agent.name)
            return await asyncio.wait_for(read(front, run_id), PATIENCE_SECONDS)

    return follow


async def text_until(stream, length):
    text = ""
    while len(text) < length:
        if isinstance(event := await anext(stream), TextDelta):
            assert event.offset == len(text)
            text += event.text
    return text


async def test_reasoning_reaches_a_reader_in_another_runtime_while_the_model_still_runs(pair):
    class Thinking(Halting):
        async def respond(self, request, on_text):
            on_text(Delta("Let me see.", "reasoning"))
            return await super().respond(request, on_text)

    async def read(front, run_id):
        await model.gate.reached()
        (thread,) = await front.threads()
        async with aclosing(
            of_thread(front._host, await front._store.view(thread.id), 0, reasoning=True)
        ) as stream:
            thought = await anext(event async for event in stream if isinstance(event, ReasoningDelta))
        model.gate.open()
        return thought.text

    model = Thinking("Hello|.")
    assert await pair(Agent(model, name="a"), read) == "Let me see."


async def test_each_late_subscriber_gets_the_text_so_far_while_the_model_still_runs(pair):
    model = Halting(f"{ODD}|end")

    async def read(front, run_id):
        await model.gate.reached()
        streams = [front.follow(run_id) for _ in range(2)]
        assert [await text_until(stream, len(ODD)) for stream in streams] == [ODD, ODD]
        model.gate.open()
        return [await collect(stream) for stream in streams]

    for events in await pair(Agent(model, name="a"), read):
        assert "".join(event.text for event in events if isinstance(event, TextDelta)) == "end"
        assert events[-1].output == f"{ODD}end"


async def test_the_next_run_does_not_start_with_the_text_of_the_last(pair):
    model = Halting("first|!")

    async def read(front, run_id):
        await text_until(stream := front.follow(run_id), 5)
        model.gate.open()
        thread = (await collect(stream))[-1].thread
        await front.delete(thread)
        model.halves, model.gate = ["other", "!"], Gate()
        async with aclosing(front.follow(await front.submit("Go.", agent="a", thread=thread))) as stream:
            return await text_until(stream, 5)

    assert await pair(Agent(model, name="a"), read) == "other"


async def test_text_that_was_lost_on_the_way_is_asked_for_again(pair, monkeypatch):
    model, send, lost = Halting(f"{ODD}|end"), Notifications.send, []

    def lossy(self, sender, hints):
        hints = list(hints)
        if not lost and (texts := [hint for hint in hints if b'"offset"' in hint]):
            lost.append(hints.pop(hints.index(texts[1])))
        return send(self, sender, hints)

    monkeypatch.setattr(Notifications, "send", lossy)

    async def read(front, run_id):
        text = await text_until(stream := front.follow(run_id), len(ODD))
        await stream.aclose()
        return text

    assert (await pair(Agent(model, name="a"), read), len(lost)) == (ODD, 1)


async def test_with_every_hint_lost_the_events_still_come_whole(pair, monkeypatch):
    monkeypatch.setattr(relay, "HINTED_POLL_SECONDS", 0.05)
    monkeypatch.setattr(Notifications, "send", lambda *_: asyncio.sleep(0))
    agent = Agent(ScriptedModel(["It has shipped."], latency=0.2), name="a")
    events = await pair(agent, lambda front, run_id: collect(front.follow(run_id)))
    assert (
        "".join(x.text for x in events if isinstance(x, TextDelta)) == events[-1].output == "It has shipped."
    )


async def test_a_tools_progress_reaches_the_other_side(pair):
    seen = asyncio.Event()

    async def pack(ctx: Context):
        while not seen.is_set():
            ctx.progress("packing")
            await asyncio.sleep(0.02)

    async def read(front, run_id):
        async for event in front.follow(run_id):
            if isinstance(event, ToolProgress) and event.message == "packing":
                seen.set()
        return event.output

    assert (
        await pair(Agent(ScriptedModel([call("pack"), "Packed."]), name="a", tools=[pack]), read) == "Packed."
    )


def test_the_longest_hints_fit_in_a_notification():
    name, text = "😀" * MAX_ID_CHARACTERS, "\0" * relay._PIECE_CHARACTERS
    hints = [
        relay.Text(name, name[:40], name, 10**9, 10**9, True, 10**9, text),
        relay.Progressed(name, name[:40], 10**9, ToolProgress(name, name, text)),
    ]
    assert max(len(encode(hint)) for hint in hints) <= MAX_HINT_BYTES
