"""With the real default model, which is downloaded once (23 MB)."""

import shutil
import subprocess
import sys
import threading
from datetime import timedelta

import pytest

from stepwell import Agent, LongTermMemory, Runtime
from stepwell.errors import UsageError
from stepwell.kernel.format.memory import Page
from stepwell.memory import embeddings, embeddings_index, onnx_model, search
from stepwell.stores.protocol import Batch, NewThread
from stepwell.testing import call
from tests.support.agents import Script, store_with_set_clock

FACTS = {
    "a": "Allergic to peanuts.",
    "b": "Owns a blue Volvo car.",
    "c": "The invoice is due on Friday.",
    "d": "Prefers tea to coffee.",
}
VEHICLE = "which vehicle"


@pytest.fixture(autouse=True)
def _default_model(monkeypatch):
    monkeypatch.delenv(embeddings.MODEL_VARIABLE, raising=False)


@pytest.fixture
def store():
    return store_with_set_clock()


@pytest.fixture
async def runtime(store):
    async with Runtime(store=store) as runtime:
        yield runtime


@pytest.fixture
async def ann(runtime):
    for name, content in FACTS.items():
        await runtime.memory("ann").remember(name, content)
    return runtime.memory("ann")


@pytest.fixture
def embedded(monkeypatch):
    """Each text that is embedded, and the thread that did it."""
    embed, seen = embeddings.Embedder.embed, []

    def watched(self, text):
        seen.append((text, threading.current_thread()))
        return embed(self, text)

    monkeypatch.setattr(embeddings.Embedder, "embed", watched)
    return seen


async def found(memory, query=VEHICLE, limit=5):
    return [record.name for record in await memory.recall(query, limit, semantic=True)]


async def test_a_paraphrase_is_found_only_with_embeddings_and_alone(ann):
    for query, name in {VEHICLE: "b", "food intolerance": "a", "bill payment deadline": "c"}.items():
        assert await ann.recall(query) == []
        assert await found(ann, query) == [name]


@pytest.mark.parametrize(
    "query",
    ["quantum chromodynamics", "", " \x00", "\ud800", "🚗", '"(*', pytest.param("x " * 5000, id="long")],
)
async def test_unrelated_rows_do_not_fill_the_list(ann, query):
    await ann.remember("unreadable", "🙂")
    assert await found(ann, query) == []


async def test_what_both_searches_find_comes_first_and_once(ann):
    await ann.remember("vehicle", "Reference number 7731.")
    await ann.remember("both", "The vehicle is a truck.")
    names = await found(ann)
    assert (names[0], sorted(names[1:])) == ("both", ["b", "vehicle"])
    assert await found(ann, limit=1) == ["both"]


async def test_a_search_never_leaves_its_scope_or_its_store(ann, runtime):
    assert await found(ann) == ["b"]
    assert await found(runtime.memory("bob")) == []
    async with Runtime(store=":memory:") as other:
        for name in FACTS:
            await other.memory("ann").remember(name, "It rained in March.")
        assert await found(other.memory("ann")) == []


async def test_the_cache_follows_every_change(ann, store):
    assert await found(ann) == ["b"]
    await ann.remember("b", "It rained in March.")
    assert await found(ann) == []
    await ann.remember("e", "Drives a truck.", expires=timedelta(seconds=5))
    await ann.remember("f", "Drives a car.")
    assert sorted(await found(ann)) == ["e", "f"]
    store.clock.seconds += 5
    await ann.forget("f")
    assert await found(ann) == []
    await ann.clear()
    assert await found(ann) == []
    await ann.remember("g", "Drives a car.")
    assert await found(ann) == ["g"]


async def test_expired_rows_do_not_crowd_out_a_live_one(ann, store):
    for number in range(40):
        await ann.remember(f"old {number}", "which vehicle", expires=timedelta(seconds=5))
    assert "b" not in await found(ann)
    store.clock.seconds += 5
    assert await found(ann) == ["b"]


