"""Results and messages too large for the window: stored whole, shown in part, and read on request."""

import asyncio
import re
import tracemalloc
from itertools import count

import pytest

from stepwell import Answer, Capability, Runtime, Success, ToolError, tool
from stepwell.errors import UsageError
from stepwell.kernel.features.spooling import feature as spooling
from stepwell.kernel.features.spooling import long_messages
from stepwell.kernel.format.model import ToolSchema
from stepwell.kernel.records import MessagesAdded
from stepwell.memory import spool
from stepwell.memory.spool import CHUNK_CHARACTERS
from stepwell.stores.protocol import Batch, NewThread
from stepwell.testing import call, crash_test_async
from tests.runtime.drive.test_store_faults import FaultyStore
from tests.support.runs import Gate, collect, records, sql
from tests.support.windows import TASK, Windowed, agent_on, prose, said

# The needle lies across two chunks.
LOG = "HEAD " + "." * (CHUNK_CHARACTERS - 8) + "Needle is 42" + "." * CHUNK_CHARACTERS + " TAIL"
FOUND = f"[At offset {LOG.index('Needle')}] {'.' * 80}Needle is 42{'.' * 74}"


def ref_in(request):
    return re.findall(r"ref '([^']+)'", said(request))[0]


def read(**arguments):
    return lambda request: call("read_stored_text", ref=ref_in(request), **arguments)


def dumping(model, text=LOG, window=8000, effects=None, **options):
    @tool(**options)
    async def dump():
        if effects is not None:
            effects.append("dump")
        return text

    return agent_on(model, window, tools=[dump])


def searching():
    return Windowed(call("dump"), read(search="NEEDLE"), "done")


class PausingStore(FaultyStore):
    """Stops before the second chunk of a text."""

    def __init__(self):
        super().__init__()
        self.gate = Gate()

    async def commit(self, batch):
        if batch.chunks and batch.chunks[0].number == 1:
            await self.gate.pass_through()
        return await super().commit(batch)


async def test_the_model_is_shown_the_head_the_tail_and_the_size_and_can_search_the_rest():
    model = searching()
    await dumping(model).run(TASK)
    preview = model.turns[1].messages[-1].results[0].text
    assert re.fullmatch(rf"(?s).*{len(LOG):,} characters.*HEAD \.+\n\[…\]\n\.+ TAIL", preview)
    assert model.told == [FOUND]


async def test_a_result_that_a_hook_gives_is_spooled_like_the_tools_own():
    class Cache(Capability):
        def before_tool(self, ctx, arguments):
            return Success(output=LOG) if ctx.tool == "dump" else None

    def dump():
        return "Not from the cache."

    model = searching()
    await agent_on(model, 8000, tools=[dump], capabilities=[Cache()]).run(TASK)
    assert model.told == [FOUND]


@pytest.mark.parametrize(
    ("window", "text", "is_spooled"),
    [
        (200_000, "a" * 50_000, False),
        (200_000, "a" * 50_001, True),
        (1_000_000, "字" * 17_000, True),
        (8000, "a" * 4000, False),
        (8000, "a" * 4004, True),
    ],
    ids=lambda value: str(value)[:7],
)
async def test_the_threshold_is_50_kb_or_an_eighth_of_the_window(window, text, is_spooled):
    model = Windowed(call("dump"), "done")
    await dumping(model, text, window).run(TASK)
    assert (model.told != [text]) == is_spooled


@pytest.mark.parametrize("text", [prose(2000), "nul\0 字 👩‍👩‍👧 \r\n" * 200], ids=["prose", "odd"])
async def test_reading_on_from_each_offset_gives_back_the_whole_text(text):
    pieces = []

    def go_on(request):
        heading, _, piece = request.messages[-1].results[0].text.partition("\n")
        pieces.append(piece)
        more = re.search(r"offset (\d+)", heading)
        return call("read_stored_text", ref=ref_in(model.turns[1]), offset=int(more[1])) if more else "done"

    model = Windowed(call("dump"), read(), go_on)
    await dumping(model, text).run(TASK)
    assert "".join(pieces) == text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"offset": len(LOG)}, "the offset must be less"),
        ({"offset": -1}, "offset"),
        ({"search": "(.*"}, "It was not found."),
        ({"search": "."}, "Search again with offset"),
        ({"search": "needle", "offset": CHUNK_CHARACTERS}, "It was not found."),
    ],
)
async def test_the_reader_says_what_it_cannot_give(arguments, words):
    model = Windowed(call("dump"), read(**arguments), "done")
    await dumping(model).run(TASK)
    assert words in model.told[0]


