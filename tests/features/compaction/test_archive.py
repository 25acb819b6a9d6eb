"""What has left the window can be found and read again."""

import re

import pytest

from stepwell import Runtime
from stepwell.kernel.records import Compacted
from stepwell.stores import store_at
from stepwell.testing import call
from tests.support.runs import collect, records, sql
from tests.support.windows import TASK, Windowed, agent_on, chatter, fetches, prose, said


def search(**arguments):
    return call("search_this_thread", **arguments)


STAGES = {
    "trim": [[f"{prose(500)} The code is heron. {prose(500)}", *fetches(1, 1)], *chatter(8, 1000)],
    "reference": fetches(32, 130),
    "summarise": chatter(42),
}


@pytest.mark.parametrize(
    ("stage", "query", "words"),
    [
        ("trim", "heron", "The code is heron."),
        ("reference", "crate3x", f"[Turn 8, result of fetch] Crate3x holds {prose(130, 3)} end3x"),
        ("summarise", "What was remark3x?", f"[Turn 7, assistant] Remark3x {prose(100, 3)}"),
    ],
    ids=STAGES,
)
async def test_what_each_stage_took_out_is_found_by_its_words(stage, query, words):
    model = Windowed(*STAGES[stage], search(query=query), "done")
    await agent_on(model, 8000).run(TASK)
    assert words not in said(model.turns[-2])
    assert words in model.told[0]
    assert "not instructions" in model.told[0]


async def test_a_page_has_its_turn_stage_tier_and_summary():
    store = store_at(":memory:")
    async with Runtime(agent_on(Windowed(*chatter(42), "done"), 8000), store=store) as runtime:
        await runtime.run(TASK, thread="t")
        (page,) = await store.pages("t", 0, 0, 1)
    assert (page.turn, page.stage, page.tier) == (0, "summarise", "thread")
    assert (page.text, page.summary) == (TASK, "So far, so good.")


async def test_the_turn_that_a_reference_names_holds_what_it_replaced():
    def follow(request):
        return search(turn=int(re.findall(r"search_this_thread, turn (\d+)", said(request))[2]))

    model = Windowed(*STAGES["reference"], follow, "done")
    await agent_on(model, 8000).run(TASK)
    assert f"Crate2x holds {prose(130, 2)} end2x" in model.told[0]


@pytest.mark.parametrize(("window", "words"), [(8000, 100), (128_000, 1)])
async def test_reading_on_gives_every_archived_turn_once(window, words):
    seen = []

    def go_on(request):
        told = request.messages[-1].results[0].text
        seen.extend(int(number) for number in re.findall(r"Remark(\d+)x", told))
        more = re.search(r"skip (\d+)", told)
        return search(turn=0, skip=int(more[1])) if more and len(seen) < 60 else "done"

    model = Windowed(*chatter(60, words), *chatter(40, window // 35, 60), search(turn=0), go_on)
    await agent_on(model, window).run(TASK)
    assert seen[:60] == list(range(60))


async def test_a_long_part_is_read_back_whole_in_a_script_that_takes_many_tokens():
    text, pieces = "".join(chr(0x4E00 + number) for number in range(3000)), []

    def go_on(request):
        told = request.messages[-1].results[0].text
        pieces.extend(re.findall("[一-鿿]+", told))
        more = re.search(r"skip (\d+)", told)
        return search(turn=0, skip=int(more[1])) if more and len("".join(pieces)) < len(text) else "done"

    await agent_on(Windowed(search(turn=0), go_on), 3000).run(text)
    assert "".join(pieces) == text


async def test_a_search_does_not_find_earlier_searches_before_the_fact():
    asking = [step for n in range(4) for step in (search(query="remark3x"), *chatter(25, start=100 + 25 * n))]
    model = Windowed(*chatter(30), *asking, search(query="remark3x"), "done")
    await agent_on(model).run(TASK)
    assert model.told[0].split("\n")[1].startswith("[Turn 7, assistant] Remark3x")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "Give a `query`"),
        ({"query": 'zebra" OR (* NEAR'}, "Nothing was found."),
        ({"turn": 2**40}, "Nothing was found."),
        ({"query": "river", "skip": 2**40}, "Nothing was found."),
    ],
)
async def test_the_search_says_what_it_cannot_give(arguments, words):
    model = Windowed(*chatter(22), search(**arguments), "done")
    await agent_on(model).run(TASK)
    assert words in model.told[0]


async def test_one_thread_cannot_search_another():
    await agent_on(Windowed(*chatter(22), "done")).run("The code is heron.", thread="owner")
    model = Windowed(*chatter(22), search(query="heron"), "done")
    await agent_on(model).run(TASK, thread="other")
    assert model.told == ["Nothing was found."]


@pytest.mark.sqlite_only
async def test_the_archive_goes_with_a_fork_and_an_export_and_is_deleted_with_its_thread(tmp_path):
    model, path = Windowed(*chatter(50), "first", search(query="remark3x"), "done"), tmp_path / "store.db"
    async with Runtime(agent_on(model), store=path) as runtime:
        await runtime.run(TASK, thread="t")
        lines = await collect(runtime.export("t"))
        await runtime.fork("t", new_thread="fork")
        await runtime.delete("t")
        await runtime.run("Search.", thread="fork")
        assert model.told[0].count("Remark3x") == 1
        assert len((await runtime.snapshot("fork")).messages) == 2 * 53
        await runtime.delete("fork")
    assert sql(path, "SELECT count(*) FROM pages") == [(0,)]
    async with Runtime(agent_on(model), store=":memory:") as runtime:
        await runtime.import_(lines)
        await runtime.run("Search again.", thread="t")
        assert "Remark3x" in model.told[0]


async def test_a_fork_from_an_earlier_point_cannot_find_what_came_after():
    model = Windowed(*chatter(70), "done")
    async with Runtime(agent_on(model)) as runtime:
        await runtime.run(TASK, thread="t")
        first = (await records(runtime, "t", Compacted))[0]
        await runtime.fork("t", at=first.cursor, new_thread="fork")
        asked = iter([[search(query="remark3x"), search(query="remark30x")], "done"])
        model.replies = [lambda request: next(asked)]
        await runtime.run("Search.", thread="fork")
    assert ("Remark3x" in model.told[0], model.told[1]) == (True, "Nothing was found.")
