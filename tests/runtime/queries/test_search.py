"""Threads are found by what every reader is shown of them, and by nothing else."""

import shutil

import pytest

from stepwell import Agent, Message, Runtime, Workflow, tool
from stepwell.errors import UsageError
from stepwell.guards import Guard, Rewrite, TryAgain
from stepwell.runtime.edge import EdgeRuntime
from stepwell.stores.sql import said, said_blocks, store
from stepwell.stores.terms import hash_of
from stepwell.testing import ScriptedModel, call
from tests.fixtures.make_store import STORE
from tests.server.shop import Parrot
from tests.support.runs import collect, sql

parrot = Agent(Parrot(), name="parrot")


async def execute(runtime, statement):
    return await runtime._store._database.write(lambda db: db.execute(statement).rowcount, sync=False)


async def found(runtime, search, **where):
    return [info.id for info in await runtime.threads(search=search, **where)]


async def excerpt(runtime, search):
    return (await runtime.threads(search=search))[0].excerpt


@pytest.mark.each_store
async def test_requests_and_accepted_answers_are_found_and_nothing_that_is_held_back(path, monkeypatch):
    @tool(effect="read")
    def look():
        return "toolword"

    def check(answer):
        return TryAgain("noticeword") if "heldword" in answer else Rewrite("Your parcels have shipped.")

    model = ScriptedModel([call("look"), "heldword", "draftword"])
    agent = Agent(model, tools=[look], instructions="promptword", capabilities=[Guard(check, on="answer")])
    flow = Workflow("flow")
    flow.returns({"note": "first\nsecond"})
    async with Runtime([agent, parrot, flow], store=path) as runtime:
        await runtime.run("Where is order A-77, in Tromsø?", thread="t", owner="ann")
        await runtime.run("Order B-12", thread="u", agent="parrot")
        await runtime.run({"city": "Bergen"}, thread="w", agent="flow")
        assert await runtime._store.unindexed(None, 0, 10) == []
        await runtime.fork("t", new_thread="fork")
        for block_bytes in (10_000, 1):  # Then each message has a block.
            monkeypatch.setattr(said, "_BLOCK_BYTES", block_bytes)
            assert await found(runtime, "ORDERS") == ["fork", "u", "t"]
            assert await found(runtime, "order", owner="ann", status="completed") == ["t"]
            assert await found(runtime, "a77 tromso") == ["fork", "t"]
            assert await found(runtime, "parcel ship") == ["t"]
            assert await found(runtime, "bergen") == await found(runtime, "second") == ["w"]
            assert await excerpt(runtime, "parcel") == "Your parcels have shipped."
            assert await excerpt(runtime, "tromso") == "Where is order A-77, in Tromsø?"
            assert "Bergen" in await excerpt(runtime, "bergen") and "first" in await excerpt(
                runtime, "second"
            )
            for words in ("toolword", "heldword", "draftword", "noticeword", "promptword", "order parcel"):
                assert await found(runtime, words) == []
        for wrong in ("", "?!", "x" * 201, 5):
            with pytest.raises(UsageError, match="Cannot search"):
                await runtime.threads(search=wrong)
        assert await runtime.verify() == []


@pytest.mark.each_store
async def test_what_is_rewritten_refused_taken_back_or_deleted_is_forgotten(path):
    def check(text):
        return "forbidden" not in text and Rewrite(text.replace("4111", "hookword"))

    agent = Agent(ScriptedModel(["reply", "Noted.", "Regretted."]), capabilities=[Guard(check, on="input")])
    async with EdgeRuntime(agent, store=path) as runtime:
        await runtime.add_messages("t", ["history", Message.assistant("reply")], owner="ann")
        await runtime.run("card 4111", thread="t")
        await runtime.run("forbidden", thread="t")
        slip = await runtime.run("slip", thread="t")
        assert await found(runtime, "slip") == await found(runtime, "regretted") == ["t"]
        await runtime.rewind("t", slip.run_id)
        lines = await collect(runtime.export("t"))
        for _ in range(2):
            for kept in ("history", "reply", "card", "noted"):
                assert await found(runtime, kept) == ["t"], kept
            assert [await excerpt(runtime, x) for x in ("card", "reply")] == ["card …", "reply"]
            for gone in ("4111", "hookword", "slip", "regretted", "forbidden"):
                assert await found(runtime, gone) == []
            assert await runtime.verify() == []
            await runtime.delete("t")
            assert await found(runtime, "card") == [] and await execute(runtime, "DELETE FROM said_new") == 0
            await runtime.import_(lines)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("verb", ["delete", "prune"])