async def test_a_row_is_embedded_once_and_off_the_event_loop(ann, embedded):
    await found(ann)
    embeddings_index._cache.clear()  # As in another process.
    assert await found(ann) == ["b"]
    assert [text for text, _ in embedded] == [*FACTS.values(), VEHICLE, VEHICLE]
    assert threading.current_thread() not in {thread for _, thread in embedded}


@pytest.mark.parametrize("bound", ["MAX_EMBEDDED_ROWS", "MAX_EMBEDDED_CHARACTERS"])
async def test_a_backlog_is_caught_up_over_searches(runtime, embedded, monkeypatch, bound):
    monkeypatch.setattr(embeddings_index, bound, 25)
    memory = runtime.memory("ann")
    for number in range(30):
        await memory.remember(f"n{number}", "It rained.")
    await memory.remember("new", FACTS["b"])
    assert await found(memory, "Volvo") == ["new"]
    assert len(embedded) == 25 + 1
    assert await found(memory) == ["new"]


async def test_the_cache_is_bounded_and_keeps_a_large_scopes_newest(runtime, monkeypatch):
    monkeypatch.setattr(embeddings_index, "_BLOCK_ROWS", 2)
    monkeypatch.setattr(embeddings_index, "MAX_CACHED_VECTORS", 4)
    for scope in "xyz":
        for number in range(6):
            await runtime.memory(scope).remember(str(number), FACTS["b"])
        assert await found(runtime.memory(scope), limit=10) == ["5", "4", "3", "2"]
    assert sum(matrix.size for matrix, _ in embeddings_index._cache.values()) == 4


async def test_a_threads_pages_are_found_by_meaning_and_only_by_that_thread(runtime, store):
    pages = [("t", Page(turn, 0, 0, "user", text)) for turn, text in enumerate(FACTS.values())]
    await store.commit(Batch(new_threads=[NewThread("t", "n1"), NewThread("u", "n2")], pages=pages))
    await runtime.memory("t").remember("same name as the thread", "Drives a car.")
    assert await search.pages(store, "t", VEHICLE, 5, semantic=True) == [pages[1][1]]
    assert await search.pages(store, "u", VEHICLE, 5, semantic=True) == []


async def test_an_agent_recalls_by_meaning_at_the_start_and_with_its_tool(ann, store):
    model = Script(call("recall", query="food intolerance"), "Done.")
    await Agent(model, memory=LongTermMemory("ann"), semantic_search=True).run(VEHICLE, store=store)
    assert "Volvo" in model.requests[0].messages[0].text
    assert "peanuts" in model.told[0]


async def test_a_folder_can_hold_the_model(ann, tmp_path, monkeypatch):
    for names in (("tokenizer.json",), onnx_model.MODEL_FILES):
        shutil.copy(onnx_model.find(embeddings.DEFAULT_MODEL, names), tmp_path / names[-1])
    monkeypatch.setenv(embeddings.MODEL_VARIABLE, str(tmp_path))
    assert await found(ann) == ["b"]


async def test_a_model_that_cannot_be_loaded_is_an_error_with_a_remedy(ann, tmp_path, monkeypatch):
    monkeypatch.setenv(embeddings.MODEL_VARIABLE, str(tmp_path))
    with pytest.raises(UsageError, match=r"has no tokenizer\.json.*STEPWELL_EMBEDDING_MODEL"):
        await found(ann)


async def test_pinned_records_are_shown_even_if_the_embedding_model_cannot_be_loaded(
    ann, store, tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv(embeddings.MODEL_VARIABLE, str(tmp_path))
    await ann.remember("plan", "On the gold plan.", pinned=True)
    model = Script("Hello.")
    await Agent(model, memory=LongTermMemory("ann"), semantic_search=True).run("Hi", store=store)
    assert embeddings.MODEL_VARIABLE in caplog.text
    assert "gold plan" in model.requests[0].system


async def test_a_missing_extra_is_an_error_with_a_remedy(ann, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UsageError, match=r"pip install .*\[embeddings\]"):
        await found(ann)
    assert await ann.recall("Volvo")


def test_importing_stepwell_loads_nothing_of_the_extra():
    code = "import stepwell.cli.entry, sys; print({'numpy', 'onnxruntime', 'tokenizers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
