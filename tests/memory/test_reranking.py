"""A reranker orders what a search finds, and a search goes on without one that fails."""

import asyncio
import shutil
import sys
import threading

import onnx
import pytest

from stepwell import Agent, CrossEncoder, LongTermMemory, Runtime
from stepwell.errors import UsageError
from stepwell.memory import embeddings, onnx_model, reranking
from stepwell.stores import store_at
from stepwell.testing import call
from tests.support.agents import Script
from tests.support.windows import TASK, Windowed, agent_on, chatter

FACTS = {"a": "Tea, tea.", "b": "Drinks tea daily.", "c": "Once said that the best tea is the green kind."}


@pytest.fixture
def store():
    return store_at(":memory:")


@pytest.fixture
async def ann(store):
    async with Runtime(store=store) as runtime:
        for name, content in FACTS.items():
            await runtime.memory("ann").remember(name, content)
        yield runtime.memory("ann")


def longest(query, texts):
    return [len(text) for text in texts]


async def longest_later(query, texts):
    await asyncio.sleep(0)
    return longest(query, texts)


async def found(memory, reranker, limit=5):
    return "".join(record.name for record in await memory.recall("tea", limit, reranker=reranker))


@pytest.mark.parametrize("reranker", [longest, longest_later, lambda *given: longest_later(*given)])
async def test_a_record_from_beyond_the_limit_can_come_first(ann, reranker):
    assert await found(ann, None) == "abc"
    assert await found(ann, reranker, limit=1) == "c"


async def test_it_sees_the_first_rows_with_their_names_off_the_loop_and_a_tie_keeps_the_order(
    ann, monkeypatch
):
    monkeypatch.setattr(reranking, "RERANKED_ROWS", 2)
    seen = []

    def indifferent(query, texts):
        seen.append((query, texts, threading.current_thread() is threading.main_thread()))
        yield from (0, 0)

    assert await found(ann, indifferent) == "abc"
    assert seen == [("tea", ["a: Tea, tea.", "b: Drinks tea daily."], False)]
    assert await found(ann, longest) == "bac"


async def test_an_agent_uses_it_at_the_start_and_in_its_tool(ann, store):
    model = Script(call("recall", query="tea", limit=1), "Done.")
    await Agent(model, memory=LongTermMemory("ann", recall=1), reranker=longest).run("tea", store=store)
    for shown in (model.requests[0].messages[0].text, model.told[0]):
        assert FACTS["c"] in shown and FACTS["a"] not in shown


async def test_a_search_of_the_threads_past_uses_it():
    def favouring(word):
        return lambda query, texts: [word in text for text in texts]

    for word in ("Remark2x", "Remark3x"):
        model = Windowed(*chatter(42), call("search_this_thread", query="remark2x remark3x"), "done")
        await agent_on(model, 8000, reranker=favouring(word)).run(TASK)
        assert word in model.told[0].split("\n")[1]


async def cancelled_inside(query, texts):
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    ("reranker", "cause"),
    [
        (lambda query, texts: 1 / 0, "ZeroDivisionError"),
        (lambda query, texts: sys.exit(), "SystemExit"),
        (cancelled_inside, "CancelledError"),
        (lambda query, texts: None, "TypeError"),
        (lambda query, texts: texts, "could not convert"),
        (lambda query, texts: [1], "each of the 3 texts"),
        (lambda query, texts: [1, float("nan"), 3], "each of the 3 texts"),
    ],
)
async def test_a_run_goes_on_with_the_searchs_own_order_if_it_fails(ann, store, caplog, reranker, cause):
    model = Script("Done.")
    await Agent(model, memory=LongTermMemory("ann", recall=1), reranker=reranker).run("tea", store=store)
    assert FACTS["a"] in model.requests[0].messages[0].text
    assert cause in caplog.text


async def test_one_that_hangs_is_left_behind(ann, monkeypatch, caplog):
    monkeypatch.setattr(reranking, "TIMEOUT_SECONDS", 0.01)
    release = threading.Event()
    assert await found(ann, lambda query, texts: release.wait()) == "abc"
    release.set()
    assert await found(ann, lambda query, texts: asyncio.Event().wait()) == "abc"
    assert caplog.text.count("it took more than 0.01 seconds") == 2


async def test_a_cancel_of_the_search_is_not_taken_for_a_failure(ann):
    entered = asyncio.Event()

    async def waiting(query, texts):
        entered.set()
        await asyncio.Event().wait()

    search = asyncio.create_task(found(ann, waiting))
    await entered.wait()
    search.cancel()
    with pytest.raises(asyncio.CancelledError):
        await search


@pytest.mark.parametrize("reranker", [True, "a-model", CrossEncoder, lambda texts: texts])
async def test_what_is_no_reranker_is_refused(ann, reranker):
    with pytest.raises(UsageError, match="query and a list of texts"):
        Agent(Script(), reranker=reranker)
    with pytest.raises(UsageError, match="query and a list of texts"):
        await found(ann, reranker)


@pytest.fixture
def counting_model(tmp_path):
    """A real tokenizer, and a model whose score is the number of tokens in the second text of a pair."""
    shutil.copy(onnx_model.find(embeddings.DEFAULT_MODEL, ("tokenizer.json",)), tmp_path)
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        counting (int64[1, N] input_ids, int64[1, N] token_type_ids) => (float[1, 1] logits) {
            count = ReduceSum(token_type_ids)
            logits = Cast<to = 1>(count)
        }""")
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path


async def test_a_cross_encoder_scores_the_start_of_each_text_as_a_pair_with_the_query(ann, counting_model):
    encoder = CrossEncoder(counting_model)
    # The text is followed by one separator, and the query has one token and two more around it.
    assert encoder("tea", ["green tea", "", "tea " * 999]) == [3, 1, onnx_model.MAX_TOKENS - 3]
    assert len(encoder("tea " * 999, ["\ud800"])) == 1
    assert await found(ann, encoder) == "cab"


def test_a_model_that_cannot_be_used_is_refused_at_once(tmp_path, monkeypatch):
    with pytest.raises(UsageError, match=r"has no tokenizer\.json"):
        CrossEncoder(tmp_path)
    with pytest.raises(UsageError, match="a cross-encoder gives one"):
        CrossEncoder(embeddings.DEFAULT_MODEL)
    monkeypatch.setitem(sys.modules, onnx_model.__name__, None)
    with pytest.raises(UsageError, match="`embeddings` extra"):
        CrossEncoder()