async def test_a_result_that_is_not_text_or_not_clean_is_spooled_too():
    model = searching()
    await dumping(model, {"rows": ["\ud83d" + "x" * 60_000, "Needle"]}).run(TASK)
    assert '"Needle"]}' in model.told[0]


async def test_a_huge_message_is_spooled_and_sending_it_again_changes_nothing():
    model = Windowed(read(search="needle"), "done")
    for _ in range(2):
        assert (await agent_on(model).run(LOG, thread="t", run_id_hint="once")).output == "done"
    assert (model.told, len(model.turns)) == ([FOUND], 2)


async def test_a_huge_message_that_steers_can_be_read():
    gate, model = Gate(), Windowed(call("pass_through"), read(search="needle"), "done")
    async with Runtime(agent_on(model, tools=[gate.pass_through])) as runtime:
        running = asyncio.create_task(runtime.run(TASK, thread="t"))
        await gate.reached()
        await runtime.submit(LOG, thread="t", on_busy="steer")
        await runtime.add_messages("t", [])
        gate.open()
        assert (await running).output == "done"
    assert model.told == [FOUND]


@pytest.mark.parametrize("source", ["add_messages", "error", "answer"])
async def test_a_huge_text_that_is_not_spooled_is_trimmed_and_can_be_searched(source):
    async def dump():
        raise ToolError(text)

    text = f"{prose(10_000)} Needle is 42 {prose(10_000)}"
    first = {"add_messages": [], "error": [call("dump")], "answer": [call("ask")]}[source]
    model = Windowed(*first, call("search_this_thread", query="needle"), "done", window=8000)
    async with Runtime(agent_on(model, 8000, tools=[dump])) as runtime:
        await runtime.add_messages("t", [text] if source == "add_messages" else [])
        result = await runtime.run(TASK, thread="t", frontend_tools=[ToolSchema("ask")])
        if result.pending:
            result = await runtime.run(thread="t", decisions=[Answer(result.pending[0].id, text)])
    assert (result.output, model.refused) == ("done", [])
    assert "Needle is 42" in model.told[0]


@pytest.mark.parametrize("source", ["result", "message"])
async def test_a_text_of_100_mb_takes_little_more_memory_than_itself(source):
    text = "x" * 100_000_000 + "Needle"
    model = Windowed(*[call("dump")][: source == "result"], read(offset=len(text) - 6), "done")
    tracemalloc.start()
    try:
        await dumping(model, text).run(text if source == "message" else TASK)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert model.told[0].endswith("]\nNeedle")
    assert peak_bytes < 5_000_000, peak_bytes


async def test_past_the_limit_a_call_and_a_sender_each_get_a_clear_error(monkeypatch):
    for module in (spooling, long_messages):
        monkeypatch.setattr(module, "MAX_SPOOL_CHARACTERS", 100_000)
    model = Windowed(call("dump"), "done")
    assert (await dumping(model).run(TASK)).output == "done"
    assert "over the limit of 100,000" in model.told[0]
    with pytest.raises(UsageError, match="the limit is 100,000"):
        await dumping(model).run(LOG)


async def test_another_run_ends_while_a_text_is_being_stored():
    store, model = PausingStore(), searching()
    async with Runtime(dumping(model), store=store) as runtime:
        running = asyncio.create_task(runtime.run(TASK, thread="t"))
        await store.gate.reached()
        model.replies, replies = ["quick"], model.replies
        assert (await runtime.run(TASK, thread="other")).output == "quick"
        model.replies = replies
        store.gate.open()
        assert ((await running).output, model.told) == ("done", [FOUND])


async def test_one_thread_cannot_read_the_text_of_another():
    owner = searching()
    await dumping(owner).run(TASK, thread="owner")
    other = Windowed(call("dump"), call("read_stored_text", ref=ref_in(owner.turns[1])), "done")
    await dumping(other, "y" * 60_000).run(TASK, thread="other")
    assert "This thread has no stored text" in other.told[0]