async def test_deleting_leaves_no_hash_of_a_word_in_the_file(path, monkeypatch, verb):
    monkeypatch.setattr(store, "_SAID_BETWEEN_PACKS", 4)
    monkeypatch.setattr(said_blocks, "MESSAGES", 4)
    async with Runtime(parrot, store=path) as runtime:
        for thread, words in (("gone", "packed secret"), ("kept", "plain words"), ("gone", "fresh riddle")):
            await runtime.run(words, thread=thread)
        blocks = b"".join(row for (row,) in sql(path, "SELECT terms FROM said_blocks"))
        assert hash_of("secret") in blocks and hash_of("plain") in blocks and hash_of("fresh") not in blocks
        await execute(runtime, "UPDATE threads SET updated_at = 1 WHERE id = 'gone'")
        await (runtime.delete("gone") if verb == "delete" else runtime.prune(3600))
        assert await found(runtime, "plain") == ["kept"] and await runtime.verify() == []
    stored = b"".join(file.read_bytes() for file in path.parent.glob("store.db*") if file.is_file())
    assert [word for word in ("pack", "secret", "fresh", "riddl", "plain") if hash_of(word) in stored] == [
        "plain"
    ]


async def test_an_excerpt_is_one_short_line_around_the_match():
    async with Runtime(parrot, store=":memory:") as runtime:
        await runtime.run("the apples " * 30 + "and\nthe  needles " + "in hay " * 30)
        await runtime.run("あ" * 300 + "東京" + "い" * 300)
        words, unspaced = await excerpt(runtime, "the needle"), await excerpt(runtime, "東京")
        assert words.startswith("…apples the") and "and the needles in" in words and words.endswith("hay…")
        assert "東京" in unspaced and len(words) <= len(unspaced) == 160
        await execute(runtime, "UPDATE journal SET checksum = 0")
        assert await excerpt(runtime, "needle") == ""


async def test_a_fork_shows_no_answer_that_it_copied():
    async with Runtime(Agent(ScriptedModel(["Held: 42.", "Fine."])), store=":memory:") as runtime:
        await runtime.run("Ask.", thread="t")
        await runtime.run("42 held", thread="t")
        await runtime.fork("t", new_thread="fork")
        assert [x.excerpt for x in await runtime.threads(search="held")] == ["42 held", "Held: 42."]


@pytest.mark.sqlite_only
async def test_an_older_store_is_searched_as_it_is_and_after_its_upgrade(path):
    shutil.copy(STORE, path)
    async with EdgeRuntime(store=path) as runtime:
        words = (await runtime.queries.opening(await runtime.queries.thread("completed"))).turns[0].text
        before = await found(runtime, words, order="activity")
        assert "completed" in before and len(before) < len(await runtime.threads())
        shown = await excerpt(runtime, words)
        assert shown and sql(path, "PRAGMA user_version") == [(1,)]
        await runtime.prepare_store()
        assert await found(runtime, words, order="activity") == before
        assert await excerpt(runtime, words) == shown


@pytest.mark.each_store
async def test_pages_by_activity_go_on_from_where_a_thread_was(path):
    async with Runtime(parrot, store=path) as runtime:
        for thread in "abcd":
            await runtime.run("hello", thread=thread)
        times = "CASE id WHEN 'a' THEN 30.1 WHEN 'd' THEN 10 ELSE 20.1 END"
        await execute(runtime, f"UPDATE threads SET updated_at = {times}")
        assert await found(runtime, None, since=20.1, until=30.1) == ["c", "b"]
        first = await runtime.threads(order="activity", limit=2)
        await runtime.run("again", thread="c")
        assert [info.id for info in first] == ["a", "c"]
        assert await found(runtime, "hello", order="activity", after=first.next) == ["b", "d"]
        with pytest.raises(UsageError, match="in that order"):
            await runtime.threads(order="activity", after=(await runtime.threads(limit=1)).next)