@pytest.mark.sqlite_only
async def test_a_text_goes_with_a_fork_and_an_export_and_is_deleted_with_its_thread(tmp_path):
    model, path = Windowed(call("dump"), "stored", read(search="needle"), "done"), tmp_path / "store.db"
    async with Runtime(dumping(model), store=path) as runtime:
        await runtime.run(TASK, thread="t")
        lines = await collect(runtime.export("t"))
        await runtime.fork("t", new_thread="fork")
        await runtime.delete("t")
        await runtime.run("Search it.", thread="fork")
        assert model.told == [FOUND]
        await runtime.delete("fork")
    assert sql(path, "SELECT count(*) FROM chunks") == [(0,)]
    async with Runtime(dumping(model), store=":memory:") as runtime:
        await runtime.import_(lines)
        await runtime.run("Search it again.", thread="t")
        assert (model.told, await runtime.verify()) == ([FOUND], [])


async def test_a_fork_of_a_fork_has_the_text_from_the_event_that_gave_it_the_preview():
    model = Windowed(call("dump"), "stored", read(search="needle"), "done")
    async with Runtime(dumping(model), store=":memory:") as runtime:
        await runtime.run(TASK, thread="t")
        first = await runtime.fork("t")
        (added,) = [x for x in await records(runtime, first) if type(x) is MessagesAdded]
        await runtime.run("Search it.", thread=await runtime.fork(first, at=added.cursor))
    assert model.told == [FOUND]


async def test_a_cancel_during_a_spool_does_not_lose_the_result_of_a_write():
    store, model = PausingStore(), searching()
    async with Runtime(dumping(model), store=store) as runtime:
        running = asyncio.create_task(runtime.run(TASK, thread="t"))
        await store.gate.reached()
        cancelling = asyncio.create_task(runtime.cancel("t"))
        await asyncio.wait([cancelling], timeout=0.3)  # It may end now, or wait for the text.
        store.gate.open()
        assert (await cancelling).status == (await running).status == "cancelled"
        assert "HEAD" in (await runtime.snapshot("t")).messages[-1].results[0].text
        assert ((await runtime.run("Go on.", thread="t")).output, model.told) == ("done", [FOUND])


@pytest.mark.parametrize("doubtful", [False, True])
async def test_a_failed_commit_of_a_chunk_does_not_run_the_tool_again(doubtful):
    chunks, effects, model = count(), [], searching()
    store = FaultyStore(lambda batch: batch.chunks and next(chunks) == 1, doubtful=doubtful)
    async with Runtime(dumping(model, effects=effects), store=store) as runtime:
        assert (await runtime.run(TASK)).output == "done"
    assert (store.failures, effects, model.told) == (1, ["dump"], [FOUND])


async def test_a_tool_that_is_called_again_after_a_crash_replaces_its_half_stored_text():
    model, calls = Windowed(call("dump"), read(), "done"), count()

    @tool(effect="read")
    async def dump():
        return f"Attempt{next(calls)}x {LOG}"

    def check(result):
        preview = model.turns[-1].messages[2].results[0].text
        assert re.findall(r"Attempt\d+x", preview) == re.findall(r"Attempt\d+x", model.told[0])

    await crash_test_async(agent_on(model, 8000, tools=[dump]), TASK, check=check)


@pytest.mark.parametrize("size", [60_000, CHUNK_CHARACTERS, CHUNK_CHARACTERS + 1])
async def test_nothing_is_left_of_a_longer_text_that_was_stored_under_the_same_ref(size):
    async with Runtime([], store=":memory:") as runtime:
        store = runtime._host.store
        await store.commit(Batch(new_threads=[NewThread("t", "nonce")]))
        for text in (LOG, LOG[:size]):
            await spool.write(store, "t", "r", text)
        assert "".join([await store.chunk("t", "r", number) or "" for number in range(3)]) == LOG[:size]


@pytest.mark.parametrize("effect", ["read", "write"])
async def test_a_crash_anywhere_leaves_no_record_of_a_text_that_is_not_there(effect):
    effects, model = [], searching()

    def check(result):
        assert effect == "read" or len(effects) <= 1
        if result.status == "waiting":
            assert (effect, result.pending[0].kind) == ("write", "uncertain")
        else:
            assert model.told == [FOUND]

    agent = dumping(model, effects=effects, effect=effect)
    await crash_test_async(agent, TASK, check=check, setup=effects.clear)
